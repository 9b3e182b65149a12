"""From primitives to views and launches. This file has those that need no more than one loop nest.

A rule is `lower(op, recorder, shape, *operands)`. It gets the shape of the result, and operands
that have passed the op's type rule. It returns the result as a view, with any strides.
"""

from __future__ import annotations

import math
from functools import singledispatch
from typing import Any

import numpy as np

from refrt.ir import FLOAT32, INT64
from refrt.ops import Primitive, indexing, layout, pointwise, reductions
from refrt.ops.creation import Arange, Uniform
from refrt.passes.decompose import FirstSorted, Peak
from refrt.passes.stacks import Room
from refrt.runtime.capture.nests import NestBuilder
from refrt.runtime.capture.recorder import Recorder
from refrt_kernels.description import Accumulate, Routine, Scan, Step, Store
from refrt_kernels.source import HALF, working_type
from refrt_kernels.views import Sizes, View

UINT64 = np.dtype("uint64")


@singledispatch
def lower(op: Primitive, to: Recorder, shape: Sizes, *operands: View) -> View:
    """Pointwise ops and random draws. The others have rules of their own."""
    nest = NestBuilder(to, shape)
    result = nest.output(element(op, nest, shape, *map(nest.load, operands)), shape)
    nest.launch()
    return result


def element(op: Primitive, nest: NestBuilder, shape: Sizes, *inputs: Step) -> Step:
    """One element of the result of an op that can be fused."""
    first, last = inputs[0], inputs[-1]
    if isinstance(op, reductions.Reduction):
        return nest.fold(op.combine.name, first, may_skip_nan=isinstance(op, Peak))
    if isinstance(op, Uniform):
        counted = "scramble(scramble(a) + uint64(b + 1) * uint64(0x9E3779B97F4A7C15))"
        bits, kept = nest.compute(counted, UINT64, first, nest.position(shape)), np.finfo(op.dtype).nmant + 1
        real = working_type(op.dtype)  # The bits fit it exactly, and most GPUs are slow at float64.
        return nest.compute(f"{real}(int64(a >> uint64({64 - kept}))) * {real}({2.0**-kept})", op.dtype, bits)
    if not isinstance(op, pointwise.Pointwise):
        return first  # A reshape that only adds or drops leading axes of size 1.
    if isinstance(op, pointwise.Cast):
        return nest.cast(first, op.dtype)
    formula = op.formula
    if last.dtype.kind != "f" and op.may_fail:
        inputs = first, nest.compute("b if a else 1", last.dtype, nest.require("a != 0", last), last)
    elif last.dtype.kind != "f" and op == pointwise.POW:
        formula = "integer_power(a, b)"
    return nest.compute(formula, np.dtype(bool) if op.gives_bool else last.dtype, *inputs)


@lower.register(Arange)
def _arange(op: Arange, to: Recorder, shape: Sizes, *sizes: View) -> View:
    nest = NestBuilder(to, shape)
    result = nest.output(nest.position(shape), shape)
    nest.launch()
    return result


@lower.register(reductions.Reduction)
def _reduce(op: reductions.Reduction, to: Recorder, shape: Sizes, x: View) -> View:
    if x.size == 0:
        return to.constant(np.asarray(op.reference(np.empty(x.shape, x.dtype))))
    nest = NestBuilder(to, x.shape, op.axes)
    kept = [1 if axis in op.axes else size for axis, size in enumerate(x.shape)]
    result = nest.output(element(op, nest, shape, nest.load(x)), kept)
    nest.launch()
    return to.reshaped(result, shape)


@lower.register(reductions.SumTo)
def _sum_to(op: reductions.SumTo, to: Recorder, shape: Sizes, x: View, *sizes: View) -> View:
    axes = tuple(axis for axis, size in enumerate(shape) if size != x.shape[axis])
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return _reduce(reductions.Sum(axes, keepdim=True), to, kept, x) if axes else x


@lower.register(reductions.Scan)
def _scan(op: reductions.Scan, to: Recorder, shape: Sizes, x: View) -> View:
    nest = NestBuilder(to, shape, [op.axis])
    result = nest.output(nest.fold(op.combine.name, nest.load(x), Scan), shape)
    nest.launch()
    return result


@lower.register(layout.Reshape)
def _reshape(op: layout.Reshape, to: Recorder, shape: Sizes, x: View, *sizes: View) -> View:
    return to.reshaped(x, shape)


@lower.register(layout.Expand)
def _expand(op: layout.Expand, to: Recorder, shape: Sizes, x: View, *sizes: View) -> View:
    return x.expanded(shape)


@lower.register(Room)
def _room(op: Room, to: Recorder, shape: Sizes, x: View) -> View:
    return View.new(x.dtype, shape)


@lower.register(layout.Transpose)
def _transpose(op: layout.Transpose, to: Recorder, shape: Sizes, x: View) -> View:
    return x.transposed(op.perm)


@lower.register(layout.Concat)
def _concat(op: layout.Concat, to: Recorder, shape: Sizes, *parts: View) -> View:
    result, start = View.new(parts[0].dtype, shape, parts[0].order), 0
    for part in parts:
        to.place(part, result.sliced(op.axis, start, part.shape[op.axis]))
        start += part.shape[op.axis]
    return result


@lower.register(layout.Slice)
def _slice(op: layout.Slice, to: Recorder, shape: Sizes, x: View, *bounds: View) -> View:
    nest = NestBuilder(to, shape)
    window, shift = _window(op, nest, x, bounds)
    if shift:
        window = nest.output(nest.load(window, *shift), shape)
        nest.launch()
    return window


