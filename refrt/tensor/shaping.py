"""Changing a tensor's shape and the order of its axes. As in Paddle, most results are views."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from refrt.core import Size, Tensor, apply, view
from refrt.core.control import require
from refrt.core.operators import is_natural
from refrt.ir import Shape
from refrt.ops import layout, split_sizes
from refrt.ops.indexing import Take
from refrt.tensor.sizes import (
    Axes,
    Sizes,
    as_axes,
    as_axis,
    as_count,
    as_sizes,
    broadcast_sizes,
    expanded,
    is_known,
    larger,
    positions,
    product,
    replaced,
    require_matrices,
    reshaped,
    same_size,
    select,
    shown,
    sliced,
    times,
)


def _viewed_as(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    shape, unknown = split_sizes(sizes)
    return view(layout.Reshape.of(shape), x, *unknown)


def _spread(first: Any, more: tuple[Any, ...]) -> list[Any]:
    """Paddle takes both `x.reshape([2, 3])` and `x.reshape(2, 3)`."""
    return as_sizes((first, *more) if more else first)


def reshape(x: Tensor, shape: Sizes, *more: Size) -> Tensor:
    """One size may be -1, for whatever is left. A 0 keeps the size that `x` has on that axis."""
    sizes = _spread(shape, more)
    if (known := _known_shape(x.type.shape, *sizes) if set(map(type, sizes)) <= {int} else None) is not None:
        return view(known, x)
    return _viewed_as(x, _completed(x.shape, sizes))


@functools.lru_cache(maxsize=1024)
def _known_shape(old: Shape, *sizes: int) -> layout.Reshape | None:
    """Where all sizes are known the answer is always the same, and eager loops ask again and again."""
    return None if None in old else layout.Reshape(tuple(_completed(list(old), list(sizes))))


def _completed(old: list[Any], sizes: list[Any]) -> list[Any]:
    free = [axis for axis, size in enumerate(sizes) if is_known(size, -1)]
    if len(free) > 1 or any(type(size) is int and size < -1 for size in sizes):
        raise ValueError("a shape may have one -1, and no other negative size" + shown(", got {}", sizes))
    kept = [_unless_zero(size, old[axis]) if axis < len(old) else size for axis, size in enumerate(sizes)]
    # Zeros that cannot mean "keep" mean "empty".
    if not free and is_known(product(old), 0) and not is_known(product(kept), 0):
        kept = sizes
    if free:
        problem = "reshape has no size for the -1" + shown(" that turns {} into {}", old, sizes)
        kept[free[0]] = _leftover(old, replaced(kept, free[0]), problem)
    elif not all(map(is_natural, kept)):  # The -1 may arrive when the program runs.
        rest = product(old) // larger(abs(product(kept)), 1)
        kept = [size if is_natural(size) else select(size == -1, rest, size) for size in kept]
    return kept


def _unless_zero(size: Any, old: Size) -> Any:
    if type(size) is int:
        return size or old
    return size if is_natural(size) else select(size == 0, old, size)


def _leftover(old: list[Any], given: list[Any], problem: str) -> Size:
    """Sizes on both sides cancel, so that `x.reshape([x.shape[0], -1])` keeps a known width."""
    remaining, divisors = list(old), []
    for size in given:
        match = next((axis for axis, other in enumerate(remaining) if same_size(size, other)), None)
        if match is None:
            divisors.append(size)
        else:
            del remaining[match]
    total, divisor = product(remaining), product(divisors)
    if type(divisor) is int and (divisor == 0 or (type(total) is int and total % divisor)):
        raise ValueError(problem)
    return total if is_known(divisor, 1) else total // divisor


def view_as(x: Tensor, other: Tensor) -> Tensor:
    return _viewed_as(x, other.shape)


def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    sizes, start, stop = x.shape, as_axis(start_axis, x.ndim), as_axis(stop_axis, x.ndim)
    if start > stop:
        raise ValueError(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return _viewed_as(x, [*sizes[:start], product(sizes[start : stop + 1]), *sizes[stop + 1 :]])


def ravel(input: Tensor) -> Tensor:
    return flatten(input)


def unflatten(x: Tensor, axis: int, shape: Sizes) -> Tensor:
    axis, sizes = as_axis(axis, x.ndim), x.shape
    return reshape(x, replaced(sizes, axis, *as_sizes(shape)))


def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """Drop axes of size 1. A named axis of another size stays."""
    sizes = x.shape
    axes = range(x.ndim) if axis is None or axis in ([], ()) else as_axes(axis, x.ndim)
    dropped = [axis for axis in axes if sizes[axis] == 1]  # The rank depends on it, so it must be known.
    return _viewed_as(x, [size for axis, size in enumerate(sizes) if axis not in dropped])


def unsqueeze(x: Tensor, axis: Sizes) -> Tensor:
    """Insert axes of size 1, one after the other."""
    sizes = x.shape
    for position in [axis] if type(axis) is int else as_sizes(axis):
        sizes.insert(as_axis(position, len(sizes) + 1), 1)
    return _viewed_as(x, sizes)


def transpose(x: Tensor, perm: Sizes, other_axis: int | None = None) -> Tensor:
    """Reorder the axes by `perm`, or swap two: `x.transpose(0, 1)`."""
    if other_axis is None:
        return view(layout.Transpose.of(as_axes(perm, x.ndim)), x)
    order, a, b = list(range(x.ndim or 1)), as_axis(perm, x.ndim), as_axis(other_axis, x.ndim)
    order[a], order[b] = b, a
    return transpose(x, order)


swapaxes = swapdims = transpose


def permute(input: Tensor, dims: Sizes, *more: int) -> Tensor:
    return transpose(input, _spread(dims, more))


def matrix_transpose(x: Tensor) -> Tensor:
    require_matrices(x)
    return transpose(x, -2, -1)


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ValueError(f"t() takes at most 2 axes, not {input.type}; use transpose()")
    return transpose(input, range(input.ndim)[::-1])


def moveaxis(x: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"source {source} and destination {destination} must name equally many axes")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return transpose(x, order)


def expand(x: Tensor, shape: Sizes, *more: Size) -> Tensor:
    """Broadcast to `shape`, in which -1 keeps a size."""
    sizes, old = _spread(shape, more), x.shape
    for axis in range(-min(len(sizes), len(old)), 0):
        if not is_natural(sizes[axis]):
            sizes[axis] = select(sizes[axis] == -1, old[axis], sizes[axis])
    return expanded(x, [as_count(size, "a new axis's size") for size in sizes])


broadcast_to = expand


def expand_as(x: Tensor, y: Tensor) -> Tensor:
    return expanded(x, y.shape)


def broadcast_shape(x_shape: Sizes, y_shape: Sizes) -> list[Any]:
    return broadcast_sizes(as_sizes(x_shape), as_sizes(y_shape))


def broadcast_tensors(input: Sequence[Tensor]) -> list[Tensor]:
    sizes = broadcast_sizes(*(x.shape for x in input))
    return [expanded(x, sizes) for x in input]


def tile(x: Tensor, repeat_times: Sizes, *more: Size) -> Tensor:
    repeats = [as_count(count, "a repeat count") for count in _spread(repeat_times, more)]
    repeats, sizes = [1] * (x.ndim - len(repeats)) + repeats, [1] * (len(repeats) - x.ndim) + x.shape
    # Put a new axis before each one that repeats, stretch it, and merge the two.
    apart: list[Any] = []
    stretched: list[Any] = []
    for count, size in zip(repeats, sizes):
        apart += [size] if is_known(count, 1) else [1, size]
        stretched += [size] if is_known(count, 1) else [count, size]
    return reshaped(expanded(reshaped(x, apart), stretched), list(map(times, repeats, sizes)))


def flip(x: Tensor, axis: Sizes) -> Tensor:
    axes = as_axes(axis, x.ndim)
    for each in axes:
        size = x.shape[each]
        x = sliced(x, each, size - 1, size, step=-1)
    return x if axes else x.clone()


reverse = flip


def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """Windows along `axis`. Their elements get a new last axis. Unlike in Paddle, it is a copy."""
    axis = as_axis(axis, x.ndim)
    error = ValueError(f"axis {axis} of {x.type} has no windows of size {size}, {step} apart")
    require(step > 0 and size >= 0 and size <= x.shape[axis], error)
    starts = positions((x.shape[axis] - size) // step + 1, 0, 2) * step
    return moveaxis(apply(Take.of(axis), x, starts + positions(size)), axis + 1, -1)


def rot90(x: Tensor, k: int = 1, axes: Sizes = (0, 1)) -> Tensor:
    require(len(both := as_axes(axes, x.ndim)) == 2, ValueError(f"rot90 needs two axes, got {axes}"))
    flipped = flip(x, [[], both[1:], both, both[:1]][k % 4])
    return transpose(flipped, *both) if k % 2 else flipped


def _at_least(rank: int, inputs: tuple[Any, ...]) -> Any:
    def lifted(x: Tensor) -> Tensor:
        sizes = x.shape
        return _viewed_as(x, [1] * (min(rank, 2) - len(sizes)) + sizes + [1] * (rank == 3 > len(sizes)))

    return lifted(inputs[0]) if len(inputs) == 1 else list(map(lifted, inputs))


def atleast_1d(*inputs: Tensor) -> Any:
    return _at_least(1, inputs)


def atleast_2d(*inputs: Tensor) -> Any:
    return _at_least(2, inputs)


def atleast_3d(*inputs: Tensor) -> Any:
    return _at_least(3, inputs)
