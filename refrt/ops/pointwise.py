"""Ops that work element by element, on operands that broadcast.

One entry is a whole op. `formula` is its kernel: a Python expression in the operands `a`, `b`, `c`,
which the CPU and CUDA skeletons both paste in. `derivatives` has one rule per operand.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from refrt.ir import BOOL, Type
from refrt.ops.primitive import PRIMITIVES, Primitive

if TYPE_CHECKING:
    from refrt.ops.term import Term

FLOATS, NUMBERS, BITS, ANY = "f", "fiu", "biu", "bfiu"
_KIND_NAMES = {FLOATS: "floating-point", NUMBERS: "numeric", BITS: "bool or integer"}


@dataclass(frozen=True)
class Pointwise(Primitive):
    skeleton = "map"
    formula: ClassVar[str]
    kinds: ClassVar[str] = ANY
    """The NumPy dtype kinds that it accepts."""
    gives_bool: ClassVar[bool] = False
    derivatives: ClassVar[tuple[Callable[..., Any], ...]] = ()

    def infer(self, *operands: Type) -> Type:
        first = operands[0]
        self.require_same_dtype(*operands)
        if first.dtype.kind not in self.kinds:
            raise ValueError(f"{self.name} needs {_KIND_NAMES[self.kinds]} operands, got {first}")
        shape = self.broadcast(*(operand.shape for operand in operands))
        return type(first)(BOOL if self.gives_bool else first.dtype, shape)

    def grad(self, index: int, dy: Term, y: Term, *operands: Term) -> Term | None:
        return self.derivatives[index](dy, y, *operands) if self.derivatives else None


def _op(
    name: str,
    reference: Callable[..., Any],
    formula: str,
    kinds: str,
    *derivatives: Callable[..., Any],
    gives_bool: bool = False,
    may_fail: bool = False,
) -> Pointwise:
    """Define a pointwise op. It has no attributes, so one instance serves every node."""
    members = {
        "name": name, "reference": staticmethod(reference), "formula": formula, "kinds": kinds,
        "derivatives": derivatives, "gives_bool": gives_bool, "may_fail": may_fail,
        "__reduce__": lambda self: (_named, (name,)),  # Pickle could not find a class that is made here.
    }  # fmt: skip
    return type(name.title().replace("_", ""), (Pointwise,), members)()


def _named(name: str) -> Primitive:
    return PRIMITIVES[name]()


def _flat(dy: Term, y: Term, *operands: Term) -> Term:
    """Step functions have a gradient, and it is zero."""
    return dy.zeros_like()


def _erf(a: np.ndarray) -> np.ndarray:
    import scipy.special  # Slow to import, and NumPy has no erf.

    return scipy.special.erf(a).astype(a.dtype, copy=False)


def _sigmoid(a: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-a))


def _refusing_zero(divide: Callable[..., Any]) -> Callable[..., Any]:
    def checked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = divide(a, b)
        if b.dtype.kind != "f" and result.size and not b.all():
            raise ZeroDivisionError("integer division or modulo by zero")
        return result

    return checked


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind != "i":
        return a ** b.item() if b.ndim == 0 else np.power(a, b)
    # A negative power of an integer is truncated: only 1 and -1 leave anything.
    return np.where(b < 0, (abs(a) == 1) * np.power(a, b % 2), np.power(a, np.maximum(b, 0)))


def _share(dy: Term, wins: Term, tie: Term) -> Term:
    """Of two equal operands, each gets half the gradient."""
    return WHERE(tie, dy * 0.5, WHERE(wins, dy, 0))


# fmt: off
NEGATIVE = _op("negative", np.negative, "-a", NUMBERS, lambda dy, y, a: -dy)
ABS = _op("abs", np.abs, "abs(a)", NUMBERS, lambda dy, y, a: dy * SIGN(a))
SIGN: Pointwise = _op("sign", np.sign, "sign(a)", NUMBERS, _flat)
FLOOR = _op("floor", np.floor, "floor(a)", FLOATS, _flat)
CEIL = _op("ceil", np.ceil, "ceil(a)", FLOATS, _flat)
ROUND = _op("round", np.rint, "rint(a)", FLOATS, _flat)
EXP = _op("exp", np.exp, "exp(a)", FLOATS, lambda dy, y, a: dy * y)
EXPM1 = _op("expm1", np.expm1, "expm1(a)", FLOATS, lambda dy, y, a: dy * (y + 1))
LOG = _op("log", np.log, "log(a)", FLOATS, lambda dy, y, a: dy / a)
LOG1P = _op("log1p", np.log1p, "log1p(a)", FLOATS, lambda dy, y, a: dy / (a + 1))
SQRT = _op("sqrt", np.sqrt, "sqrt(a)", FLOATS, lambda dy, y, a: dy * 0.5 / y)
SIN = _op("sin", np.sin, "sin(a)", FLOATS, lambda dy, y, a: dy * COS(a))
COS: Pointwise = _op("cos", np.cos, "cos(a)", FLOATS, lambda dy, y, a: -dy * SIN(a))
TAN = _op("tan", np.tan, "tan(a)", FLOATS, lambda dy, y, a: dy * (1 + y * y))
ASIN = _op("asin", np.arcsin, "asin(a)", FLOATS, lambda dy, y, a: dy / SQRT(1 - a * a))
ACOS = _op("acos", np.arccos, "acos(a)", FLOATS, lambda dy, y, a: -dy / SQRT(1 - a * a))
ATAN = _op("atan", np.arctan, "atan(a)", FLOATS, lambda dy, y, a: dy / (1 + a * a))
TANH = _op("tanh", np.tanh, "tanh(a)", FLOATS, lambda dy, y, a: dy * (1 - y * y))
SIGMOID = _op("sigmoid", _sigmoid, "sigmoid(a)", FLOATS, lambda dy, y, a: dy * y * (1 - y))
ERF = _op("erf", _erf, "erf(a)", FLOATS, lambda dy, y, a: dy * EXP(-a * a) * (2 / math.sqrt(math.pi)))
RELU = _op("relu", lambda a: np.maximum(a, 0), "zero_like(a) if a <= zero_like(a) else a", NUMBERS,
           lambda dy, y, a: WHERE(y > 0, dy, 0))

ADD = _op("add", np.add, "a + b", NUMBERS, lambda dy, y, a, b: dy, lambda dy, y, a, b: dy)
SUBTRACT = _op("subtract", np.subtract, "a - b", NUMBERS, lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy)
MULTIPLY = _op("multiply", np.multiply, "a * b", NUMBERS,
               lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a)
DIVIDE = _op("divide", np.divide, "a / b", FLOATS,
             lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b)
FLOOR_DIVIDE = _op("floor_divide", _refusing_zero(np.floor_divide), "floor_divide(a, b)", NUMBERS,
                   _flat, _flat, may_fail=True)
REMAINDER = _op("remainder", _refusing_zero(np.remainder), "remainder(a, b)", NUMBERS,
                lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * FLOOR_DIVIDE(a, b), may_fail=True)
POW: Pointwise = _op("pow", _power, "power(a, b)", NUMBERS,
                     lambda dy, y, a, b: dy * b * POW(a, WHERE(EQUAL(b, 0), b, b - 1)),
                     lambda dy, y, a, b: dy * y * LOG(WHERE(EQUAL(a, 0), 1, a)))
MAXIMUM = _op("maximum", np.maximum, "maximum(a, b)", ANY,
              lambda dy, y, a, b: _share(dy, a > b, EQUAL(a, b)),
              lambda dy, y, a, b: _share(dy, b > a, EQUAL(a, b)))
MINIMUM = _op("minimum", np.minimum, "minimum(a, b)", ANY,
              lambda dy, y, a, b: _share(dy, a < b, EQUAL(a, b)),
              lambda dy, y, a, b: _share(dy, b < a, EQUAL(a, b)))
ATAN2 = _op("atan2", np.arctan2, "atan2(a, b)", FLOATS,
            lambda dy, y, a, b: dy * b / (a * a + b * b), lambda dy, y, a, b: -dy * a / (a * a + b * b))

EQUAL: Pointwise = _op("equal", np.equal, "a == b", ANY, gives_bool=True)
NOT_EQUAL = _op("not_equal", np.not_equal, "a != b", ANY, gives_bool=True)
LESS = _op("less_than", np.less, "a < b", ANY, gives_bool=True)
LESS_EQUAL = _op("less_equal", np.less_equal, "a <= b", ANY, gives_bool=True)
GREATER = _op("greater_than", np.greater, "a > b", ANY, gives_bool=True)
GREATER_EQUAL = _op("greater_equal", np.greater_equal, "a >= b", ANY, gives_bool=True)

# On bools these are the logical operators; on integers they work bit by bit.
NOT = _op("not", np.invert, "invert(a)", BITS)
AND = _op("and", np.bitwise_and, "a & b", BITS)
OR = _op("or", np.bitwise_or, "a | b", BITS)
XOR = _op("xor", np.bitwise_xor, "a ^ b", BITS)
# fmt: on


@dataclass(frozen=True)
class Where(Pointwise):
    name = "where"
    formula = "b if a else c"
    reference = staticmethod(np.where)

    def infer(self, *operands: Type) -> Type:
        condition, chosen, other = operands
        self.require(condition.dtype == BOOL, f"needs a bool condition, got {condition}")
        self.require_same_dtype(chosen, other)
        return chosen.with_shape(self.broadcast(condition.shape, chosen.shape, other.shape))

    def grad(self, index: int, dy: Term, y: Term, *operands: Term) -> Term:
        return WHERE(operands[0], dy, 0) if index == 1 else WHERE(operands[0], 0, dy)


WHERE: Pointwise = Where()


@dataclass(frozen=True)
class Cast(Pointwise):
    """Change the dtype. A kernel converts every formula's value to the result's dtype anyway."""

    name = "cast"
    formula = "a"
    dtype: np.dtype[Any]

    def infer(self, *operands: Type) -> Type:
        return operands[0].with_dtype(self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.astype(self.dtype)

    def grad(self, index: int, dy: Term, y: Term, *operands: Term) -> Term:
        return Cast(operands[0].type.dtype)(dy)
