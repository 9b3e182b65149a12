"""Numbers whose Python type a tensor decides.

`total = 0` is still an int after a loop that ran no times, and a float or a 0-d tensor otherwise.
The program computes with the widest of these. Beside it goes a code for the type that eager mode
would have, which is dead code unless the number is printed, returned or asked for its type.
"""

from __future__ import annotations

from typing import Any

from refrt.core import Scalar, Tensor
from refrt.core.operators import elementwise
from refrt.ops.pointwise import MAXIMUM

KINDS = (bool, int, float, Tensor)
"""A code is a position in here. Arithmetic gives the later of its operands' kinds."""
_TENSOR = KINDS.index(Tensor)
_AT_LEAST = {"and": bool, "or": bool, "xor": bool, "truediv": float}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def widest_kind(x: Any) -> int:
    if isinstance(x, Scalar):
        return "bif".index(x._data.type.dtype.kind)
    return next(code for code, kind in enumerate(KINDS) if isinstance(x, kind))


def varying_kind(x: Any) -> Scalar | None:
    return vars(x).get("_kind") if isinstance(x, Tensor) else None


def with_kind(x: Any, kind: Any) -> Any:
    if isinstance(kind, Scalar):
        x._kind = kind
    return x


def after_operator(name: str, result: Any, a: Any, b: Any) -> Any:
    """`result` is what the operator made of `a` and `b`."""
    kinds = [varying_kind(x) for x in (a, b)]
    if all(kind is None for kind in kinds) or not isinstance(result, Tensor):
        return result
    known = [widest_kind(x) for x, kind in zip((a, b), kinds) if kind is None]
    floor = max([KINDS.index(_AT_LEAST.get(name, int)), *known])
    if floor >= widest_kind(result):
        return result
    for kind in kinds:
        floor = floor if kind is None else elementwise(MAXIMUM, kind, floor)  # type: ignore[assignment]
    return with_kind(result, (floor == _TENSOR) * _TENSOR if name in _COMPARISONS else floor)


def as_kind(tensor: Tensor, code: int) -> Any:
    """When the program has run: the value as eager mode would have it."""
    return tensor if code == _TENSOR else KINDS[code](tensor.item())
