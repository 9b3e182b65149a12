"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor, apply, assign, composite
from refrt.core.operators import elementwise
from refrt.nn.functional.layouts import channel_axis
from refrt.ops import pointwise, reductions
from refrt.tensor import arithmetic, random
from refrt.tensor.arithmetic import erf, exp, expm1, log, log1p, where
from refrt.tensor.sizes import (
    along,
    as_axis,
    existing_axis,
    positions,
    replaced,
    require_positive_ints,
    reshaped,
)


def relu(x: Tensor) -> Tensor:
    return elementwise(pointwise.RELU, x)


def sigmoid(x: Tensor) -> Tensor:
    return arithmetic.sigmoid(x)


def tanh(x: Tensor) -> Tensor:
    return arithmetic.tanh(x)


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clip`, it has no gradient at the bounds themselves."""
    return where(x <= low, low, where(x >= high, high, x))


@composite
def relu6(x: Tensor) -> Tensor:
    return _clamped(x, 0, 6)


@composite
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0) -> Tensor:
    return _clamped(x, min, max)


@composite
def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5) -> Tensor:
    return _clamped(x * slope + offset, 0, 1)


@composite
def hardswish(x: Tensor) -> Tensor:
    return x * _clamped(x + 3, 0, 6) / 6


@composite
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return where(x >= 0, x, x * negative_slope)


@composite
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW") -> Tensor:
    if weight.type.size == 1:
        return where(x > 0, x, x * reshaped(weight, []))
    return where(x > 0, x, x * along(weight, channel_axis(x, data_format), x.ndim))


def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True) -> Tensor:
    slope = random.uniform(x.shape, x.dtype, lower, upper) if training else (lower + upper) / 2
    return where(x >= 0, x, x * slope)


def _exponential(x: Tensor, alpha: float, width: float | None = None) -> Tensor:
    """The arm that is not chosen must not overflow, or its zero gradient would turn into NaN."""
    is_positive = x > 0
    negative = where(is_positive, 0, x)
    return where(is_positive, x, expm1(negative if width is None else negative / width) * alpha)


@composite
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return _exponential(x, alpha)


@composite
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return _exponential(x, alpha, alpha)


@composite
def selu(x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    return _exponential(x, alpha) * scale


@composite
def gelu(x: Tensor, approximate: Any = False) -> Tensor:
    if approximate and approximate != "none":
        return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@composite
def swish(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@composite
def _silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


def silu(x: Tensor, inplace: bool = False) -> Tensor:
    return assign(x, _silu(x)) if inplace else _silu(x)


@composite
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x * beta
    is_linear = scaled > threshold
    return where(is_linear, x, log1p(exp(where(is_linear, 0, scaled))) / beta)


@composite
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@composite
def log_sigmoid(x: Tensor) -> Tensor:
    is_negative = x < 0
    return where(is_negative, x, 0) - log1p(exp(where(is_negative, x, -x)))


logsigmoid = log_sigmoid


@composite
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@composite
def tanhshrink(x: Tensor) -> Tensor:
    return x - tanh(x)


@composite
def hardshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return where(abs(x) <= threshold, 0, x)


@composite
def softshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return where(abs(x) <= threshold, 0, x - arithmetic.sign(x) * threshold)


@composite
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return where(x > threshold, x, value)


def _along_rows(op: Any, x: Tensor, axis: int, dtype: Any) -> Tensor:
    x, rank = x if dtype is None else x.astype(dtype), x.ndim
    return apply(op.of(as_axis(axis, rank)), x) if rank else reshaped(apply(op(0), reshaped(x, [1])), [])


def softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    return _along_rows(reductions.Softmax, x, axis, dtype)


def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    return _along_rows(reductions.LogSoftmax, x, axis, dtype)


def gumbel_softmax(x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Tensor:
    noise = -log(-log(random.rand_like(x).clip(min=1e-10)))
    soft, axis = softmax((x + noise) / temperature, axis), as_axis(axis, x.ndim)
    if not hard:
        return soft
    chosen = positions(x.shape[axis], axis, x.ndim) == soft.argmax(axis, keepdim=True)
    return chosen.astype(x.dtype) + (soft - soft.detach())


@composite
def glu(x: Tensor, axis: int = -1) -> Tensor:
    values, gates = x.chunk(2, axis)
    return values * sigmoid(gates)


@composite
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    gates, values = x.chunk(2, -1) if y is None else (x, y)
    return gates * sigmoid(gates) * values


@composite
def maxout(x: Tensor, groups: int, axis: int = 1) -> Tensor:
    require_positive_ints(groups=groups)
    axis, sizes = existing_axis(axis, x), x.shape
    return reshaped(x, replaced(sizes, axis, sizes[axis] // groups, groups)).max(axis + 1)
