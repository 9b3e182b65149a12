"""Convolutions and pooling as Paddle's ops."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from refrt.formats.writer.emitter import Emitter, writes
from refrt.formats.writer.primitives import sizes_of
from refrt.ir import Type
from refrt.ops import windows
from refrt.ops.layout import Concat, SetSlice, Transpose, take_slice
from refrt.ops.pointwise import FLOOR_DIVIDE, MAXIMUM, REMAINDER
from refrt.ops.reductions import ArgMax, Max
from refrt.ops.term import Term


def _geometry(op: Any) -> dict[str, Any]:
    (top, bottom), (left, right) = op.pads
    pads = [top, left] if (top, left) == (bottom, right) else [top, bottom, left, right]
    return {"strides": op.strides, "paddings": pads, "padding_algorithm": "EXPLICIT", "data_format": "NCHW"}


@writes(windows.Conv2D)
def conv2d(out: Emitter, op: Any, y: Type, x: Term, w: Term) -> Term:
    name = "depthwise_conv2d" if op.groups > 1 and w.type.shape[1] == 1 else "conv2d"
    return out.op(name, y, x, w, dilations=op.dilations, groups=op.groups, **_geometry(op))


@writes(windows.Conv2DTranspose)
def conv2d_transpose(out: Emitter, op: Any, y: Type, x: Term, w: Term, *unknown: Term) -> Term:
    size, extra = sizes_of(op.size, unknown), []
    if not unknown and None not in w.type.shape[2:]:  # paddle2onnx ignores a size, but not a padding.
        axes: Any = zip(op.size, op.pads, w.type.shape[2:], op.dilations, op.strides)
        size, extra = [], [(n + sum(pads) - (k - 1) * gap - 1) % stride for n, pads, k, gap, stride in axes]
    settings = {"dilations": op.dilations, "groups": op.groups, "output_padding": extra, **_geometry(op)}
    return out.op("conv2d_transpose", y, x, w, out.integers(size), **settings)


@writes(windows.Conv2DFilter)
def conv2d_filter(out: Emitter, op: Any, y: Type, x: Term, dy: Term) -> Term:
    """The image convolved with the gradient. Batch and channels swap, and so do stride and dilation."""
    batch, channels, height, width = x.sizes
    depth = FLOOR_DIVIDE(channels, op.groups) if isinstance(channels, Term) else channels // op.groups
    image = Transpose((2, 1, 0, 3, 4))(x.reshape([batch, op.groups, depth, height, width]))
    image, swap = image.reshape([depth, batch * op.groups, height, width]), Transpose((1, 0, 2, 3))
    swapped = windows.Conv2D(op.dilations, op.pads, op.strides, op.groups)
    result = swap(conv2d(out, swapped, y.with_shape((y.shape[1], y.shape[0], None, None)), image, swap(dy)))
    return take_slice(take_slice(result, 2, 0, op.kernel[0]), 3, 0, op.kernel[1])


def pool2d(out: Emitter, y: Type, x: Term, kind: str, kernel: Any, **settings: Any) -> Term:
    defaults = {"ceil_mode": False, "exclusive": True, "global_pooling": False, "adaptive": False}
    defaults |= _geometry(windows.MaxPool((1, 1), ((0, 0), (0, 0)), (1, 1), kernel))
    return out.op("pool2d", y, x, out.integers(kernel), pooling_type=kind, **(defaults | settings))


@writes(windows.MaxPool)
def max_pool(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    if op.dilations == (1, 1):
        return pool2d(out, y, x, "max", op.kernel, **_geometry(op))
    return Max((4,))(_patches(op, x))


@writes(windows.MaxPoolIndex)
def max_pool_index(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    """Paddle's op for this cannot pad one side alone. Lifting -inf keeps the padding from being chosen."""
    tap = ArgMax(4)(_patches(op, MAXIMUM(x, float(np.finfo(x.type.dtype).min))))
    down, across = tap.sizes[2:]
    (top, _), (left, _) = op.pads
    row = (
        tap.arange(down).reshape([down, 1]) * op.strides[0]
        + FLOOR_DIVIDE(tap, op.kernel[1]) * op.dilations[0]
    )
    column = tap.arange(across) * op.strides[1] + REMAINDER(tap, op.kernel[1]) * op.dilations[1]
    return (row - top) * x.size(3) + (column - left)


def _patches(op: Any, x: Term) -> Term:
    """[batch, channel, down, across, position in the window]"""
    places = []
    for axis, (before, after), taps, stride, gap in zip((2, 3), op.pads, op.kernel, op.strides, op.dilations):
        sizes = x.sizes
        sizes[axis] += before + after
        x = SetSlice(axis, before)(x.constant(-np.inf, x.type.dtype).expand(sizes), x)
        room = sizes[axis] - (taps - 1) * gap - 1
        places.append((FLOOR_DIVIDE(room, stride) if isinstance(room, Term) else room // stride) + 1)
    parts = []
    for tap in itertools.product(*map(range, op.kernel)):
        part = x
        for axis, k, gap, count, stride in zip((2, 3), tap, op.dilations, places, op.strides):
            part = take_slice(part, axis, k * gap, count, stride)
        parts.append(part.reshape([*part.sizes, 1]))
    return Concat(4)(*parts)
