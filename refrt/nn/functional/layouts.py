"""Where the channels and the spatial axes of a batch of images are."""

from __future__ import annotations

from typing import Any

from refrt.core import Tensor, apply
from refrt.ops import split_sizes
from refrt.ops.layout import SetSlice
from refrt.tensor.sizes import filled, is_known, larger, one_of, plus, replaced

FORMATS = ("NC", "NCL", "NCW", "NCHW", "NCDHW", "NLC", "NWC", "NHWC", "NDHWC")


def channel_axis(x: Tensor, data_format: str) -> int:
    if x.ndim < 2:
        raise ValueError(f"the input needs a batch axis and a channel axis, but is {x.type}")
    return 1 if one_of(data_format, FORMATS, "data_format")[1] == "C" else x.ndim - 1


def channels_first(x: Tensor, data_format: str) -> Tensor:
    return x if channel_axis(x, data_format) == 1 else x.moveaxis(-1, 1)


def in_format(x: Tensor, data_format: str) -> Tensor:
    """Undo `channels_first`."""
    return x if data_format[1] == "C" else x.moveaxis(1, -1)


def per_axis(setting: Any, count: int, what: str, least: int = 1) -> tuple[int, ...]:
    """One number for each spatial axis, from one for all or from a list."""
    if type(setting) is int and setting >= least:
        return (setting,) * count
    listed = setting if isinstance(setting, list | tuple) or getattr(setting, "ndim", 0) > 0 else [setting]
    values = [value.__index__() if hasattr(value, "__index__") else -1 for value in listed]
    if len(values) not in (1, count) or min(values) < least:
        raise ValueError(f"{what} must be one int or {count}, each at least {least}, not {setting!r}")
    return tuple(values * (count // len(values)))


def paddings(
    padding: Any, sizes: list[Any], spans: Any, strides: Any, data_format: str
) -> list[tuple[Any, Any]]:
    """The (before, after) of each spatial axis, from any of Paddle's spellings. `spans` is the window."""
    count = len(sizes)
    if isinstance(padding, str):
        if one_of(padding.upper(), ("SAME", "VALID"), "padding") == "VALID":
            return [(0, 0)] * count
        totals = [
            span - 1 if stride == 1 else larger(span - 1 - (size - 1) % stride, 0)
            for size, span, stride in zip(sizes, spans, strides)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, list | tuple) and padding and isinstance(padding[0], list | tuple):
        spatial = (
            padding if len(padding) == count else padding[2:] if data_format[1] == "C" else padding[1:-1]
        )
        if sum(map(sum, spatial)) != sum(map(sum, padding)):
            raise ValueError(f"the batch and channel axes cannot be padded, got {padding}")
        padding = [side for pair in spatial for side in pair]
    if isinstance(padding, list | tuple) and len(padding) == 2 * count:
        sides = per_axis(padding, 2 * count, "padding", least=0)
        return list(zip(sides[::2], sides[1::2]))
    return [(side, side) for side in per_axis(padding, count, "padding", least=0)]


def padded(x: Tensor, axis: int, before: Any, after: Any, value: Any = 0) -> Tensor:
    """Pad one axis with a constant."""
    if is_known(before, 0) and is_known(after, 0):
        return x
    sizes = x.shape
    canvas = filled(replaced(sizes, axis, plus(sizes[axis], plus(before, after))), value, x.dtype)
    (start,), unknown = split_sizes([before])
    return apply(SetSlice(axis, start), canvas, x, *unknown)


def with_known_pads(x: Tensor, pads: list[tuple[Any, Any]], value: Any = 0) -> tuple[Tensor, Any]:
    """A window op's padding is an attribute, so padding that depends on an unknown size is applied first."""
    known = []
    for axis, (before, after) in enumerate(pads, 2):
        is_fixed = type(before) is int and type(after) is int
        x = x if is_fixed else padded(x, axis, before, after, value)
        known.append((before, after) if is_fixed else (0, 0))
    return x, tuple(known)


def as_plane(settings: Any, neutral: Any) -> Any:
    """The primitives are 2-D, and a line is an image of height 1."""
    return (neutral,) * (2 - len(settings)) + tuple(settings)