@lower.register(layout.SetSlice)
def _set_slice(op: layout.SetSlice, to: Recorder, shape: Sizes, x: View, update: View, *start: View) -> View:
    result, nest = _to_write_on(to, x, x.order), NestBuilder(to, update.shape)
    window, shift = _window(op, nest, result, start)
    nest.store(nest.load(update), window, *shift)
    nest.launch(like=window)
    return result


def _to_write_on(to: Recorder, x: View, order: Sizes) -> View:
    """A copy, which the memory plan drops if nobody else needs `x`. So not even an error message may."""
    result = to.copy(x, View.new(x.dtype, x.shape, order))
    to.operands = [result, *to.operands[1:]]
    return result


def _window(
    op: layout.Slice | layout.SetSlice, nest: NestBuilder, x: View, bounds: tuple[View, ...]
) -> tuple[View, list[Step]]:
    """The slice as a view. If only the run knows its start, also a step that says how far it moves."""
    length = nest.shape[op.axis]
    span = (length - 1) * op.step
    low, high = max(0, -span), x.shape[op.axis] - 1 - max(0, span)
    known = op.start if op.start is not None else nest.recorder.known(bounds[0])
    start = low if known is None else int(known)
    if length and not low <= start <= high:
        raise IndexError(f"a slice of length {length} does not fit an axis of size {x.shape[op.axis]}")
    window = x.sliced(op.axis, start, length, op.step)
    if known is not None or not length:
        return window, []
    distance = nest.compute("a - b", INT64, nest.load(bounds[0]), nest.number(low))
    return window, [_shift(nest, distance, high - low + 1, x.strides[op.axis])]


def _shift(nest: NestBuilder, position: Step, size: int, stride: int) -> Step:
    """How far into memory a position lies. One out of range is reported, and treated as 0."""
    if size == 0 and 0 not in nest.shape:
        raise IndexError("an axis of size 0 has no positions")
    fits = nest.require("(0 <= a) & (a < b)", position, nest.number(size))
    return nest.compute("b * c if a else 0", INT64, fits, position, nest.number(stride))


def _indexed(
    op: indexing.Gather, to: Recorder, shape: Sizes, x: View, index: View, is_serial: bool
) -> tuple[NestBuilder, View, Step]:
    """A nest over the picked elements, `x` at position 0 in that shape, and the shift to each position."""
    size, stride = x.shape[op.axis], x.strides[op.axis]
    axes = range(op.axis, op.axis + len(shape) - len(x.shape) + 1)
    nest = NestBuilder(to, shape, axes if is_serial else ())
    base = x.strided(shape, (*x.strides[: op.axis], *[0] * len(axes), *x.strides[op.axis + 1 :]))
    if isinstance(op, indexing.Take):
        index = index.with_axes(len(axes), [1] * (len(shape) - axes.stop))
    position = nest.compute("a + b if a < 0 else a", INT64, nest.load(index), nest.number(size))
    return nest, base, _shift(nest, position, size, stride)


@lower.register(indexing.Gather)
def _gather(op: indexing.Gather, to: Recorder, shape: Sizes, x: View, index: View) -> View:
    known = to.known(index)
    if known is not None and known.ndim == 0:
        return to.reshaped(x.sliced(op.axis, range(x.shape[op.axis])[int(known)], 1), shape)
    nest, base, shift = _indexed(op, to, shape, x, index, is_serial=False)
    result = nest.store(nest.load(base, shift), View.new(x.dtype, shape))
    nest.launch(like=result)
    return result


@lower.register(indexing.Scatter)
def _scatter(op: indexing.Scatter, to: Recorder, shape: Sizes, x: View, index: View, updates: View) -> View:
    """Two indices may be equal, so one job walks all the indices that could meet."""
    follows_index = isinstance(op, indexing.PutAlong) and not any(x.strides)  # As in the gradient of a pool.
    result = _to_write_on(to, x, index.order if follows_index else x.order)
    nest, base, shift = _indexed(op.gather, to, updates.shape, result, index, is_serial=True)
    nest.store(nest.load(updates), base, shift, how=Accumulate if op.accumulate else Store)
    nest.launch(like=base)
    return result


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Routines and products have no float16."""
    return FLOAT32 if dtype == HALF else dtype


@lower.register(indexing.ArgSort)
def _argsort(op: indexing.ArgSort, to: Recorder, shape: Sizes, x: View) -> View:
    order = [*(axis for axis in range(len(shape)) if axis != op.axis), op.axis]
    result, length = View.new(INT64, shape, order), x.shape[op.axis]
    op.require(shape[op.axis] <= length, f"cannot pick {shape[op.axis]} of {length} elements")
    if result.size:
        rows, count = [to.dense(to.cast(x.transposed(order), widened(x.dtype)))], x.size // length
        positions, numbers = result.transposed(order), (length, int(op.descending))
        if isinstance(op, FirstSorted):
            to.launch(Routine("first_sorted", count, rows, [positions], (*numbers, op.count)))
        else:
            to.launch(Routine("argsort", count, rows, [positions, View.new(INT64, shape)], numbers))
    return result


@lower.register(indexing.SearchSorted)
def _search(op: indexing.SearchSorted, to: Recorder, shape: Sizes, edges: View, values: View) -> View:
    result = View.new(INT64, shape)
    if values.size:
        reads = [to.dense(to.cast(view, widened(view.dtype))) for view in (edges, values)]
        numbers = edges.shape[1], shape[1], int(op.right)
        to.launch(Routine("searchsorted", math.prod(shape), reads, [result], numbers))
    return result
