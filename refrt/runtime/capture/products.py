"""The rules for matrices and images. A convolution is a product, of its filters with a view of windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt.ir import INT64
from refrt.ops import linalg, windows
from refrt.runtime.capture.lowering import lower, widened
from refrt.runtime.capture.nests import NestBuilder
from refrt.runtime.capture.recorder import Recorder
from refrt_kernels.description import Product, Routine
from refrt_kernels.views import Sizes, View, merge_axes

CHANNELS_LAST = (0, 2, 3, 1)
"""Convolutions give this layout. Vectors then run along the channels, however small the image is."""


def contract(to: Recorder, axes: str, a: View, b: View, out: View) -> None:
    """Like `np.einsum(axes, a, b, out=out)`."""
    names = axes.replace("->", ",").split(",")
    if out.size == 0:
        return
    if a.size == 0:
        to.fill(out, 0)
        return
    views = (a, b, out)
    sizes = {axis: size for its, view in zip(names, views) for axis, size in zip(its, view.shape)}
    strides = [dict(zip(its, view.strides)) for its, view in zip(names, views)]
    of_a, of_b, of_out = names
    rows = [
        k for k in of_out if k in of_a and not strides[1].get(k)
    ]  # A batch that `b` ignores is more rows.
    columns = [k for k in of_out if k not in of_a]
    batch = [k for k in of_out if k not in rows + columns]
    depth = [k for k in of_a if k not in of_out]
    merged = [
        merge_axes([sizes[k] for k in group], [[its.get(k, 0) for k in group] for its in strides])
        for group in (batch, rows, columns, depth)
    ]

    def regrouped(which: int, *groups: int) -> View:
        shape = [size for group in groups for size in merged[group][0]]
        return views[which].strided(shape, [stride for group in groups for stride in merged[group][1][which]])

    a, b, out = regrouped(0, 0, 1, 3), regrouped(1, 0, 3, 2), regrouped(2, 0, 1, 2)
    product = Product(merged[0][0], merged[1][0], merged[2][0], merged[3][0], a, b, out)
    is_depthwise = bool(product.batch) and a.strides[len(product.batch) - 1] == 1
    if (not product.columns and not is_depthwise) or (
        product.columns and not product.rows and b.strides[-1] != 1
    ):
        _dot_products(to, product)
    else:
        to.launch(product)


def _dot_products(to: Recorder, product: Product) -> None:
    """A matrix times a vector reads nothing twice, so it has no use for tiles."""
    batch, rows, columns, depth = product.batch, product.rows, product.columns, product.depth
    kept = len(batch + rows + columns)
    nest = NestBuilder(to, batch + rows + columns + depth, range(kept, kept + len(depth)))
    axes, end = range(len(product.b.shape)), len(batch + depth)
    b = product.b.transposed([*axes[: len(batch)], *axes[end:], *axes[len(batch) : end]])
    factors = product.a.with_axes(len(batch + rows), columns), b.with_axes(len(batch), rows)
    total = nest.fold("add", nest.compute("a * b", b.dtype, *map(nest.load, factors)))
    nest.store(total, product.out.with_axes(kept, depth))
    nest.launch()


@lower.register(linalg.MatMul)
def _matmul(op: linalg.MatMul, to: Recorder, shape: Sizes, a: View, b: View) -> View:
    dtype = widened(a.dtype) if a.dtype.kind == "f" else INT64
    out, batch = View.new(dtype, shape), "".join(map(chr, range(256, 254 + len(shape))))
    left, right = (to.cast(x, dtype).expanded(shape[:-2] + x.shape[-2:]) for x in (a, b))
    of_a, of_b = "km" if op.transpose_x else "mk", "nk" if op.transpose_y else "kn"
    contract(to, f"{batch}{of_a},{batch}{of_b}->{batch}mn", left, right, out)
    return to.cast(out, a.dtype)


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
    to.copy(x, middle.sliced(3, left, width))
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
    op.require(op.places(x.shape[2:], op.kernel) == dy.shape[2:] and x.shape[0] == dy.shape[0], "misfits")
    out = View.new(widened(x.dtype), shape, (2, 3, 1, 0))
    image = _grouped(patches(op, _image(to, op, x, op.pads), op.kernel), 1, op.groups)
    gradient = _grouped(to.cast(dy, out.dtype), 1, op.groups)
    contract(
        to, "ngcyxij,ngoyx->gijco", image, gradient, _grouped(out, 0, op.groups).transposed([0, 3, 4, 2, 1])
    )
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


def _eliminate(to: Recorder, a: View, b: View, code: int) -> tuple[View, View]:
    """The solution and the determinant."""
    dtype = widened(a.dtype)
    work = [to.copied(a, dtype), to.copied(b, dtype), View.new(dtype, a.shape[:-2])]
    if count := math.prod(a.shape[:-2]):
        to.launch(Routine("eliminate", count, [], work, (*b.shape[-2:], int(code != 0)), code))
    return work[1], work[2]


@lower.register(linalg.Solve)
def _solve(op: linalg.Solve, to: Recorder, shape: Sizes, a: View, b: View) -> View:
    return to.cast(_eliminate(to, a, b, to.fault())[0], a.dtype)


@lower.register(linalg.Det)
def _det(op: linalg.Det, to: Recorder, shape: Sizes, a: View) -> View:
    return to.cast(_eliminate(to, a, a.sliced(len(a.shape) - 1, 0, 0), 0)[1], a.dtype)


@lower.register(linalg.Cholesky)
def _cholesky(op: linalg.Cholesky, to: Recorder, shape: Sizes, a: View) -> View:
    result = View.new(widened(a.dtype), shape)
    if a.size:
        reads = [to.dense(to.cast(a, result.dtype))]
        to.launch(Routine("cholesky", math.prod(shape[:-2]), reads, [result], shape[-1:], to.fault()))
    return to.cast(result, a.dtype)
