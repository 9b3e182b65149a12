"""Where the channels and the spatial axes of a batch of images are."""

from __future__ import annotations

from typing import Any

from refrt.core import Tensor
from refrt.tensor.sizes import as_sizes, one_of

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
    values = [value.__index__() for value in as_sizes(setting)]
    if len(values) not in (1, count) or min(values) < least:
        raise ValueError(f"{what} must be one int or {count}, each at least {least}, not {setting!r}")
    return tuple(values * (count // len(values)))
