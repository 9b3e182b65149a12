"""Rearranging the pixels of images."""

from __future__ import annotations

from typing import Any

from refrt.core import Tensor, apply, composite
from refrt.core.control import require
from refrt.nn.functional.layouts import channels_first, in_format, padded, per_axis
from refrt.ops.indexing import Put, Take
from refrt.tensor.joining import concat
from refrt.tensor.sizes import (
    Sizes,
    as_sizes,
    filled,
    positions,
    require_rank,
    require_shape,
    reshaped,
    sliced,
)


def _regrouped(x: Tensor, data_format: str, plan: Any) -> Tensor:
    """`plan(n, c, h, w)` gives finer axes, their new order, and the sizes that they then merge into."""
    require_rank(x, 4, "the input")
    x = channels_first(x, data_format)
    finer, order, merged = plan(*x.shape)
    return in_format(reshaped(reshaped(x, finer).transpose(order), merged), data_format)


@composite
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW") -> Tensor:
    (r,) = per_axis(upscale_factor, 1, "upscale_factor")
    return _regrouped(
        x, data_format,
        lambda n, c, h, w: ([n, c // r**2, r, r, h, w], [0, 1, 4, 2, 5, 3], [n, c // r**2, h * r, w * r]),
    )  # fmt: skip


@composite
def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW") -> Tensor:
    (r,) = per_axis(downscale_factor, 1, "downscale_factor")
    return _regrouped(
        x, data_format,
        lambda n, c, h, w: ([n, c, h // r, r, w // r, r], [0, 1, 3, 5, 2, 4], [n, c * r**2, h // r, w // r]),
    )  # fmt: skip


@composite
def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW") -> Tensor:
    (g,) = per_axis(groups, 1, "groups")
    return _regrouped(
        x, data_format, lambda n, c, h, w: ([n, g, c // g, h, w], [0, 2, 1, 3, 4], [n, c, h, w])
    )


@composite
def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, *, data_format: str = "NCHW"
) -> Tensor:
    """Some channels come from the frame before, as many from the frame after, and the rest stay."""
    require_rank(x, 4, "the input of temporal_shift")
    x = channels_first(x, data_format)
    frames = padded(x.reshape([-1, seg_num, *x.shape[1:]]), 1, 1, 1)
    first, second = (int(x.shape[1] * shift_ratio * count) for count in (1, 2))
    parts = frames[:, :-2, :first], frames[:, 2:, first:second], frames[:, 1:-1, second:]
    return in_format(reshaped(concat(parts, 2), x.shape), data_format)


def _windows(sizes: Any, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> list[Any]:
    """Per axis: the padding on both sides, and the padded pixel that each [tap, window] reads."""
    count = 4 if isinstance(paddings, list | tuple) and len(paddings) == 4 else 2
    sides = per_axis(paddings, count, "paddings", least=0)
    settings = per_axis(kernel_sizes, 2, "kernel_sizes"), per_axis(strides, 2, "strides")
    found = []
    for size, taps, step, gap, before, after in zip(
        sizes, *settings, per_axis(dilations, 2, "dilations"), sides[:2], sides[-2:]
    ):
        room = size + before + after - (taps - 1) * gap - 1
        require(room >= 0, ValueError(f"a window of {kernel_sizes} is larger than the padded image"))
        found.append((before, after, positions(taps, 0, 2) * gap + positions(room // step + 1) * step))
    return found


@composite
def unfold(
    x: Tensor, kernel_sizes: Sizes, strides: Sizes = 1, paddings: Sizes = 0, dilations: Sizes = 1
) -> Tensor:
    """[batch, channel and tap, window]"""
    require_rank(x, 4, "the input of unfold")
    down, across = _windows(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    for axis, (before, after, pixels) in ((3, across), (2, down)):
        x = apply(Take.of(axis), padded(x, axis, before, after), pixels)
    return x.transpose(3, 4).flatten(4).flatten(1, 3)


@composite
def fold(
    x: Tensor, output_sizes: Sizes, kernel_sizes: Sizes, strides: Sizes = 1, paddings: Sizes = 0,
    dilations: Sizes = 1,
) -> Tensor:  # fmt: skip
    """Put the windows of `unfold` back. Where they overlap they add up."""
    require_rank(x, 3, "the input of fold")
    if len(sizes := (as_sizes(output_sizes) * 2)[:2]) != 2:
        raise ValueError(f"output_sizes must be one int or 2, not {output_sizes}")
    down, across = _windows(sizes, kernel_sizes, strides, paddings, dilations)
    (high, rows), (wide, columns) = down[2].shape, across[2].shape
    channels = x.shape[1] // (high * wide)
    require_shape(x.shape[1:], [channels * high * wide, rows * columns], "a sample of windows")
    x = reshaped(x, [x.shape[0], channels, high, wide, rows, columns]).transpose(3, 4)
    for axis, size, (before, after, pixels) in zip((2, 3), sizes, (down, across)):
        canvas = filled([*x.shape[:axis], before + size + after, *x.shape[axis + 2 :]], 0, x.dtype)
        x = sliced(apply(Put.of(axis, True), canvas, pixels, x), axis, before, size)
    return x
