"""Arithmetic on tensors and Python numbers, with Paddle's type promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from refrt.core.control import require
from refrt.core.dispatch import apply, constant
from refrt.core.dtypes import CATEGORY, DType, as_dtype, wider
from refrt.core.parameter import Parameter
from refrt.core.settings import settings
from refrt.core.tensor import Scalar, Tensor
from refrt.core.thread import state
from refrt.ir import BOOL, FLOAT64, INT64
from refrt.ops import pointwise
from refrt.ops.pointwise import Cast, Pointwise

_PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64}
_UNARY = object()
_PLAIN_TENSORS = {Tensor, Parameter}
_NUMBERS = (int, float, Scalar, np.number, np.bool_)
_DIVISIONS = (pointwise.DIVIDE, pointwise.FLOOR_DIVIDE, pointwise.REMAINDER)
_KEEP_NATURAL: dict[Pointwise, Callable[..., bool]] = {
    pointwise.ADD: all, pointwise.MULTIPLY: all, pointwise.FLOOR_DIVIDE: all, pointwise.MINIMUM: all,
    pointwise.MAXIMUM: any, pointwise.REMAINDER: lambda naturals: list(naturals)[1],
}  # fmt: skip
"""Which operands must be ints >= 0 for the result to be one."""


def is_number(x: object) -> bool:
    """Is it a Python number, now or when the program runs?"""
    return isinstance(x, _NUMBERS)


def is_natural(x: object) -> bool:
    """Is it certain already that it is an int >= 0?"""
    return x.is_natural if isinstance(x, Scalar) else isinstance(x, int) and x >= 0


def cast(x: Any, dtype: DType) -> Tensor:
    """A tensor or number in `dtype`. A tensor that already has it is returned as it is."""
    if not isinstance(x, Tensor):
        if x is None or isinstance(x, str):  # NumPy would make a number of these.
            raise TypeError(f"expected a tensor or a number, got {x!r}")
        return constant(x, dtype)
    return x if x.dtype == dtype else apply(Cast.of(dtype), x)


def common_dtype(*operands: Any) -> DType:
    """Tensors with axes decide first, then 0-d tensors, then Python numbers."""
    ranks: dict[int, DType] = {}
    for x in operands:
        if isinstance(x, Tensor):
            rank, dtype = 2 if isinstance(x, Scalar) else int(x.ndim == 0), x.dtype
        else:
            rank, dtype = 2, _PYTHON_DTYPES.get(type(x)) or np.asarray(x).dtype
        if dtype.kind not in CATEGORY:
            raise TypeError(f"expected a tensor or a number, got {x!r}")
        ranks[rank] = wider(ranks[rank], dtype) if rank in ranks else dtype
    result = ranks.pop(min(ranks))
    for rank, dtype in sorted(ranks.items()):
        if CATEGORY[dtype.kind] > CATEGORY[result.kind]:
            result = settings.default_dtype if rank == 2 and dtype.kind == "f" else dtype
    return result


def _plain_dtype(operands: tuple[Any, ...]) -> DType | None:
    """The usual case needs no rules: tensors of one dtype, and Python numbers that fit it."""
    found, kinds = None, "bfiu"
    for x in operands:
        if type(x) in _PLAIN_TENSORS:
            if found is None:
                found = x.dtype
            elif x.dtype != found:
                return None
        elif type(x) is float:
            kinds = "f"
        elif type(x) is int:
            kinds = kinds.removeprefix("b")
        else:
            return None
    return found if found is not None and found.kind in kinds else None


def promote(*operands: Any) -> list[Tensor]:
    """Tensors, arrays and numbers, as tensors of one dtype."""
    if (dtype := _plain_dtype(operands)) is not None:
        return [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]
    operands = tuple(constant(x, as_dtype(x.dtype)) if isinstance(x, np.ndarray) else x for x in operands)
    dtype = common_dtype(*operands)
    return [cast(x, dtype) for x in operands]


def elementwise(op: Pointwise, x: Any, y: Any = _UNARY) -> Tensor:
    """Apply a unary or binary op after promotion. Integers become floats if the op takes only floats."""
    if type(x) in _PLAIN_TENSORS and (dtype := x.dtype).kind in op.kinds:
        if y is _UNARY:
            return apply(op, x)
        if type(y) in _PLAIN_TENSORS and y.dtype == dtype:
            return apply(op, x, y)
    operands = (x,) if y is _UNARY else (x, y)
    if all(map(is_number, operands)):
        return _python_arithmetic(op, *operands)
    tensors = promote(*operands)
    if "f" in op.kinds and tensors[0].dtype.kind not in op.kinds:
        dtype = INT64 if "i" in op.kinds else settings.default_dtype
        tensors = [cast(tensor, dtype) for tensor in tensors]
    return apply(op, *tensors)


def _python_arithmetic(op: Pointwise, *operands: Any) -> Tensor:
    """Numbers with numbers keep Python's meaning, and give a number."""
    dtype, last = common_dtype(*operands), operands[-1]
    if op is pointwise.NOT or dtype.kind not in op.kinds:
        dtype = INT64 if "i" in op.kinds else FLOAT64
    if op in _DIVISIONS:
        require(last != 0, ZeroDivisionError("division by zero"))
    if op is pointwise.POW and dtype.kind != "f":
        if isinstance(last, Scalar):
            require(
                last >= 0, OverflowError("an int to a negative power that depends on a tensor; use floats")
            )
        elif last < 0:
            dtype = FLOAT64
    result = apply(op, *(cast(x, dtype) for x in operands))
    if not any(isinstance(x, Scalar) for x in operands):
        return result
    number, suffices = Scalar(result._data), _KEEP_NATURAL.get(op)
    number.is_natural = result.dtype == INT64 and suffices is not None and suffices(map(is_natural, operands))
    return number


