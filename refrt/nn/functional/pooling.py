"""Pooling. Only the maximum is a primitive; an average is a convolution with ones."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Size, Tensor, apply, composite
from refrt.nn.functional.layouts import (
    as_plane,
    channels_first,
    in_format,
    paddings,
    per_axis,
    with_known_pads,
)
from refrt.ops import windows
from refrt.tensor.arithmetic import where
from refrt.tensor.sizes import (
    Sizes,
    as_count,
    ceil_divide,
    filled,
    is_known,
    positions,
    replaced,
    require_rank,
    reshaped,
)


def _geometry(
    count: int, x: Tensor, kernel_size: Sizes, stride: Any, padding: Any, ceil_mode: bool, data_format: str
) -> tuple[Any, ...]:
    """Images with channels first, the kernel, strides, padding, and padding with the overhang."""
    require_rank(x, count + 2, f"the input of {count}-D pooling")
    x, kernel = channels_first(x, data_format), per_axis(kernel_size, count, "kernel_size")
    strides = kernel if stride is None else per_axis(stride, count, "stride")
    pads = reach = paddings(padding, x.shape[2:], kernel, strides, data_format)
    if ceil_mode:  # One more window, if some pixels are left over.
        axes = zip(x.shape[2:], kernel, strides, pads)
        reach = [
            (a, b if step == 1 else b + (taps - size - a - b) % step) for size, taps, step, (a, b) in axes
        ]
    x = x.unsqueeze(2) if count == 1 else x
    return x, as_plane(kernel, 1), as_plane(strides, 1), as_plane(pads, (0, 0)), as_plane(reach, (0, 0))


def _restored(y: Tensor, count: int, data_format: str) -> Tensor:
    return in_format(y.squeeze(2) if count == 1 else y, data_format)


def _max_pool(
    count: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    return_mask: bool,
    ceil_mode: bool,
    layout: str,
) -> Any:
    x, kernel, strides, _, reach = _geometry(count, x, kernel_size, stride, padding, ceil_mode, layout)
    image, pads = with_known_pads(x, reach, -math.inf)
    y = _restored(apply(windows.MaxPool.of(strides, pads, (1, 1), kernel), image), count, layout)
    if not return_mask:
        return y
    mask = apply(windows.MaxPoolIndex(strides, pads, (1, 1), kernel), image)
    if image is not x:
        top, left = (wanted[0] - left_to_op[0] for wanted, left_to_op in zip(reach, pads))
        mask = (mask // image.shape[3] - top) * x.shape[3] + mask % image.shape[3] - left
    return y, _restored(mask.astype("int32"), count, layout)


@composite
def max_pool1d(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Any = 0, return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:  # fmt: skip
    return _max_pool(1, x, kernel_size, stride, padding, return_mask, ceil_mode, "NCL")


@composite
def max_pool2d(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Any = 0, return_mask: bool = False,
    ceil_mode: bool = False, data_format: str = "NCHW",
) -> Any:  # fmt: skip
    return _max_pool(2, x, kernel_size, stride, padding, return_mask, ceil_mode, data_format)


def _avg_pool(
    count: int, x: Tensor, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, exclusive: bool,
    divisor: float | None, layout: str,
) -> Tensor:  # fmt: skip
    x, kernel, strides, pads, reach = _geometry(count, x, kernel_size, stride, padding, ceil_mode, layout)
    image, known = with_known_pads(x, reach)
    batch, channels, *_ = x.shape
    if type(channels) is not int:
        image = reshaped(image, [batch * channels, 1, *image.shape[2:]])
    groups = image.shape[1]
    sums = apply(
        windows.Conv2D(strides, known, (1, 1), groups), image, filled([groups, 1, *kernel], 1, x.dtype)
    )
    sums = sums if type(channels) is int else reshaped(sums, [batch, channels, *sums.shape[2:]])
    covered: Any = 1
    for axis, taps, step, (before, after), far in zip((2, 3), kernel, strides, pads, reach):
        if is_known(far[1], 0) and is_known(before, 0):
            covered = covered * taps
            continue
        starts, size = positions(sums.shape[axis], axis, 4) * step - before, x.shape[axis]
        low, high = (0, size) if exclusive else (-before, size + after)
        covered = covered * ((starts + taps).minimum(high) - starts.maximum(low))
    means = sums / covered
    return _restored(means if divisor is None else means * (math.prod(kernel) / divisor), count, layout)


@composite
def avg_pool1d(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Any = 0, exclusive: bool = True,
    ceil_mode: bool = False,
) -> Tensor:  # fmt: skip
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, exclusive, None, "NCL")


@composite
def avg_pool2d(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Any = 0, ceil_mode: bool = False,
    exclusive: bool = True, divisor_override: float | None = None, data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    """With `exclusive`, padding is left out of the count."""
    return _avg_pool(2, x, kernel_size, stride, padding, ceil_mode, exclusive, divisor_override, data_format)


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
def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return _adaptive_max(x, 1, output_size, return_mask)


@composite
def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return _adaptive_max(x, 2, output_size, return_mask)
