"""`int`, `round`, `math` and NumPy's functions of numbers, for those that only the running program knows."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refrt.core import Scalar, Tensor
from refrt.core.control import require
from refrt.core.operators import cast, elementwise, is_number
from refrt.ir import FLOAT64, INT64
from refrt.jit.dy2static.python.arithmetic import binary, pythons_error, require_no_overflow
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.reading import settle, use
from refrt.jit.dy2static.values.functions import call_unconverted
from refrt.jit.dy2static.values.protocols import explain_failure
from refrt.ops import pointwise
from refrt.tensor import where

MAX_DIGITS = 10
"""Up to here, a power of ten has at most 24 significant bits."""


def _number(builtin: Any, *args: Any, **kwargs: Any) -> Any:
    if not (args and isinstance(x := settle(args[0]), Tensor)):
        return builtin(*map(expose, args), **kwargs)
    x = Scalar.of(x)
    if builtin is int and x.python_type is float:
        require(abs(x) < 2.0**63, ValueError("cannot convert a NaN, infinite or huge float to an integer"))
    return Scalar(cast(x, INT64 if builtin is int else FLOAT64)._data)


def _round(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(x := settle(number), Scalar):
        return round(expose(x), ndigits)
    if ndigits is not None and (type(ndigits) is not int or not 0 <= ndigits <= MAX_DIGITS):
        explain_failure(TypeError(f"`round` converts only with 0 to {MAX_DIGITS} digits"), x)
    if x.python_type is not float:
        return _number(int, x)
    return _number(int, elementwise(pointwise.ROUND, x)) if ndigits is None else _to_digits(x, 10.0**ndigits)


def _to_digits(x: Scalar, scale: float) -> Scalar:
    """Python rounds the exact product. Ours may have become a tie, and then its error says which way."""
    scaled, high = x * scale, x.astype("float32").astype("float64")
    error = (high * scale - scaled) + (x - high) * scale  # Each part of `x` is short enough to scale exactly.
    nearest = elementwise(pointwise.ROUND, scaled)
    is_false_tie = (abs(nearest - scaled) == 0.5) & (error != 0)
    nearest = where(is_false_tie, scaled + error.sign() / 2, nearest)
    return Scalar.of(where(abs(scaled) < 2.0**53, nearest / scale, x))


def _log(base: float, x: Scalar) -> Any:
    """The quotient of two logarithms can miss a whole number, which `int` and `ceil` would show."""
    quotient = elementwise(pointwise.LOG, x) / math.log(base)
    whole = elementwise(pointwise.ROUND, quotient)
    return Scalar.of(where(elementwise(pointwise.POW, base, whole) == x, whole, quotient))


_OPS = "floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh"
_ONLY_IN_MATH = "atan", "atan2", "erf"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fabs": abs,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "log2": partial(_log, 2.0),
    "log10": partial(_log, 10.0),
    "trunc": lambda x: Scalar.of(x.trunc()),
    **{name: partial(elementwise, getattr(pointwise, name.upper())) for name in _OPS + _ONLY_IN_MATH},
}
"""Of floats. `math` and NumPy call them by the same names."""
_REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "prod": math.prod,
    "sum": sum,
    "mean": lambda numbers: sum(numbers) / len(numbers),
}
_DOMAIN_ERRORS: dict[str, Callable[[Any], Any]] = {
    "sqrt": lambda x: x < 0,
    "log1p": lambda x: x <= -1,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    **dict.fromkeys(("sin", "cos", "tan"), _FUNCTIONS["isinf"]),
}


def _math(name: str, *args: Any) -> Any:
    args = tuple(map(settle, args))
    if not any(isinstance(x, Tensor) for x in args):
        return getattr(math, name)(*args)
    x, *others = (_number(float, x) for x in args)
    if name == "pow":
        return binary("pow", x, *others)
    if name == "log" and others:
        return _math(name, x) / _math(name, *others)
    if name in _DOMAIN_ERRORS:
        require(_DOMAIN_ERRORS[name](x) ^ True, pythons_error(getattr(math, name), -math.inf))
    result = _FUNCTIONS[name](x, *others)
    if name in ("exp", "expm1"):
        require_no_overflow(result, [x], OverflowError("math range error"))
    return _number(int, result) if name in ("floor", "ceil", "trunc") else result


def _numpy(name: str, *args: Any, **kwargs: Any) -> Any:
    """Models use these on sizes, as in `np.sqrt(x.shape[-1])` and `np.prod(x.shape)`."""
    numbers = use(args[0]) if name in _REDUCTIONS and args and type(args[0]) in (list, tuple) else args
    if kwargs or len(args) != 1 or Scalar not in map(type, numbers) or not all(map(is_number, numbers)):
        return call_unconverted(getattr(np, name), *args, **kwargs)
    if name in _REDUCTIONS:
        return _REDUCTIONS[name](numbers)
    keeps_ints = name in ("floor", "ceil", "trunc") and getattr(np, name)(1).dtype.kind == "i"
    return args[0] if keeps_ints and args[0].python_type is int else _FUNCTIONS[name](_number(float, *args))


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    int: partial(_number, int),
    float: partial(_number, float),
    round: _round,
    pow: lambda a, b, *modulus: pow(a, b, *modulus) if modulus else binary("pow", a, b),
    divmod: lambda a, b: (binary("floordiv", a, b), binary("mod", a, b)),
    **{getattr(math, name): partial(_math, name) for name in (*_FUNCTIONS, "pow")},
    **{getattr(np, name): partial(_numpy, name) for name in {*_FUNCTIONS, *_REDUCTIONS} - {*_ONLY_IN_MATH}},
}
