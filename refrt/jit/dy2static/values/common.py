"""One IR value for any of several Python values, as a branch's result or a list's items need."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from refrt.core.dtypes import CATEGORY, wider
from refrt.ir import ListType, TensorType, Type, Value, join
from refrt.jit.dy2static.state.markers import NOTHING, Grown, Options
from refrt.jit.dy2static.state.tracer import Trace
from refrt.jit.dy2static.values.frozen import Frozen, Leaf, taken_apart
from refrt.ops.creation import Constant
from refrt.ops.layout import Expand
from refrt.ops.lists import LIST_APPEND, EmptyList
from refrt.ops.pointwise import Cast
from refrt.ops.primitive import INDEX
from refrt.passes.structure import blank, literal


def is_number(side: Frozen) -> bool:
    """Is it a constant that a tensor can hold?"""
    x = side.original
    return isinstance(x, float) or (type(x) in (int, bool) and -(2**63) <= x < 2**63)


def is_numeric(side: Frozen) -> bool:
    return side.options is None if isinstance(side, Leaf) else is_number(side)


def is_weak(side: Frozen) -> bool:
    return side.is_weak if isinstance(side, Leaf) else True


def common_leaf(trace: Trace, sides: Sequence[Frozen]) -> Leaf | None:
    """The pattern of a leaf that could be any of these, if there is one. Its value has only a type."""
    if all(map(is_numeric, sides)):
        type = _common_type(sides)
        return None if type is None else Leaf(None, Value(type), all(map(is_weak, sides)))
    options: Options = {}
    for side in sides:
        if isinstance(side, Leaf) and side.options:
            options |= side.options
        elif side.is_whole:
            options[trace.code_of(side.original)] = side.original
        else:
            return None
    return Leaf(None, Value(INDEX), True, dict(sorted(options.items())))


def _common_type(sides: Sequence[Frozen]) -> Type | None:
    """The tensors must agree. Numbers follow them, unless that would turn a float into an integer."""
    strong: Type | None = None
    weak: Type | None = None
    for side in sides:
        type = side.value.type if isinstance(side, Leaf) else TensorType(np.array(side.original).dtype, ())
        type = TensorType(type.dtype, type.shape)
        if is_weak(side):
            weak = type if weak is None else type.with_dtype(wider(weak.dtype, type.dtype))
        elif (strong := type if strong is None else join(strong, type)) is None:
            return None
    if strong is None or weak is None:
        return strong or weak
    is_stretched = strong.rank and any(isinstance(side, Leaf) and side.is_weak for side in sides)
    return strong if CATEGORY[weak.dtype.kind] <= CATEGORY[strong.dtype.kind] and not is_stretched else None


def as_value(trace: Trace, side: Frozen, like: Leaf) -> Value:
    builder, type = trace.builder, like.value.type
    if side.original is NOTHING:
        return blank(builder, type)
    if isinstance(side, Leaf):
        fits = side.value.type.dtype == type.dtype
        return side.value if fits else builder.apply(Cast(type.dtype), side.value)
    if like.options:
        return literal(builder, trace.code_of(side.original))
    number = builder.apply(Constant(np.array(side.original, type.dtype)))
    shape = tuple(1 if size is None else size for size in type.shape)
    return builder.apply(Expand(shape), number) if shape else number


def common_list(trace: Trace, items: Sequence[Frozen], lists: Sequence[Grown] = ()) -> Grown | None:
    """The pattern of a list that could hold these items and those of these lists, if there is one."""
    rows = [*map(taken_apart, items), *lists]
    if len({layout for layout, _ in rows}) != 1:
        return None
    columns = []
    for sides in zip(*(leaves for _, leaves in rows)):
        column = common_leaf(trace, sides)
        if column is None or len(set(map(is_weak, sides))) > 1:
            return None
        if any(side.value.type.dtype != column.value.type.dtype for side in sides[len(items) :]):
            return None  # Only single numbers can be widened.
        columns.append(column)
    return Grown(rows[0][0], tuple(columns)) if columns else None


def as_columns(trace: Trace, items: Sequence[Frozen], like: Grown, start: Grown | None = None) -> list[Value]:
    """One IR list for each column of `like`, with these items after those of `start`."""
    builder = trace.at_user()
    builder.grad_enabled = True  # Being in a list is not an op, so no_grad does not apply to it.
    if start is None:
        columns = [builder.apply(EmptyList(ListType.of(column.value.type))) for column in like.columns]
    else:
        columns = [column.value for column in start.columns]
    for item in items:
        values = (as_value(trace, *pair) for pair in zip(taken_apart(item)[1], like.columns))
        columns = [builder.apply(LIST_APPEND, *pair) for pair in zip(columns, values)]
    return columns
