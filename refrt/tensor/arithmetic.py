"""Functions that work element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refrt.core import Tensor, apply, composite, operators
from refrt.core.dtypes import as_dtype
from refrt.core.operators import elementwise, promote
from refrt.ops import marks
from refrt.ops import pointwise as ops
from refrt.ops.pointwise import Pointwise
from refrt.tensor.sizes import Operand, as_number, is_known, one_of


def _unary(op: Pointwise) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        return elementwise(op, x)

    return function


def _binary(op: Pointwise) -> Callable[[Operand, Operand], Tensor]:
    def function(x: Operand, y: Operand) -> Tensor:
        return elementwise(op, x, y)

    return function


def _rounding(op: Pointwise) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        return elementwise(op, x) if x.dtype.kind == "f" else x.clone()

    return function


abs, sign, neg = map(_unary, (ops.ABS, ops.SIGN, ops.NEGATIVE))
exp, expm1, log, log1p, sqrt = map(_unary, (ops.EXP, ops.EXPM1, ops.LOG, ops.LOG1P, ops.SQRT))
sin, cos, tan, asin, acos, atan = map(_unary, (ops.SIN, ops.COS, ops.TAN, ops.ASIN, ops.ACOS, ops.ATAN))
tanh, sigmoid, erf = map(_unary, (ops.TANH, ops.SIGMOID, ops.ERF))
floor, ceil = map(_rounding, (ops.FLOOR, ops.CEIL))
multiply, pow, maximum, minimum = map(_binary, (ops.MULTIPLY, ops.POW, ops.MAXIMUM, ops.MINIMUM))
floor_divide, remainder, atan2 = map(_binary, (ops.FLOOR_DIVIDE, ops.REMAINDER, ops.ATAN2))
equal, less_than, less_equal = map(_binary, (ops.EQUAL, ops.LESS, ops.LESS_EQUAL))
not_equal, greater_than, greater_equal = map(_binary, (ops.NOT_EQUAL, ops.GREATER, ops.GREATER_EQUAL))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, (ops.AND, ops.OR, ops.XOR))
bitwise_not = bitwise_invert = _unary(ops.NOT)


def _floats(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else operators.cast(x, as_dtype(None))


def cast(x: Tensor, dtype: Any) -> Tensor:
    wanted = as_dtype(dtype)
    return apply(marks.IDENTITY if x.dtype == wanted else ops.Cast(wanted), x)


def add(x: Operand, y: Operand, *, alpha: float = 1) -> Tensor:
    return elementwise(ops.ADD, x, y if is_known(alpha, 1) else y * alpha)


def subtract(x: Operand, y: Operand, *, alpha: float = 1) -> Tensor:
    return elementwise(ops.SUBTRACT, x, y if is_known(alpha, 1) else y * alpha)


def divide(x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if one_of(rounding_mode, (None, "floor", "trunc"), "rounding_mode") is None:
        return elementwise(ops.DIVIDE, x, y)
    x, y = promote(x, y)
    if rounding_mode == "floor":
        return x // y
    return trunc(x / y) if x.dtype.kind == "f" else abs(x) // abs(y) * sign(x) * sign(y)


sub, mul, div, negative, sgn = subtract, multiply, divide, neg, sign
mod = floor_mod = remainder
eq, ne, lt, le, gt, ge = equal, not_equal, less_than, less_equal, greater_than, greater_equal
less, greater = less_than, greater_than


def add_n(inputs: Sequence[Tensor]) -> Tensor:
    if not (terms := [inputs] if isinstance(inputs, Tensor) else list(inputs)):
        raise ValueError("add_n needs at least one tensor")
    first, *others = terms
    return functools.reduce(add, others, first) if others else first.clone()


def scale(
    x: Tensor, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True, act: str | None = None
) -> Tensor:
    """`x * scale + bias`, in the dtype of `x`."""
    factor = as_number(scale)
    y = x * factor if is_known(bias, 0) else x * factor + bias if bias_after_scale else (x + bias) * factor
    activations = {None: lambda y: y, "tanh": tanh, "sigmoid": sigmoid, "relu": _unary(ops.RELU)}
    return activations[one_of(act, activations, "act")](operators.cast(y, x.dtype))


def increment(x: Tensor, value: float = 1.0) -> Tensor:
    return x.scale_(bias=value if x.dtype.kind == "f" else operators.cast(value, x.dtype), scale=1)


def square(x: Tensor) -> Tensor:
    return multiply(x, x)


def reciprocal(x: Tensor) -> Tensor:
    return elementwise(ops.DIVIDE, 1, x)


@composite
def rsqrt(x: Tensor) -> Tensor:
    return 1 / sqrt(x)


def log2(x: Tensor) -> Tensor:
    return log(x) / math.log(2)


def log10(x: Tensor) -> Tensor:
    return log(x) / math.log(10)


def round(x: Tensor, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    if decimals == 0 or (decimals > 0 and x.dtype.kind != "f"):
        return _rounding(ops.ROUND)(x)
    return operators.cast(elementwise(ops.ROUND, x * 10.0**decimals) / 10.0**decimals, x.dtype)


def trunc(input: Tensor) -> Tensor:
    return where(input < 0, ceil(input), floor(input))


def frac(x: Tensor) -> Tensor:
    return x - trunc(x)


def where(condition: Tensor, x: Operand | None = None, y: Operand | None = None) -> Any:
    if x is None or y is None:
        if x is not y:
            raise ValueError("where() needs both x and y, or neither")
        return condition.nonzero(as_tuple=True)
    x, y = promote(x, y)
    return apply(ops.WHERE, condition, x, y)


def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return apply(ops.WHERE, _truth(mask), operators.cast(value, x.dtype), x)


@composite
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Not `maximum`, which would halve the gradient at a bound."""
    y = x if min is None else where(x < min, min, x)
    y = y if max is None else where(y > max, max, y)
    return x.clone() if y is x else y