def _binary(op: Pointwise, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    kinds = op.kinds.replace("b", "")

    def operator(self: Tensor, other: Any) -> Any:
        if state.trace is None and (dtype := self._data.dtype).kind in kinds:
            # The two usual cases need no promotion, and eager mode spends its time here.
            if type(other) is int or (type(other) is float and dtype.kind == "f"):
                other = Tensor(state.quietly(np.array, other, dtype))
            if isinstance(other, Tensor) and other._data.dtype is dtype:
                return apply(op, other, self) if reflected else apply(op, self, other)
        if not isinstance(other, (Tensor, np.ndarray)) and not is_number(other):
            return NotImplemented
        return elementwise(op, other, self) if reflected else elementwise(op, self, other)

    return operator


def _unary(op: Pointwise) -> Callable[[Tensor], Tensor]:
    return lambda self: elementwise(op, self)


def _attach_operators() -> None:
    """There is no `__iadd__`: in Paddle `a += b` makes a new tensor, and aliases of `a` do not see it."""
    p = pointwise
    arithmetic = {
        "add": p.ADD, "sub": p.SUBTRACT, "mul": p.MULTIPLY, "truediv": p.DIVIDE, "floordiv": p.FLOOR_DIVIDE,
        "mod": p.REMAINDER, "pow": p.POW, "and": p.AND, "or": p.OR, "xor": p.XOR,
    }  # fmt: skip
    comparisons = {
        "eq": p.EQUAL, "ne": p.NOT_EQUAL, "lt": p.LESS, "le": p.LESS_EQUAL,
        "gt": p.GREATER,
        "ge": p.GREATER_EQUAL,
    }  # fmt: skip
    for name, op in (arithmetic | comparisons).items():
        setattr(Tensor, f"__{name}__", _binary(op))
    for name, op in arithmetic.items():
        setattr(Tensor, f"__r{name}__", _binary(op, reflected=True))
    for name, op in {"neg": p.NEGATIVE, "abs": p.ABS, "invert": p.NOT}.items():
        setattr(Tensor, f"__{name}__", _unary(op))


_attach_operators()
