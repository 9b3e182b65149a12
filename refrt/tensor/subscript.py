"""`x[key]` and `x[key] = value`.

Reading applies the ints, slices and new axes from left to right, each as a view. Any index tensors
are then merged into one, so that a single `take` serves them. Writing reads the same way, and
writes into the view.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from refrt.core import Scalar, Size, Tensor, apply, assign, view
from refrt.core.control import require
from refrt.core.operators import cast, is_natural
from refrt.ir import INT64
from refrt.ops import indexing, layout, marks, pointwise, split_sizes
from refrt.tensor.creation import arange, to_tensor
from refrt.tensor.shaping import flatten, transpose, unsqueeze
from refrt.tensor.sizes import (
    as_index,
    as_size,
    ceil_divide,
    fitted,
    is_known,
    larger,
    minus,
    positions,
    require_shape,
    reshaped,
    select,
    smaller,
)


def get_item(x: Tensor, key: Any) -> Tensor:
    if type(key) is int and x.ndim:
        return _pick(x, 0, key)
    part, axis, index = locate(x, key)
    if index is not None:
        return apply(indexing.Take.of(axis), part, index)
    return view(marks.IDENTITY, x) if part is x else part


def set_item(x: Tensor, key: Any, value: Any) -> None:
    is_ready = isinstance(value, (Tensor, int, float))
    value = cast(value, x.dtype) if is_ready else to_tensor(value, x.dtype)
    if isinstance(key, Tensor) and key.dtype.kind == "b" and value.type.size == 1:
        # One value under a mask needs no positions, whose number would depend on the data.
        require_shape(key.shape, x.shape[: key.ndim], "the mask")
        mask = unsqueeze(key, [-1] * (x.ndim - key.ndim)) if key.ndim < x.ndim else key
        assign(x, apply(pointwise.WHERE, mask, reshaped(value, []) if value.ndim else value, x))
        return
    part, axis, index = locate(x, key)
    if index is not None:
        part = view(indexing.Take.of(axis), part, index)
    if value.ndim > part.ndim:
        value = reshaped(value, value.shape[value.ndim - part.ndim :])
    assign(part, fitted(value, part.shape))


def locate(x: Tensor, key: Any) -> tuple[Tensor, int, Tensor | None]:
    """A view of `x`, and the index that is still to be taken along one of its axes, if any."""
    axis, tensors = 0, {}
    for item in _items(x, key):
        if type(item) is slice and (item.step is None or type(item.step) is int):
            x = _slice(x, axis, item)
        elif type(item) is slice:
            x = _stepped(x, axis, item)
        elif item is None:
            x = unsqueeze(x, axis)
        elif type(item) is int or (item.ndim == 0 and item.dtype.kind != "b"):
            x = _pick(x, axis, item)
            continue
        elif item.dtype.kind == "b":
            require_shape(item.shape, x.shape[axis : axis + item.ndim], "the mask")
            x = unsqueeze(x, axis) if item.ndim == 0 else x
            x = flatten(x, axis, axis + item.ndim - 1) if item.ndim > 1 else x
            tensors[axis] = apply(indexing.Nonzero(), item)
        else:
            tensors[axis] = as_index(item)
        axis += 1
    if len(tensors) > 1:
        return merge_indices(x, tensors)
    return (x, *tensors.popitem()) if tensors else (x, 0, None)


def merge_indices(x: Tensor, indices: dict[int, Tensor]) -> tuple[Tensor, int, Tensor]:
    """Merge the indexed axes of `x` into one, and their indices too. Axes that lie apart move first."""
    axes, sizes, merged = list(indices), x.shape, None
    for axis, index in indices.items():
        checked = apply(
            indexing.Take(0), positions(sizes[axis]), index
        )  # Wraps a negative, raises if too large.
        merged = checked if merged is None else merged * sizes[axis] + checked
    first = axes[0]
    if axes[-1] - first >= len(axes):
        x, first = transpose(x, axes + [axis for axis in range(x.ndim) if axis not in axes]), 0
    assert merged is not None
    return flatten(x, first, first + len(axes) - 1), first, merged


def _items(x: Tensor, key: Any) -> list[Any]:
    """Ints, slices, Nones and tensors, with the ellipsis spelled out."""
    items, used, gaps = list(key) if isinstance(key, tuple) else [key], 0, []
    for place, item in enumerate(items):
        if item is Ellipsis:
            gaps.append(place)
        elif type(item) is int or type(item) is slice:
            used += 1
        elif item is not None:
            items[place] = item = _as_item(item)
            used += item.ndim if type(item) is not int and item.dtype.kind == "b" else 1
    if len(gaps) > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > x.ndim:
        raise IndexError(f"too many indices: {used}, for {x.type}")
    if gaps:
        items[gaps[0] : gaps[0] + 1] = [slice(None)] * (x.ndim - used)
    return items


def _as_item(item: Any) -> Any:
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_) or hasattr(item, "joined"):
        tensor = to_tensor(item)
        item = cast(tensor, INT64) if tensor.type.size == 0 and tensor.dtype.kind == "f" else tensor
    if not isinstance(item, Tensor) or item.dtype.kind == "f":
        got = item.type if isinstance(item, Tensor) else type(item).__name__
        raise IndexError(
            f"an index is made of ints, slices, None, ..., and integer or bool tensors, not {got}"
        )
    return item


def _pick(x: Tensor, axis: int, index: Any) -> Tensor:
    if type(index) is not int:
        return view(indexing.Take.of(axis), x, as_index(index))
    shape = x.type.shape
    size = shape[axis]
    if size is not None and not -size <= index < size:
        raise IndexError(f"index {index} is out of range for an axis of size {size}")
    if size is None or None in shape:
        return view(indexing.Take.of(axis), x, cast(index, INT64))
    # A slice fuses with its neighbours and needs no check when the program runs.
    others = layout.Reshape.of(shape[:axis] + shape[axis + 1 :])
    return view(layout.Slice.of(axis, index % size, 1), x, then=others)


def _slice(x: Tensor, axis: int, item: slice) -> Tensor:
    step = 1 if item.step is None else item.step
    if step == 1 and item.start is None and item.stop is None:
        return x
    if step == 0:
        raise ValueError("a slice step cannot be zero")
    size = x.shape[axis]
    start = None if item.start is None else as_size(item.start)
    stop = None if item.stop is None else as_size(item.stop)
    if not (isinstance(size, Scalar) or isinstance(start, Scalar) or isinstance(stop, Scalar)):
        chosen = range(size)[start:stop:step]
        return view(layout.Slice.of(axis, chosen.start if chosen else 0, len(chosen), step), x)
    if step > 0:
        # A start past the end needs no clamping: the length is 0 then.
        first = 0 if start is None else start if is_natural(start) else _clamped(start, size, 0)
        span = minus(size if stop is None else _clamped(stop, size, 0), first)
    else:
        first = size - 1 if start is None else _clamped(start, size, -1)
        span = first - (-1 if stop is None else _clamped(stop, size, -1))
    (known_start, known_length), bounds = split_sizes([first, ceil_divide(larger(span, 0), abs(step))])
    return view(layout.Slice(axis, known_start, known_length, step), x, *bounds)


def _clamped(bound: Any, size: Size, lowest: Any) -> Size:
    """Python's rule: count a negative bound from the end, then keep it within the axis."""
    if type(bound) is int and bound < 0:
        return larger(size + bound, lowest)
    capped = smaller(bound, size if is_known(lowest, 0) else size + lowest)
    return capped if is_natural(bound) else select(bound < 0, larger(size + bound, lowest), capped)


def _stepped(x: Tensor, axis: int, item: slice) -> Tensor:
    """A slice whose step may not be known until the program runs."""
    step, size = as_size(item.step), x.shape[axis]
    if type(step) is int:
        return _slice(x, axis, slice(item.start, item.stop, step))
    require(step != 0, ValueError("a slice step cannot be zero"))
    lowest = select(step > 0, 0, -1)
    defaults = select(step > 0, 0, size - 1), select(step > 0, size, -1)
    start, stop = (
        default if bound is None else _clamped(as_size(bound), size, lowest)
        for bound, default in zip((item.start, item.stop), defaults)
    )
    return view(indexing.Take.of(axis), x, arange(start, stop, step))