clamp = clip


def lerp(x: Tensor, y: Tensor, weight: Operand) -> Tensor:
    return x + (y - x) * weight


@composite
def sinh(x: Tensor) -> Tensor:
    return expm1(x) / 2 - expm1(-x) / 2


@composite
def cosh(x: Tensor) -> Tensor:
    return exp(x) / 2 + exp(-x) / 2


@composite
def asinh(x: Tensor) -> Tensor:
    side = where(x < 0, -1, operators.cast(1, _floats(x).dtype))  # Unlike abs, this has a slope at 0.
    size = x * side
    return log1p(size + size * (size / (1 + hypot(size, size * 0 + 1)))) * side


@composite
def acosh(x: Tensor) -> Tensor:
    return log(x + sqrt(x - 1) * sqrt(x + 1))


@composite
def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) / 2


def sinc(x: Tensor) -> Tensor:
    angle = where(x == 0, 1, x) * math.pi
    return where(x == 0, 1, sin(angle) / angle)


def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return tanh(x * scale_a) * scale_b


@composite
def erfinv(x: Tensor) -> Tensor:
    """Winitzki's approximation, polished by Newton's method. Only the last step needs a gradient."""
    wide = operators.cast(x, as_dtype("float64"))
    target = where(abs(wide) == 1, 0, wide)
    fixed = target.detach()
    logarithm = log1p(-fixed * fixed)
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = sign(fixed) * sqrt(sqrt(middle * middle - logarithm / 0.147) - middle)
    for goal in (fixed, fixed, fixed, target):
        y = y - (erf(y) - goal) * exp(y * y) * (math.sqrt(math.pi) / 2)
    return operators.cast(where(abs(wide) == 1, wide.detach() * math.inf, y), _floats(x).dtype)


def logit(x: Tensor, eps: float | None = None) -> Tensor:
    p = clip(x, eps, 1 - eps) if eps else x
    return log(p / (1 - p))


@composite
def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return maximum(x, y) + log1p(exp(-abs(where(x == y, 0, x - y))))


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """Scaled by the larger one, so that the squares cannot overflow."""
    unit = _floats(maximum(abs(x), abs(y))).detach()
    unit = where(isfinite(unit) & (unit > 0), unit, 1)
    return sqrt(square(x / unit) + square(y / unit)) * unit


def fmax(x: Tensor, y: Tensor) -> Tensor:
    return where((x >= y) | isnan(y), x, y)


def fmin(x: Tensor, y: Tensor) -> Tensor:
    return where((x <= y) | isnan(y), x, y)


def heaviside(x: Tensor, y: Tensor) -> Tensor:
    return where(x == 0, y, operators.cast(x > 0, x.dtype))


def deg2rad(x: Tensor) -> Tensor:
    return x * (math.pi / 180)


def rad2deg(x: Tensor) -> Tensor:
    return x * (180 / math.pi)


def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if x.dtype.kind != "f":
        return x.clone()
    largest = float(np.finfo(x.dtype).max)
    y = where(x == math.inf, largest if posinf is None else posinf, x)
    return where(isnan(x), nan, where(x == -math.inf, -largest if neginf is None else neginf, y))


def isnan(x: Tensor) -> Tensor:
    return not_equal(x, x)


def isinf(x: Tensor) -> Tensor:
    return abs(x) == math.inf


def isposinf(x: Tensor) -> Tensor:
    return equal(x, math.inf)


def isneginf(x: Tensor) -> Tensor:
    return equal(x, -math.inf)


def signbit(x: Tensor) -> Tensor:
    """-0.0 shows its sign when it divides."""
    return (x < 0) | (1 / x < 0)


def copysign(x: Tensor, y: Operand) -> Tensor:
    x, y = promote(x, y)
    return where(signbit(x) == signbit(y), x, -x)


def isfinite(x: Tensor) -> Tensor:
    return abs(x) < math.inf


def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    close = (x == y) | (isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    return isclose(x, y, rtol, atol, equal_nan).all()


def _truth(x: Tensor) -> Tensor:
    return operators.cast(x, as_dtype("bool"))


def _logical(op: Pointwise) -> Callable[[Tensor, Tensor], Tensor]:
    def function(x: Tensor, y: Tensor) -> Tensor:
        return apply(op, _truth(x), _truth(y))

    return function


logical_and, logical_or, logical_xor = map(_logical, (ops.AND, ops.OR, ops.XOR))


def logical_not(x: Tensor) -> Tensor:
    return apply(ops.NOT, _truth(x))
