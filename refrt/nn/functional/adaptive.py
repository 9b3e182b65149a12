"""Pooling to a given size, whatever the size of the input."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Size, Tensor, composite
from refrt.nn.functional.layouts import channels_first, in_format
from refrt.tensor.arithmetic import where
from refrt.tensor.sizes import (
    as_count,
    ceil_divide,
    is_known,
    positions,
    replaced,
    require_rank,
    reshaped,
)


def _bins(x: Tensor, axis: int, count: Size) -> tuple[Tensor, Tensor | None]:
    """Split `axis` into [count, widest bin]. Uneven bins overlap, and come with a mask of what is inside."""
    sizes = x.shape
    size = sizes[axis]
    if is_known(count, 1) or (type(size) is int and type(count) is int and size % count == 0):
        return reshaped(x, replaced(sizes, axis, count, ceil_divide(size, count))), None
    bins = positions(count, 0, 2)
    starts, ends = bins * size // count, ceil_divide((bins + 1) * size, count)
    places = starts + positions(ceil_divide(size, count) + 1)
    is_inside = places < ends
    trailing = [1] * (x.ndim - 1 - axis)
    return x[(slice(None),) * axis + (where(is_inside, places, starts),)], reshaped(
        is_inside, places.shape + trailing
    )


def _counts(x: Tensor, count: int, output_size: Any) -> list[tuple[int, Size]]:
    """The spatial axes, last first, each with its number of bins. None keeps an axis's size."""
    require_rank(x, count + 2, f"the input of {count}-D pooling")
    wanted = list(output_size) if isinstance(output_size, list | tuple) else [output_size] * count
    if len(wanted) != count or any(is_known(size, 0) for size in wanted):
        raise ValueError(f"output_size must be one positive int or {count}, not {output_size}")
    return [
        (axis, x.shape[axis] if n is None else as_count(n, "output_size")) for axis, n in enumerate(wanted, 2)
    ][::-1]


def _adaptive_mean(x: Tensor, count: int, output_size: Any) -> Tensor:
    counts = _counts(x, count, output_size)
    if all(is_known(bins, 1) for _, bins in counts):
        return x.mean([axis for axis, _ in counts], keepdim=True)
    for axis, bins in counts:
        x, is_inside = _bins(x, axis, bins)
        x = x.mean(axis + 1) if is_inside is None else where(is_inside, x, 0).sum(axis + 1) / is_inside.sum(1)
    return x


def _adaptive_max(x: Tensor, count: int, output_size: Any, return_mask: bool) -> Any:
    """By position, so that only the first of equal pixels gets the gradient."""
    counts = _counts(x, count, output_size)
    pixels = reshaped(positions(math.prod(x.shape[2:])), x.shape[2:]).expand_as(x)
    for axis, bins in counts:
        (x, _), (pixels, _) = _bins(x, axis, bins), _bins(pixels, axis, bins)
        best = x.argmax(axis + 1, keepdim=True)
        x, pixels = (each.take_along_axis(best, axis + 1).squeeze(axis + 1) for each in (x, pixels))
    return (x, pixels.astype("int32")) if return_mask else x


@composite
def adaptive_avg_pool1d(x: Tensor, output_size: Any) -> Tensor:
    return _adaptive_mean(x, 1, output_size)


@composite
def adaptive_avg_pool2d(x: Tensor, output_size: Any, data_format: str = "NCHW") -> Tensor:
    return in_format(_adaptive_mean(channels_first(x, data_format), 2, output_size), data_format)


@composite
def adaptive_avg_pool3d(x: Tensor, output_size: Any, data_format: str = "NCDHW") -> Tensor:
    return in_format(_adaptive_mean(channels_first(x, data_format), 3, output_size), data_format)


@composite
def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return _adaptive_max(x, 1, output_size, return_mask)


@composite
def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return _adaptive_max(x, 2, output_size, return_mask)


@composite
def adaptive_max_pool3d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return _adaptive_max(x, 3, output_size, return_mask)
