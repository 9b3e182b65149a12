"""Weights that are computed from other parameters before each call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from refrt import tensor
from refrt.core import Parameter, Tensor
from refrt.core.grad_mode import GradMode
from refrt.core.static_mode import at_once
from refrt.nn import functional as F
from refrt.nn.initializer import Normal
from refrt.nn.layer.base import Layer
from refrt.nn.layer.common import Linear
from refrt.nn.layer.conv import Transposed
from refrt.nn.parameters import ParamAttr
from refrt.tensor.sizes import as_axis


def _as_rows(weight: Tensor, dim: int) -> Tensor:
    return tensor.moveaxis(weight, dim, 0).reshape([weight.shape[dim], -1])


def _taken_from(layer: Layer, name: str) -> Parameter:
    weight = getattr(layer, name, None)
    if not isinstance(weight, Parameter):
        raise ValueError(f"this {type(layer).__name__} has no parameter `{name}`")
    delattr(layer, name)
    return weight


class _WeightNorm:
    """A weight is a length `g` times a direction `v`. `dim` is the axis along which the length varies."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def lengths(self, v: Tensor) -> Tensor:
        if self.dim is None or self.dim == -1:  # In Paddle, -1 stands for no axis too.
            return v.norm()
        return _as_rows(v, self.dim).norm(axis=1)

    def __call__(self, layer: Layer, inputs: Any) -> None:
        v = getattr(layer, self.name + "_v")
        factors = getattr(layer, self.name + "_g") / (self.lengths(v) + 1e-12)
        trailing = v.ndim - 1 - self.dim % v.ndim if factors.ndim and self.dim is not None else 0
        setattr(layer, self.name, v * factors.reshape(factors.shape + [1] * trailing))


def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    hook, weight = _WeightNorm(name, dim), _taken_from(layer, name)
    layer.add_parameter(name + "_v", weight)
    with at_once():
        lengths = Parameter(hook.lengths(weight), weight.name + "_g", weight.trainable)
    layer.add_parameter(name + "_g", lengths)
    layer.register_forward_pre_hook(hook)
    hook(layer, None)
    return layer


def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    for hook in layer._hooks:
        if isinstance(hook.function, _WeightNorm) and hook.function.name == name:
            hook.function(layer, None)
            layer._hooks = tuple(other for other in layer._hooks if other is not hook)
            _, v = _taken_from(layer, name + "_g"), _taken_from(layer, name + "_v")
            v.set_value(getattr(layer, name))
            layer.add_parameter(name, v)
            return layer
    raise ValueError(f"this {type(layer).__name__} has no weight norm on `{name}`")


def _power_iteration(rows: Tensor, u: Tensor, v: Tensor, rounds: int, eps: float) -> tuple[Tensor, Tensor]:
    """Better guesses at the singular vectors that belong to the largest singular value."""
    with GradMode(False):
        for _ in range(rounds):
            v = F.normalize(u @ rows, 2, 0, eps)
            u = F.normalize(rows @ v, 2, 0, eps)
    return u, v


class _SpectralNorm:
    def __init__(self, name: str, rounds: int, eps: float, dim: int) -> None:
        self.name, self.rounds, self.eps, self.dim = name, rounds, eps, dim

    def __call__(self, layer: Layer, inputs: Any) -> None:
        weight, u, v = [getattr(layer, self.name + end) for end in ("_orig", "_u", "_v")]
        rows = _as_rows(weight, self.dim)
        if layer.training:
            for old, new in zip((u, v), _power_iteration(rows, u, v, self.rounds, self.eps)):
                old.set_value(new)
        setattr(layer, self.name, weight / (u @ rows @ v))


def spectral_norm(
    layer: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by its largest singular value. Each call in training improves the estimate."""
    dim = int(isinstance(layer, Linear | Transposed)) if dim is None else dim
    weight = _taken_from(layer, name)
    layer.add_parameter(name + "_orig", weight)
    for end, size in zip(("_u", "_v"), _as_rows(weight, dim).shape):
        with at_once():
            layer.register_buffer(name + end, F.normalize(tensor.randn([size], weight.dtype), 2, 0, eps))
    setattr(layer, name, weight * 1)
    layer.register_forward_pre_hook(_SpectralNorm(name, n_power_iterations, eps, dim))
    return layer


class SpectralNorm(Layer):
    """Divides the weight that it is given. As in Paddle, each call starts from the same guess."""

    def __init__(
        self, weight_shape: Sequence[int], dim: int = 0, power_iters: int = 1, eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:  # fmt: skip
        super().__init__(dtype=dtype)
        self._dim, self._power_iters, self._epsilon = dim, power_iters, eps
        guess, height = (
            ParamAttr(initializer=Normal(), trainable=False),
            weight_shape[as_axis(dim, len(weight_shape))],
        )
        self.weight_u = self.create_parameter([height], guess)
        self.weight_v = self.create_parameter([math.prod(weight_shape) // height], guess)

    def forward(self, x: Tensor) -> Tensor:
        rows = _as_rows(x, self._dim)
        u, v = _power_iteration(rows, self.weight_u, self.weight_v, self._power_iters, self._epsilon)
        return x / (u @ rows @ v)
