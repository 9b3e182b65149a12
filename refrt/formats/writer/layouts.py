"""The primitives that move elements about, and the list ops, as Paddle's ops."""

from __future__ import annotations

import math
from typing import Any

from refrt.formats.writer.emitter import Emitter, writes
from refrt.formats.writer.primitives import INT32, is_narrow, sizes_of, widened
from refrt.ir import BOOL, INT64, TensorType, Type
from refrt.ops import indexing, layout, lists
from refrt.ops.pointwise import WHERE
from refrt.ops.term import Term


@writes(layout.Size)
def size(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    shape = out.op("shape64", TensorType(INT64, (x.type.rank,)), x)
    bounds = out.integers([op.axis]), out.integers([op.axis + 1])
    return out.op("slice", y, shape, *bounds, axes=[0], infer_flags=[1], decrease_axis=[0])


@writes(layout.Reshape)
def reshape(out: Emitter, op: Any, y: Type, x: Term, *unknown: Term) -> Term:
    if len(unknown) == 1 and 0 not in op.shape:
        unknown = (-1,)  # type: ignore[assignment]
    return out.op("reshape", y, x, out.integers(sizes_of(op.shape, unknown)))


@writes(layout.Expand)
def expand(out: Emitter, op: Any, y: Type, x: Term, *unknown: Term) -> Term:
    return out.op("expand", y, x, out.integers(sizes_of(op.shape, unknown))) if y.rank else x


@writes(layout.Transpose)
def transpose(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    return out.op("transpose", y, x, perm=op.perm) if y.rank > 1 else x


def _window(out: Emitter, start: Any, length: Any, step: int) -> list[Term]:
    """Paddle's start, end and step for the same positions in ascending order."""
    first = start if step > 0 else start + (length - 1) * step
    span = length if abs(step) == 1 else length * abs(step)
    end = span if isinstance(first, int) and first == 0 else first + span
    return [out.integers([bound]) for bound in (first, end, abs(step))]


def _flipped(out: Emitter, x: Term, op: Any) -> Term:
    return x if op.step > 0 else out.op("flip", x.type, x, axis=[op.axis])


@writes(layout.Slice)
def slice_(out: Emitter, op: Any, y: Type, x: Term, *unknown: Term) -> Term:
    start, end, step = _window(out, *sizes_of((op.start, op.length), unknown), op.step)  # type: ignore[call-arg]
    if abs(op.step) > 1:
        return _flipped(out, out.op("strided_slice", y, x, start, end, step, axes=[op.axis]), op)
    flags = [-1 if unknown else 1]
    return _flipped(
        out, out.op("slice", y, x, start, end, axes=[op.axis], infer_flags=flags, decrease_axis=[]), op
    )


@writes(layout.SetSlice)
def set_slice(out: Emitter, op: Any, y: Type, x: Term, update: Term, *start: Term) -> Term:
    if update.type.size == 0:
        return x
    if is_narrow(x):
        return widened(lambda x, update: op(x, update, *start), y, x, update)
    window = _window(out, start[0] if start else op.start, update.size(op.axis), op.step)
    update = _flipped(out, update, op)
    return out.op(
        "set_value_with_tensor", y, x, update, *window, axes=[op.axis], decrease_axes=[], none_axes=[]
    )


@writes(layout.Concat)
def concat(out: Emitter, op: Any, y: Type, *parts: Term) -> Term:
    return out.op("concat", y, out.combine(parts), out.full(op.axis, INT32))


def _flat(x: Term) -> Term:
    return x if x.type.rank == 1 else x.reshape([math.prod(x.sizes)])


def _needs_widening(x: Term) -> bool:
    return is_narrow(x) or x.type.dtype == BOOL


def _from_the_front(index: Term, size: Any) -> Term:
    return WHERE(index < 0, index + size, index)


@writes(indexing.Take)
def take(out: Emitter, op: Any, y: Type, x: Term, index: Term) -> Term:
    if _needs_widening(x):
        return widened(lambda x: op(x, index), y, x)
    picked = out.op("index_select", x.type.with_size(op.axis, index.type.size), x, _flat(index), axis=op.axis)
    if index.type.rank == 1:
        return picked
    sizes = x.sizes
    return picked.reshape(sizes[: op.axis] + index.sizes + sizes[op.axis + 1 :])


@writes(indexing.TakeAlong)
def take_along(out: Emitter, op: Any, y: Type, x: Term, index: Term) -> Term:
    if _needs_widening(x):
        return widened(lambda x: op(x, index), y, x)
    return out.op("take_along_axis", y, x, _from_the_front(index, x.size(op.axis)), axis=op.axis)


@writes(indexing.Put)
def put(out: Emitter, op: Any, y: Type, x: Term, index: Term, updates: Term) -> Term:
    """One index for each element of the updates makes it a `put_along`."""
    sizes, index = x.sizes, _flat(index)
    sizes[op.axis] = count = index.size(0)
    spread = index.reshape([count] + [1] * (y.rank - 1 - op.axis)).expand(sizes)
    return indexing.PutAlong(op.axis, op.accumulate)(x, spread, updates.reshape(sizes))


@writes(indexing.PutAlong)
def put_along(out: Emitter, op: Any, y: Type, x: Term, index: Term, updates: Term) -> Term:
    if _needs_widening(x):
        return widened(lambda x, updates: op(x, index, updates), y, x, updates)
    index, reduce = _from_the_front(index, x.size(op.axis)), "add" if op.accumulate else "assign"
    return out.op("put_along_axis", y, x, index, updates, axis=op.axis, reduce=reduce, include_self=True)


@writes(indexing.Nonzero)
def nonzero(out: Emitter, op: Any, y: Type, mask: Term) -> Term:
    found = out.op("nonzero", TensorType(INT64, (None, 1)), _flat(mask))
    return out.op("flatten", y, found, start_axis=0, stop_axis=1)


@writes(indexing.ArgSort)
def argsort(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    if _needs_widening(x):
        return widened(op, y, x)
    return out.ops_results(
        "argsort", [x.type, y], x, axis=op.axis, descending=bool(op.descending), stable=True
    )[1]


@writes(indexing.SearchSorted)
def searchsorted(out: Emitter, op: Any, y: Type, edges: Term, values: Term) -> Term:
    if _needs_widening(edges):
        return widened(op, y, edges, values)
    return out.op("searchsorted", y, edges, values, out_int32=False, right=bool(op.right))


# Paddle's arrays change in place. The program writer copies one first if its old value is still needed.


@writes(lists.EmptyList)
def empty_list(out: Emitter, op: Any, y: Type) -> Term:
    return out.op("create_array", y, dtype=y.dtype)


def _length(out: Emitter, items: Term) -> Term:
    return out.op("array_length", TensorType(INT64, (1,)), items)


def _position(out: Emitter, items: Term, index: Term) -> Term:
    return _from_the_front(index.reshape([1]), _length(out, items))


writes(lists.ListLength)(lambda out, op, y, items: _length(out, items).reshape([]))
writes(lists.ListAppend)(
    lambda out, op, y, items, x: out.op("array_write_", y, items, x, _length(out, items))
)
writes(lists.ListGet)(lambda out, op, y, items, i: out.op("array_read", y, items, _position(out, items, i)))
writes(lists.ListSet)(
    lambda out, op, y, items, i, x: out.op("array_write_", y, items, x, _position(out, items, i))
)
writes(lists.ListPop)(lambda out, op, y, items: out.ops_results("array_pop", [y, y.item], items, index=-1)[0])
writes(lists.ListZeros)(lambda out, op, y, like: out.op("create_array_like", y, like, val=0.0))
writes(lists.ListAdd)(lambda out, op, y, a, b: out.op("add_n_array", y, out.combine([a, b])))


@writes(lists.ListJoin)
def list_join(out: Emitter, op: Any, y: Type, items: Term) -> Term:
    types = [y, TensorType(INT32, (None,))]
    return out.ops_results("array_to_tensor", types, items, axis=op.axis, use_stack=op.stack)[0]


@writes(lists.ListSplit)
def list_split(out: Emitter, op: Any, y: Type, x: Term, like: Term) -> Term:
    return out.op("tensor_to_array", y, like, x, axis=op.axis, use_stack=op.stack)
