"""Padding and resizing images."""

from __future__ import annotations

from typing import Any

from refrt.core import Size, Tensor, apply, composite
from refrt.core.control import require
from refrt.core.operators import cast
from refrt.ir import FLOAT32, FLOAT64, INT64
from refrt.nn.functional.adaptive import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from refrt.nn.functional.layouts import channel_axis, channels_first, in_format, padded
from refrt.ops.indexing import Take
from refrt.tensor.sizes import (
    Sizes,
    along,
    as_number,
    as_size,
    as_sizes,
    is_known,
    larger,
    one_of,
    positions,
    require_rank,
    sliced,
)


def _spatial_axes(x: Tensor, data_format: str | None) -> range:
    first = 2 if data_format is None or channel_axis(x, data_format) == 1 else 1
    return range(first, first + x.ndim - 2)


@composite
def pad(
    x: Tensor, pad: Sizes, mode: str = "constant", value: float = 0.0, data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Tensor:  # fmt: skip
    """Pairs for the spatial axes, last first. A constant pad with a pair for every axis starts at axis 0."""
    one_of(mode, ("constant", "reflect", "replicate", "circular"), "mode")
    sides, spatial = as_sizes(pad), _spatial_axes(x, data_format) if x.ndim > 2 else range(0)
    if len(sides) % 2 or len(sides) > 2 * x.ndim:
        raise ValueError(f"pad needs two numbers for each padded axis of {x.type}, got {len(sides)}")
    axes = spatial[::-1] if len(sides) == 2 * len(spatial) else range(x.ndim)[::-1]
    if mode == "constant" and pad_from_left_axis and len(sides) == 2 * x.ndim:
        axes = range(x.ndim)
    y = x
    for axis, before, after in zip(axes, sides[::2], sides[1::2]):
        if not (is_known(before, 0) and is_known(after, 0)):
            y = _pad_axis(y, axis, before, after, mode, value)
    return x.clone() if y is x else y


def zeropad2d(x: Tensor, padding: Sizes, data_format: str = "NCHW") -> Tensor:
    require_rank(x, 4, "the input of zeropad2d")
    return pad(x, padding, data_format=data_format)


def _pad_axis(x: Tensor, axis: int, before: Any, after: Any, mode: str, value: float) -> Tensor:
    size = x.shape[axis]
    if mode == "constant":  # A negative pad crops.
        front, back = larger(-before, 0), larger(-after, 0)
        x = x if is_known(front + back, 0) else sliced(x, axis, front, size - front - back)
        return padded(x, axis, larger(before, 0), larger(after, 0), value)
    places, last = positions(size + before + after) - before, size - 1
    if mode == "reflect":
        require(larger(before, after) < size, ValueError("a reflecting pad must be smaller than the axis"))
        places = last - abs(last - abs(places))
    else:
        places = places % size if mode == "circular" else places.clip(0, last)
    return apply(Take(axis), x, places)


_MODES = ("nearest", "linear", "bilinear", "trilinear", "bicubic", "area")


@composite
def interpolate(
    x: Tensor, size: Sizes | None = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool = False, align_mode: int = 0, data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:  # fmt: skip
    """Resize one axis at a time: each output pixel is a weighted sum of a few input pixels."""
    require_rank(x, (3, 4, 5), "the input of interpolate")
    mode, axes = one_of(mode.lower(), _MODES, "mode"), _spatial_axes(x, data_format)
    if size is None and scale_factor is None:
        raise ValueError("interpolate() needs a size or a scale_factor")
    if align_corners and mode in ("nearest", "area"):
        raise ValueError(f"align_corners has no meaning for mode {mode!r}")
    one_of(align_mode, (0, 1), "align_mode")
    given = scale_factor if size is None else as_sizes(size)
    given = list(given) if isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0 else [given]
    if len(given) not in (1, len(axes)):
        raise ValueError(
            f"{x.type} has {len(axes)} spatial axes, but {len(given)} sizes or scales were given"
        )
    given, old = (
        [as_number(each) for each in given] * (len(axes) // len(given)),
        [x.shape[axis] for axis in axes],
    )
    new = given if size is not None else [_whole(length * scale) for length, scale in zip(old, given)]
    for length in new:
        require(length > 0, ValueError("interpolate() needs an output size above 0"))
    if mode == "area":
        layout = data_format or "NC"
        pool: Any = (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[x.ndim - 3]
        return in_format(pool(channels_first(x, layout), new), layout)
    for axis, before, after, scale in list(zip(axes, old, new, given))[::-1]:
        if align_corners:
            step = (before - 1) / larger(after - 1, 1)
        else:
            step = 1 / scale if size is None and not recompute_scale_factor else before / after
        is_centred = mode != "nearest" and not align_corners and (align_mode == 0 or mode == "bicubic")
        pixels = cast(positions(after), FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
        x = _resampled(x, axis, (pixels + 0.5) * step - 0.5 if is_centred else pixels * step, mode)
    return x


upsample = interpolate


def _whole(number: Any) -> Size:
    return as_size(cast(number, INT64)) if isinstance(number, Tensor) else int(number)


def _resampled(x: Tensor, axis: int, places: Tensor, mode: str) -> Tensor:
    places = places if mode == "bicubic" else places.clip(min=0)
    left = places.floor()

    def neighbour(shift: int) -> Tensor:
        return apply(Take(axis), x, (cast(left, INT64) + shift).clip(0, x.shape[axis] - 1))

    if mode == "nearest":
        return neighbour(0)
    t = along(places - left, axis, x.ndim).astype(x.dtype)
    if mode != "bicubic":
        return neighbour(0) * (1 - t) + neighbour(1) * t
    a = -0.75  # The sharpness of Keys' cubic kernel.
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (t + 1, 2 - t)]
    return neighbour(-1) * far[0] + neighbour(0) * near[0] + neighbour(1) * near[1] + neighbour(2) * far[1]
