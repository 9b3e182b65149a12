"""Joining tensors, and cutting them apart into views."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

from refrt.core import Size, Tensor, apply, view
from refrt.core.control import require
from refrt.core.operators import cast, common_dtype
from refrt.ops import layout, split_sizes
from refrt.tensor.shaping import atleast_1d, atleast_2d, atleast_3d, flatten, unsqueeze
from refrt.tensor.sizes import (
    Sizes,
    as_axis,
    as_count,
    as_size,
    as_sizes,
    existing_axis,
    is_known,
    larger,
    plus,
    product,
    replaced,
    reshaped,
    select,
    shown,
    sliced,
)


def _parts(x: Sequence[Tensor], what: str) -> list[Tensor]:
    parts = list(x)
    if not parts:
        raise ValueError(f"{what} needs at least one tensor")
    if len({part.dtype for part in parts}) > 1:
        dtype = common_dtype(*parts)
        return [cast(part, dtype) for part in parts]
    return parts


def concat(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    if hasattr(x, "joined"):  # A list whose length only the running program knows.
        return x.joined(axis, stack=False)
    parts = _parts(x, "concat")
    if len({part.ndim for part in parts}) > 1:  # Paddle skips the likes of `to_tensor([])`.
        parts = [part for part in parts if part.type.shape != (0,)]
    if not parts[0].ndim:
        raise ValueError("0-d tensors have no axis to concatenate along; use stack()")
    return apply(layout.Concat.of(as_axis(axis, parts[0].ndim)), *parts)


cat = concatenate = concat


def stack(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    if hasattr(x, "joined"):
        return x.joined(axis, stack=True)
    parts = _parts(x, "stack")
    axis = as_axis(axis, parts[0].ndim + 1)
    lifted = [reshaped(part, (sizes := part.shape)[:axis] + [1] + sizes[axis:]) for part in parts]
    return apply(layout.Concat.of(axis), *lifted)


def hstack(x: Sequence[Tensor]) -> Tensor:
    parts = [atleast_1d(part) for part in _parts(x, "hstack")]
    return concat(parts, int(parts[0].ndim > 1))


def vstack(x: Sequence[Tensor]) -> Tensor:
    return concat([atleast_2d(part) for part in x])


row_stack = vstack


def dstack(x: Sequence[Tensor]) -> Tensor:
    return concat([atleast_3d(part) for part in x], 2)


def column_stack(x: Sequence[Tensor]) -> Tensor:
    return concat([part if part.ndim > 1 else unsqueeze(flatten(part), 1) for part in x], 1)


def narrow(input: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    axis, first = existing_axis(dim, input), as_size(start)
    size, count = input.shape[axis], as_count(length, "length")
    first = select(first < 0, first + size, first)
    require((first >= 0) & (first + count <= size), IndexError(f"narrow reaches outside {input.type}"))
    return _piece(input, axis, first, count)


def _piece(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    (known_start, known_length), bounds = split_sizes([start, length])
    return view(layout.Slice.of(axis, known_start, known_length), x, *bounds)


def split(x: Tensor, num_or_sections: Sizes, axis: int = 0) -> list[Tensor]:
    """Into so many equal parts, or into parts of these sizes, of which one may be -1."""
    axis = existing_axis(axis, x)
    size = x.shape[axis]

    def need(holds: Any) -> None:
        if holds is not True:
            problem = f"cannot split axis {axis} of {x.type}" + shown(" into {}", num_or_sections)
            require(holds, ValueError(problem))

    if isinstance(num_or_sections, list | tuple):
        lengths = as_sizes(num_or_sections)
        given = [length for length in lengths if not is_known(length, -1)]
        need(len(lengths) - len(given) <= 1)
        rest = size - sum(given)
        need(rest == 0 if len(given) == len(lengths) else rest >= 0)
        lengths = [rest if is_known(length, -1) else as_count(length, "a section") for length in lengths]
    else:
        count = num_or_sections.__index__()
        need(count > 0 and size % count == 0)
        lengths = [size // count] * count
    pieces, start = [], 0
    for length in lengths:
        pieces.append(_piece(x, axis, start, length))
        start = plus(start, length)
    return pieces


def chunk(x: Tensor, chunks: int, axis: int = 0) -> list[Tensor]:
    return split(x, chunks, axis)


def tensor_split(x: Tensor, num_or_indices: Sizes, axis: int = 0) -> list[Tensor]:
    """Into so many parts of nearly one size, or at these positions."""
    axis = existing_axis(axis, x)
    if isinstance(num_or_indices, list | tuple):
        cuts = [None, *num_or_indices, None]
        return [x[(builtins.slice(None),) * axis + (builtins.slice(*ends),)] for ends in zip(cuts, cuts[1:])]
    size, count = x.shape[axis], num_or_indices
    require(count > 0, ValueError(f"cannot split a tensor into {count} parts"))
    return split(x, [size // count + (part < size % count) for part in range(count)], axis)


def hsplit(x: Tensor, num_or_indices: Sizes) -> list[Tensor]:
    return tensor_split(x, num_or_indices, int(x.ndim > 1))


def vsplit(x: Tensor, num_or_indices: Sizes) -> list[Tensor]:
    return tensor_split(x, num_or_indices, 0)


def dsplit(x: Tensor, num_or_indices: Sizes) -> list[Tensor]:
    return tensor_split(x, num_or_indices, 2)


def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    axis = existing_axis(axis, input)
    before = (builtins.slice(None),) * axis
    return [input[(*before, position)] for position in range(input.shape[axis])]


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    axis = existing_axis(axis, x)
    if num is not None:
        require(x.shape[axis] == num, ValueError(f"axis {axis} of {x.type} does not have {num} entries"))
        x = reshaped(x, replaced(x.shape, axis, num))
    return unbind(x, axis)


def _window(x: Tensor, axes: Sizes, *bounds: Sizes) -> tuple[Any, ...]:
    key = [builtins.slice(None)] * x.ndim
    lists = [as_sizes(each) for each in (axes, *bounds)]
    if len(set(lengths := list(map(len, lists)))) > 1:
        raise ValueError(f"each axis needs one of each bound, but the lists have lengths {lengths}")
    for axis, *ends in zip(*lists):
        key[existing_axis(axis, x)] = builtins.slice(*ends)
    return tuple(key)


def slice(input: Tensor, axes: Sizes, starts: Sizes, ends: Sizes) -> Tensor:
    return input[_window(input, axes, starts, ends)]


def crop(x: Tensor, shape: Sizes | None = None, offsets: Sizes | None = None) -> Tensor:
    """A size of -1 reaches to the end."""
    lengths = [-1] * x.ndim if shape is None else as_sizes(shape)
    starts = [0] * x.ndim if offsets is None else as_sizes(offsets)
    if not len(lengths) == len(starts) == x.ndim:
        raise ValueError(f"crop needs a size and an offset for each axis of {x.type}")
    for axis, (start, length) in enumerate(zip(starts, lengths)):
        x = narrow(x, axis, start, select(length == -1, x.shape[axis] - start, length))
    return x.clone()


def strided_slice(x: Tensor, axes: Sizes, starts: Sizes, ends: Sizes, strides: Sizes) -> Tensor:
    return x[_window(x, axes, starts, ends, strides)]


def slice_scatter(
    x: Tensor, value: Tensor, axes: Sizes, starts: Sizes, ends: Sizes, strides: Sizes
) -> Tensor:
    result = x.clone()
    result[_window(x, axes, starts, ends, strides)] = value
    return result


def roll(x: Tensor, shifts: Sizes, axis: Sizes | None = None) -> Tensor:
    if axis is None:
        return reshaped(roll(reshaped(x, [product(x.shape)]), shifts, 0), x.shape)
    steps, axes = as_sizes(shifts), as_sizes(axis)
    require(len(steps) == len(axes), ValueError("roll needs one shift for each axis"))
    for shift, each in zip(steps, axes):
        each = existing_axis(each, x)
        size = x.shape[each]
        tail = shift % larger(size, 1)
        x = concat([sliced(x, each, size - tail, tail), sliced(x, each, 0, size - tail)], each)
    return x
