"""Convolutions."""

from __future__ import annotations

from typing import Any

from refrt.core import Tensor, apply, composite
from refrt.core.control import require
from refrt.nn.functional.layouts import (
    as_plane,
    channels_first,
    in_format,
    padded,
    paddings,
    per_axis,
    with_known_pads,
)
from refrt.ops import split_sizes, windows
from refrt.ops.indexing import Put
from refrt.tensor.sizes import (
    Sizes,
    along,
    as_sizes,
    filled,
    positions,
    require_rank,
    reshaped,
    sliced,
)


def _geometry(
    count: int, x: Tensor, weight: Tensor, stride: Sizes, padding: Any, dilation: Sizes, data_format: str
) -> tuple[Any, ...]:
    """The image with channels first, and per axis the stride, padding, dilation and extent of the filter."""
    require_rank(x, count + 2, f"the input of a {count}-D convolution")
    require_rank(weight, count + 2, f"the filter of a {count}-D convolution")
    x = channels_first(x, data_format)
    strides, gaps = per_axis(stride, count, "stride"), per_axis(dilation, count, "dilation")
    if isinstance(padding, str) and padding.upper() == "SAME":
        gaps = (1,) * count  # Paddle drops the dilation here, and trained weights depend on that.
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], gaps)]
    return x, strides, paddings(padding, x.shape[2:], spans, strides, data_format), gaps, spans


def _applied(
    op: Any, x: Tensor, weight: Tensor, bias: Tensor | None, data_format: str, *sizes: Tensor
) -> Tensor:
    if x.ndim == 3:
        y = apply(op, x.unsqueeze(2), weight.unsqueeze(2), *sizes).squeeze(2)
    else:
        y = apply(op, x, weight, *sizes)
    return in_format(y if bias is None else y + along(bias, 1, y.ndim), data_format)


def _convolution(
    count: int,
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    layout: str,
) -> Tensor:
    x, strides, pads, gaps, _ = _geometry(count, x, weight, stride, padding, dilation, layout)
    x, pads = with_known_pads(x, pads)
    op = windows.Conv2D.of(as_plane(strides, 1), as_plane(pads, (0, 0)), as_plane(gaps, 1), groups)
    return _applied(op, x, weight, bias, layout)


@composite
def conv1d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Any = 0,
    dilation: Sizes = 1, groups: int = 1, data_format: str = "NCL",
) -> Tensor:  # fmt: skip
    return _convolution(1, x, weight, bias, stride, padding, dilation, groups, data_format)


@composite
def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Any = 0,
    dilation: Sizes = 1, groups: int = 1, data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    return _convolution(2, x, weight, bias, stride, padding, dilation, groups, data_format)


@composite
def conv3d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Any = 0,
    dilation: Sizes = 1, groups: int = 1, data_format: str = "NCDHW",
) -> Tensor:  # fmt: skip
    """A 2-D convolution: each output depth is a sample, and the slices under the filter are channels."""
    x, strides, pads, gaps, spans = _geometry(3, x, weight, stride, padding, dilation, data_format)
    x, pads = with_known_pads(padded(x, 2, *pads[0]), [(0, 0), *pads[1:]])
    (batch, channels, length, height, width), taps = x.shape, weight.shape[2]
    depth = (length - spans[0]) // strides[0] + 1
    require(depth > 0, ValueError(f"the filter {weight.type} is too deep for {x.type}"))
    slices = x[:, :, positions(depth, 0, 2) * strides[0] + positions(taps) * gaps[0]]
    planes = reshaped(slices.transpose(1, 2), [batch * depth, channels * taps, height, width])
    y = conv2d(planes, weight.flatten(1, 2), bias, strides[1:], pads[1:], gaps[1:], groups)
    return in_format(reshaped(y, [batch, depth, *y.shape[1:]]).transpose(1, 2), data_format)


def _output_sizes(x: Tensor, strides: Any, pads: Any, spans: Any, extra: Any, output_size: Any) -> list[Any]:
    """Several output sizes shrink to the input's size. `extra` or `output_size` picks one."""
    count = len(strides)
    least = [
        (n - 1) * step + span - sum(pad) for n, step, span, pad in zip(x.shape[2:], strides, spans, pads)
    ]
    if output_size is None:
        sizes = [size + more for size, more in zip(least, per_axis(extra, count, "output_padding", least=0))]
    else:
        sizes = (as_sizes(output_size) * count)[:count]
    for size, low, step in zip(sizes, least, strides):
        require(
            (size >= low) & (size < low + step), ValueError("the output padding must be below the stride")
        )
    return sizes


def _transposed(
    count: int, x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, extra: Any, dilation: Any,
    groups: int, output_size: Any, layout: str,
) -> Tensor:  # fmt: skip
    x, strides, pads, gaps, spans = _geometry(count, x, weight, stride, padding, dilation, layout)
    pads = [(before.__index__(), after.__index__()) for before, after in pads]
    known, unknown = split_sizes(as_plane(_output_sizes(x, strides, pads, spans, extra, output_size), 1))
    op = windows.Conv2DTranspose(
        as_plane(strides, 1), as_plane(pads, (0, 0)), as_plane(gaps, 1), groups, known
    )
    return _applied(op, x, weight, bias, layout, *unknown)


@composite
def conv1d_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Any = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1, output_size: Sizes | None = None,
    data_format: str = "NCL",
) -> Tensor:  # fmt: skip
    return _transposed(
        1, x, weight, bias, stride, padding, output_padding, dilation, groups, output_size, data_format
    )


@composite
def conv2d_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Any = 0,
    output_padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1, output_size: Sizes | None = None,
    data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    return _transposed(
        2, x, weight, bias, stride, padding, output_padding, dilation, groups, output_size, data_format
    )


@composite
def conv3d_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Any = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1, output_size: Sizes | None = None,
    data_format: str = "NCDHW",
) -> Tensor:  # fmt: skip
    """A 2-D one gives a slice for each input depth and each tap, and these are added up where they land."""
    x, strides, pads, gaps, spans = _geometry(3, x, weight, stride, padding, dilation, data_format)
    depth, *plane = _output_sizes(x, strides, pads, spans, output_padding, output_size)
    (batch, _, length, *_), channels, taps = x.shape, weight.shape[1] * groups, weight.shape[2]
    planes = x.transpose(1, 2).flatten(0, 1)
    slices = conv2d_transpose(
        planes, weight.flatten(1, 2), None, strides[1:], pads[1:], 0, gaps[1:], groups, plane
    )
    slices = reshaped(slices, [batch, length, channels, taps, *plane]).transpose(1, 2)
    canvas = filled([batch, channels, depth + sum(pads[0]), *plane], 0, x.dtype)
    landings = positions(length, 0, 2) * strides[0] + positions(taps) * gaps[0]
    y = sliced(apply(Put.of(2, True), canvas, landings, slices), 2, pads[0][0], depth)
    return in_format(y if bias is None else y + along(bias, 1, 5), data_format)
