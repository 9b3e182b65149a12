"""Pooling. Only the maximum is a primitive; an average is a convolution with ones."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor, apply, composite
from refrt.nn.functional.layouts import (
    as_plane,
    channels_first,
    in_format,
    paddings,
    per_axis,
    with_known_pads,
)
from refrt.ops import windows
from refrt.ops.indexing import PutAlong
from refrt.tensor.sizes import (
    Sizes,
    as_count,
    as_index,
    as_sizes,
    filled,
    is_known,
    positions,
    product,
    require_rank,
    require_shape,
    reshaped,
)

Window = tuple[Any, Any, Any]
"""The kernel, strides and padding."""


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


def _plane_then_depth(
    x: Tensor, kernel_size: Any, stride: Any, padding: Any, layout: str
) -> tuple[Tensor, Window, Window]:
    """A volume is pooled in two 2-D steps. These are its channels-first form, and the window of each step."""
    require_rank(x, 5, "the input of 3-D pooling")
    x, kernel = channels_first(x, layout), per_axis(kernel_size, 3, "kernel_size")
    strides = kernel if stride is None else per_axis(stride, 3, "stride")
    pads = paddings(padding, x.shape[2:], kernel, strides, layout)
    return x, (kernel[1:], strides[1:], pads[1:]), ((kernel[0], 1), (strides[0], 1), [pads[0], (0, 0)])


def _as_columns(planes: Tensor, volume: Tensor) -> Tensor:
    """[batch, channel, depth, pixel]"""
    return reshaped(planes, [*volume.shape[:3], product(planes.shape[2:])])


def _as_volume(columns: Tensor, planes: Tensor, layout: str) -> Tensor:
    return in_format(reshaped(columns, columns.shape[:3] + planes.shape[2:]), layout)


@composite
def max_pool3d(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Any = 0, return_mask: bool = False,
    ceil_mode: bool = False, data_format: str = "NCDHW",
) -> Any:  # fmt: skip
    x, plane, depth = _plane_then_depth(x, kernel_size, stride, padding, data_format)
    found = max_pool2d(x.flatten(1, 2), *plane, return_mask, ceil_mode)
    planes = found[0] if return_mask else found
    pooled = max_pool2d(_as_columns(planes, x), *depth, return_mask, ceil_mode)
    if not return_mask:
        return _as_volume(pooled, planes, data_format)
    levels = pooled[1] // product(planes.shape[2:])
    mask = levels * product(x.shape[3:]) + _as_columns(found[1], x).take_along_axis(levels, 2)
    return _as_volume(pooled[0], planes, data_format), _as_volume(mask, planes, data_format)


@composite
def avg_pool3d(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Any = 0, ceil_mode: bool = False,
    exclusive: bool = True, divisor_override: float | None = None, data_format: str = "NCDHW",
) -> Tensor:  # fmt: skip
    x, plane, depth = _plane_then_depth(x, kernel_size, stride, padding, data_format)
    planes = avg_pool2d(x.flatten(1, 2), *plane, ceil_mode, exclusive, divisor_override)
    means = avg_pool2d(_as_columns(planes, x), *depth, ceil_mode, exclusive, divisor_override and 1)
    return _as_volume(means, planes, data_format)


def _unpooled(
    count: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    layout: str,
    size: Any,
) -> Tensor:
    require_rank(x, count + 2, f"the input of {count}-D unpooling")
    require_shape(indices.shape, x.shape, "the mask")
    x, indices = channels_first(x, layout), channels_first(as_index(indices), layout)
    if size is None:
        kernel = per_axis(kernel_size, count, "kernel_size")
        strides = kernel if stride is None else per_axis(stride, count, "stride")
        axes = zip(x.shape[2:], kernel, strides, per_axis(padding, count, "padding", least=0))
        size = [(n - 1) * step + taps - 2 * pad for n, taps, step, pad in axes]
    sizes = [as_count(n, "the unpooled size") for n in as_sizes(size)[-count:]]
    canvas = filled([*x.shape[:2], product(sizes)], 0, x.dtype)
    y = apply(PutAlong.of(2), canvas, indices.flatten(2), x.flatten(2))
    return in_format(reshaped(y, x.shape[:2] + sizes), layout)


def max_unpool1d(
    x: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    data_format: str = "NCL", output_size: Sizes | None = None,
) -> Tensor:  # fmt: skip
    return _unpooled(1, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_unpool2d(
    x: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    data_format: str = "NCHW", output_size: Sizes | None = None,
) -> Tensor:  # fmt: skip
    return _unpooled(2, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_unpool3d(
    x: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    data_format: str = "NCDHW", output_size: Sizes | None = None,
) -> Tensor:  # fmt: skip
    return _unpooled(3, x, indices, kernel_size, stride, padding, data_format, output_size)
