"""How parameters get their first values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.core.checks import require_type
from refrt.core.static_mode import at_once
from refrt.tensor.publishing import missing_names
from refrt.tensor.sizes import one_of, require_numbers


class Initializer:
    def values(self, shape: list[int], dtype: Any) -> Tensor:
        raise NotImplementedError

    def __call__(self, param: Tensor, block: Any = None) -> None:
        require_type(param, Tensor, "param", "a Tensor")
        with at_once():
            param.set_value(self.values(param.shape, param.dtype))


class Constant(Initializer):
    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        return tensor.full(shape, self.value, dtype)


class Assign(Initializer):
    def __init__(self, value: Any, name: str | None = None) -> None:
        with at_once():
            self.value = tensor.to_tensor(value)

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        if self.value.size != math.prod(shape):
            raise ValueError(f"Assign has values of shape {self.value.shape}, but the parameter is {shape}")
        return self.value.reshape(shape).cast(dtype)


class Uniform(Initializer):
    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        require_numbers(low=low, high=high)
        if low > high:
            raise ValueError(f"low must not be above high, got {low} and {high}")
        self.low, self.high = low, high

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        return tensor.uniform(shape, dtype, self.low, self.high)


class Normal(Initializer):
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        require_numbers(mean=mean, std=std)
        self.mean, self.std = mean, std

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        return tensor.randn(shape, dtype) * self.std + self.mean


class TruncatedNormal(Initializer):
    """Normal, but between the values `a` and `b`."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        self.mean, self.std, self.a, self.b = mean, std, a, b

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        spread = self.std * math.sqrt(2)
        low, high = (math.erf((bound - self.mean) / spread) for bound in (self.a, self.b))
        values = tensor.uniform(shape, "float64", low, high).erfinv() * spread + self.mean
        return values.clip(self.a, self.b).cast(dtype)


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """Inputs and outputs per unit. A matrix is [in, out], and a filter is [out, in, ...]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    taps = math.prod(shape[2:])
    return shape[1] * taps, shape[0] * taps


def _centred(std: float, is_uniform: bool) -> Initializer:
    return Uniform(-std * math.sqrt(3), std * math.sqrt(3)) if is_uniform else Normal(0.0, std)


class XavierNormal(Initializer):
    is_uniform = False

    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self.fan_in, self.fan_out, self.gain = fan_in, fan_out, gain

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        fan_in, fan_out = _fans(shape)
        total = (self.fan_in or fan_in) + (self.fan_out or fan_out)
        return _centred(self.gain * math.sqrt(2 / (total or 1)), self.is_uniform).values(shape, dtype)


class XavierUniform(XavierNormal):
    is_uniform = True


class KaimingNormal(Initializer):
    is_uniform = False

    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        self.fan_in, self.gain = fan_in, calculate_gain(nonlinearity, negative_slope)
        self.mode = one_of(mode, ("fan_in", "fan_out"), "mode")

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        fan = self.fan_in or _fans(shape)[self.mode == "fan_out"]
        return _centred(self.gain / math.sqrt(fan or 1), self.is_uniform).values(shape, dtype)


class KaimingUniform(KaimingNormal):
    is_uniform = True


class Orthogonal(Initializer):
    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self.gain = gain

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"an orthogonal parameter needs at least 2 axes, not shape {shape}")
        rows, columns = shape[0], math.prod(shape[1:])
        wide = tensor.randn(sorted((rows, columns)), "float64")
        for _ in range(2):  # QR by Cholesky. The second round removes the rounding error of the first.
            wide = (wide @ wide.T).cholesky().solve(wide)
        return ((wide if rows <= columns else wide.T) * self.gain).reshape(shape).cast(dtype)


class Bilinear(Initializer):
    """Makes a transposed convolution start as a bilinear upsampling."""

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"a bilinear filter has 4 axes and is square, unlike shape {shape}")
        factor = (shape[3] + 1) // 2
        centre = factor - 1 + (1 - factor % 2) / 2
        ramp = 1 - abs(tensor.arange(shape[3], dtype=dtype) - centre) / factor
        return ramp.outer(ramp).expand(shape)


class Dirac(Initializer):
    """Makes a convolution start by passing on as many channels as it can."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self.groups = groups

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        if len(shape) < 3 or shape[0] % self.groups:
            raise ValueError(f"shape {shape} is not that of a filter with {self.groups} groups")
        taps = tensor.zeros(shape, dtype)
        centre = [size // 2 for size in shape[2:]]
        taps[..., *centre] = tensor.eye(shape[0] // self.groups, shape[1]).tile([self.groups, 1])
        return taps


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for the variance which an activation loses."""
    require_numbers(slope=0 if param is None else param)
    linear = ["sigmoid", "linear", *(f"conv{n}d{kind}" for n in "123" for kind in ("", "_transpose"))]
    gains = dict.fromkeys(linear, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
    gains["leaky_relu"] = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return gains[one_of(nonlinearity, gains, "nonlinearity")]


GLOBAL_INITIALIZERS: dict[str, Initializer | None] = {"weight": None, "bias": None}


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """These replace the Layers' own defaults. A `ParamAttr` still has the last word."""
    for name, given in (("weight_init", weight_init), ("bias_init", bias_init)):
        require_type(given, (Callable, type(None)), name, "an initializer or None")
    GLOBAL_INITIALIZERS.update(weight=weight_init, bias=bias_init)


__all__ = [
    "Assign", "Bilinear", "Constant", "Dirac", "Initializer", "KaimingNormal", "KaimingUniform", "Normal",
    "Orthogonal", "TruncatedNormal", "Uniform", "XavierNormal", "XavierUniform", "calculate_gain",
    "set_global_initializer",
]  # fmt: skip
__getattr__ = missing_names(__name__)
