"""The rules for images. A convolution is a product, of its filters with a view of windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt.ir import INT64
from refrt.ops import windows
from refrt.runtime.capture.lowering import lower, widened
from refrt.runtime.capture.nests import NestBuilder
from refrt.runtime.capture.products import contract
from refrt.runtime.capture.recorder import Recorder
from refrt_kernels.views import Sizes, View

CHANNELS_LAST = (0, 2, 3, 1)
"""Convolutions give this layout. Vectors then run along the channels, however small the image is."""


def padded(to: Recorder, x: View, pads: Sequence[Sequence[int]], fill: Any, order: Sizes) -> View:
    (top, bottom), (left, right) = pads
    if not (top or bottom or left or right) and order == x.order:
        return x
    batch, channels, height, width = x.shape
    # Pixels that lie a large power of two apart would all compete for the same few cache lines.
    skew = 16 * (order == CHANNELS_LAST and channels % 128 == 0)
    shape = batch, channels + skew, top + height + bottom, left + width + right
    result = View.new(x.dtype, shape, order).sliced(1, 0, channels)
    middle = result.sliced(2, top, height)
    for part in (result.sliced(2, 0, top), result.sliced(2, top + height, bottom)):
        to.fill(part, fill)
    for part in (middle.sliced(3, 0, left), middle.sliced(3, left + width, right)):
        to.fill(part, fill)
    to.place(x, middle.sliced(3, left, width))
    return result


def patches(op: windows.Window, x: View, kernel: Sequence[Any]) -> View:
    """[batch, channel, down, across, row in the window, column in the window] of a padded image."""
    pixels, steps = x.shape[2:], x.strides[2:]
    places = [
        (n - (k - 1) * gap - 1) // by + 1 for n, k, gap, by in zip(pixels, kernel, op.dilations, op.strides)
    ]
    moves = [step * by for step, by in zip(steps * 2, (*op.strides, *op.dilations))]
    return x.strided((*x.shape[:2], *places, *kernel), (*x.strides[:2], *moves))


def _grouped(x: View, axis: int, groups: int) -> View:
    each, stride = x.shape[axis] // groups, x.strides[axis]
    return x.sliced(axis, 0, each).with_axes(axis, [groups], [each * stride])


def _image(to: Recorder, op: windows.Convolution, x: View, pads: Sequence[Sequence[int]]) -> View:
    x = to.cast(x, widened(x.dtype))
    is_depthwise = op.groups == x.shape[1] > 1
    return padded(to, x, pads, 0, CHANNELS_LAST if is_depthwise else x.order)


# In the products: n batch, g group, c input channel, o output channel, y and x place, i and j tap.


@lower.register(windows.Conv2D)
def _conv(op: windows.Conv2D, to: Recorder, shape: Sizes, x: View, w: View) -> View:
    out = View.new(widened(x.dtype), shape, CHANNELS_LAST)
    image = _grouped(patches(op, _image(to, op, x, op.pads), w.shape[2:]), 1, op.groups)
    filters = _grouped(to.cast(w, out.dtype), 0, op.groups)
    contract(to, "ngcyxij,gocij->ngoyx", image, filters, _grouped(out, 1, op.groups))
    return to.cast(out, x.dtype)


@lower.register(windows.Conv2DFilter)
def _conv_filter(op: windows.Conv2DFilter, to: Recorder, shape: Sizes, x: View, dy: View) -> View:
    expected = x.shape[0], *op.places(x.shape[2:], op.kernel)
    op.require((dy.shape[0], *dy.shape[2:]) == expected, "got a gradient that does not fit the image")
    out = View.new(widened(x.dtype), shape, (2, 3, 1, 0))
    image = _grouped(patches(op, _image(to, op, x, op.pads), op.kernel), 1, op.groups)
    gradient = _grouped(to.cast(dy, out.dtype), 1, op.groups)
    filters = _grouped(out, 0, op.groups).transposed([0, 3, 4, 2, 1])  # In the order in which they lie.
    contract(to, "ngcyxij,ngoyx->gijco", image, gradient, filters)
    return to.cast(out, x.dtype)


@lower.register(windows.Conv2DTranspose)
def _conv_transpose(
    op: windows.Conv2DTranspose, to: Recorder, shape: Sizes, dy: View, w: View, *_: View
) -> View:
    """With a stride, neighbouring pixels meet different taps. Those that meet the same make one product."""
    out = View.new(widened(dy.dtype), shape, CHANNELS_LAST)
    geometry = list(zip(shape[2:], dy.shape[2:], w.shape[2:], op.strides, op.dilations, op.pads))
    pads = [
        (max(0, -((pad - (taps - 1) * gap) // stride)), max(0, (size - 1 + pad) // stride - places + 1))
        for size, places, taps, stride, gap, (pad, _) in geometry
    ]
    whole, all_filters = _image(to, op, dy, pads), to.cast(w, out.dtype)
    for phases in np.ndindex(*op.strides):
        image, filters, pixels = whole, all_filters, out
        for axis, phase, (size, _places, taps, stride, gap, (pad, _pad)) in zip((2, 3), phases, geometry):
            met = [k for k in range(taps) if (phase + pad - k * gap) % stride == 0]
            first, skip = met[0] if met else 0, stride // math.gcd(stride, gap)
            count = len(range(phase, size, stride))
            pixels = pixels.sliced(axis, phase, count, stride)
            filters = filters.sliced(axis, first, len(met), skip)
            image = image.sliced(axis, pads[axis - 2][0] + (phase + pad - first * gap) // stride, count)
            image = image.with_axes(axis + 2, [len(met)], [-image.strides[axis] * (skip * gap // stride)])
        grouped = (_grouped(view, axis, op.groups) for view, axis in ((image, 1), (filters, 0), (pixels, 1)))
        contract(to, "ngoyxij,gocij->ngcyx", *grouped)
    return to.cast(out, dy.dtype)


@lower.register(windows.Pool)
def _max_pool(op: windows.Pool, to: Recorder, shape: Sizes, x: View) -> View:
    image = patches(op, padded(to, x, op.pads, -np.inf, x.order), op.kernel)
    nest = NestBuilder(to, image.shape, (4, 5))
    pixel = nest.load(image)
    step = nest.fold("maximum", pixel)
    order = (*x.order, 4, 5)
    if isinstance(op, windows.MaxPoolIndex):  # The least number among the winners. Padding has the greatest.
        beyond, (height, width) = np.iinfo(INT64).max, x.shape[2:]
        numbers = np.pad(np.arange(height * width).reshape(height, width), op.pads, constant_values=beyond)
        number = nest.load(patches(op, to.constant(numbers[None, None]), op.kernel))
        wins = nest.compute("(a == b) | (a != a)", np.dtype(bool), pixel, step)
        step = nest.fold("minimum", nest.compute("b if a else c", INT64, wins, number, nest.number(beyond)))
    result = nest.store(step, View.new(step.dtype, (*shape, 1, 1), order))
    nest.launch(like=result)
    return result.strided(shape, result.strides[:4])
