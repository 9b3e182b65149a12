"""Ops that slide a window over images laid out as [batch, channel, height, width].

A convolution is linear in its image and in its filter, so it and its two gradients are three
readings of one sum, and each one's gradients are the other two.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refrt.ir import INT64, Shape, Type
from refrt.ops.indexing import PutAlong
from refrt.ops.primitive import Primitive, fill_sizes, split_sizes, summed_in_float32

if TYPE_CHECKING:
    from refrt.ops.term import Term

Pair = tuple[int, int]
_CACHED_BYTES = 1 << 20


@dataclass(frozen=True)
class Window(Primitive):
    skeleton = "window"
    strides: Pair
    pads: tuple[Pair, Pair]
    """(top, bottom) and (left, right)."""
    dilations: Pair

    def places(self, image: Shape, kernel: Shape) -> tuple[Any, ...]:
        """How many places the window has, down and across."""
        counts: list[int | None] = []
        for size, taps, stride, pads, gap in zip(image, kernel, self.strides, self.pads, self.dilations):
            if size is None or taps is None:
                counts.append(None)
                continue
            room = size + sum(pads) - (taps - 1) * gap - 1
            if room < 0:
                raise ValueError(
                    f"{self.name} has a window of {list(kernel)}, too large for {list(image)} pixels"
                )
            counts.append(room // stride + 1)
        return tuple(counts)

    def pad(self, x: np.ndarray, fill: Any = 0) -> np.ndarray:
        (top, bottom), (left, right) = self.pads
        if not (top or bottom or left or right):
            return x
        batch, channels, height, width = x.shape
        padded = np.full((batch, channels, top + height + bottom, left + width + right), fill, x.dtype)
        padded[..., top : top + height, left : left + width] = x
        return padded

    def taps(self, kernel: Shape, places: Any) -> tuple[tuple[Any, ...], ...]:
        """For each position in the window, the index of the padded pixels that pass under it."""
        return _taps(kernel, self.dilations, places, self.strides)

    def under_taps(self, x: np.ndarray, kernel: Shape, fill: Any = 0) -> list[np.ndarray]:
        """For each position in the window, the pixels that pass under it."""
        padded = self.pad(x, fill)
        return [padded[tap] for tap in self.taps(kernel, self.places(x.shape[2:], kernel))]

    def patches(self, x: np.ndarray, kernel: Shape) -> np.ndarray:
        """[batch, channel, position in the window, down, across]"""
        pixels = self.under_taps(x, kernel)
        if len(pixels) == 1:
            return pixels[0][:, :, None]
        patches = np.empty((*x.shape[:2], len(pixels), *pixels[0].shape[2:]), x.dtype)
        for position, under_tap in enumerate(pixels):
            patches[:, :, position] = under_tap
        return patches


@functools.lru_cache(maxsize=256)
def _taps(kernel: Any, gaps: Pair, places: Any, strides: Pair) -> tuple[tuple[Any, ...], ...]:
    down, across = (
        [slice(k * gap, k * gap + count * stride, stride) for k in range(taps)]
        for taps, gap, count, stride in zip(kernel, gaps, places, strides)
    )
    return tuple(itertools.product([...], down, across))


def _portions(x: np.ndarray, kernel: Any) -> list[slice]:
    """Cut a batch into parts whose patches stay in the cache. An empty batch is one part."""
    count = max(_CACHED_BYTES // max(x[:1].nbytes * math.prod(kernel), 1), 1)
    return [slice(first, first + count) for first in range(0, max(len(x), 1), count)]


@dataclass(frozen=True)
class Convolution(Window):
    """Filters are [output channel, input channel of its group, height, width]."""

    groups: int

    def check(self, a: Type, b: Type) -> None:
        self.require_same_dtype(a, b)
        self.require(self.groups > 0, f"needs a positive number of groups, got {self.groups}")
        self.require(a.is_float and a.rank == b.rank == 4, f"needs two float 4-D operands, got {a} and {b}")

    def grouped(self, x: np.ndarray, axis: int, rest: int) -> np.ndarray:
        """Split the group off `axis`, and flatten the last `rest` axes. The axes between join up."""
        inner = math.prod(x.shape[axis:-rest]) // self.groups
        return x.reshape(*x.shape[:axis], self.groups, inner, math.prod(x.shape[-rest:]))

    def forward(self, x: Term, w: Term) -> Term:
        return Conv2D(self.strides, self.pads, self.dilations, self.groups)(x, w)

    def image_gradient(self, dy: Term, w: Term, like: Term) -> Term:
        size, unknown = split_sizes([like.size(2), like.size(3)])
        return Conv2DTranspose(self.strides, self.pads, self.dilations, self.groups, size)(dy, w, *unknown)

    def filter_gradient(self, x: Term, dy: Term, like: Term) -> Term:
        kernel = like.type.shape[2:]
        return Conv2DFilter(self.strides, self.pads, self.dilations, self.groups, kernel)(x, dy)


@dataclass(frozen=True)
class Conv2D(Convolution):
    name = "conv2d"

    def infer(self, x: Type, w: Type) -> Type:
        self.check(x, w)
        filters, depth = w.shape[:2]
        self.require(None not in w.shape[2:], f"needs a filter of known height and width, got {w}")
        self.require((filters or 0) % self.groups == 0, f"cannot split {w} into {self.groups} groups")
        self.agree(x.shape[1], depth and depth * self.groups, x, w)
        return x.with_shape((x.shape[0], filters, *self.places(x.shape[2:], w.shape[2:])))

    @summed_in_float32
    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        self.require_fit(x, w)
        kernel, filters = w.shape[2:], self.grouped(w, 0, 3)
        y = np.empty((len(x), len(w), *self.places(x.shape[2:], kernel)), x.dtype)
        for part in _portions(x, kernel):
            patches = self.grouped(self.patches(x[part], kernel), 1, 2)
            np.matmul(filters, patches, out=self.grouped(y[part], 1, 2))
        return y

    def grad(self, index: int, dy: Term, y: Term, x: Term, w: Term) -> Term:
        return self.image_gradient(dy, w, x) if index == 0 else self.filter_gradient(x, dy, w)


@dataclass(frozen=True)
class Conv2DTranspose(Convolution):
    """The gradient of a convolution for its image, which has `size` pixels."""

    name = "conv2d_transpose"
    first_size = 2
    size: Shape

    def infer(self, dy: Type, w: Type, *sizes: Type) -> Type:
        self.check(dy, w)
        if (w.shape[0] or 0) % self.groups:
            raise ValueError(f"{self.name}: the channels of {dy} cannot form {self.groups} groups")
        self.require_sizes(self.size, sizes)
        self.require(all((size or 0) >= 0 for size in self.size), f"has more padding than pixels for {dy}")
        for a, b in zip(dy.shape[1:], (w.shape[0], *self.places(self.size, w.shape[2:]))):
            self.agree(a, b, dy, w)
        depth = w.shape[1]
        return dy.with_shape((dy.shape[0], depth and depth * self.groups, *self.size))

    @summed_in_float32
    def reference(self, dy: np.ndarray, w: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        height, width = fill_sizes(self.size, sizes)
        (top, bottom), (left, right) = self.pads
        channels, taps = w.shape[1] * self.groups, self.taps(w.shape[2:], dy.shape[2:])
        padded = np.zeros((len(dy), channels, top + height + bottom, left + width + right), dy.dtype)
        for part in _portions(padded, w.shape[2:]):
            patches = self.grouped(w, 0, 3).mT @ self.grouped(dy[part], 1, 2)
            patches = patches.reshape(len(patches), channels, len(taps), *dy.shape[2:])
            for position, tap in enumerate(taps):
                padded[part][tap] += patches[:, :, position]
        return padded[..., top : top + height, left : left + width]

    def grad(self, index: int, dx: Term, x: Term, dy: Term, w: Term, *sizes: Term) -> Term:
        return self.forward(dx, w) if index == 0 else self.filter_gradient(dx, dy, w)


@dataclass(frozen=True)
class Conv2DFilter(Convolution):
    """The gradient of a convolution for its filter, which has `kernel` taps."""

    name = "conv2d_filter"
    kernel: Shape

    def infer(self, x: Type, dy: Type) -> Type:
        self.check(x, dy)
        depth = None if x.shape[1] is None else x.shape[1] // self.groups
        return x.with_shape((dy.shape[1], depth, *self.kernel))

    @summed_in_float32
    def reference(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        dw: Any = 0
        for part in _portions(x, self.kernel):
            patches = self.grouped(self.patches(x[part], self.kernel), 1, 2)
            dw += (self.grouped(dy[part], 1, 2) @ patches.mT).sum(0)
        return dw.reshape(dy.shape[1], x.shape[1] // self.groups, *self.kernel)

    def grad(self, index: int, dw: Term, w: Term, x: Term, dy: Term) -> Term:
        return self.image_gradient(dy, dw, x) if index == 0 else self.forward(x, dw)


@dataclass(frozen=True)
class Pool(Window):
    kernel: Pair

    def infer(self, x: Type) -> Type:
        self.require(x.is_float and x.rank == 4, f"needs a floating-point 4-D input, got {x}")
        return x.with_shape(x.shape[:2] + self.places(x.shape[2:], self.kernel))


@dataclass(frozen=True)
class MaxPool(Pool):
    """The largest pixel under the window. Padding is never chosen."""

    name = "max_pool"

    def reference(self, x: np.ndarray) -> np.ndarray:
        return functools.reduce(np.maximum, self.under_taps(x, self.kernel, -np.inf))

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        def flat(image: Term) -> Term:
            batch, channels, height, width = image.sizes
            return image.reshape([batch, channels, height * width])

        winners = MaxPoolIndex(self.strides, self.pads, self.dilations, self.kernel)(x)
        return PutAlong(2, accumulate=True)(flat(x.zeros_like()), flat(winners), flat(dy)).reshape(x.sizes)


@dataclass(frozen=True)
class MaxPoolIndex(Pool):
    """The first largest pixel under the window, as `row * width + column`. NaN counts as largest."""

    name = "max_pool_index"

    def infer(self, x: Type) -> Type:
        return super().infer(x).with_dtype(INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        numbers = np.arange(x.shape[2] * x.shape[3]).reshape(1, 1, *x.shape[2:])
        places, pixels = self.under_taps(numbers, self.kernel, -1), self.under_taps(x, self.kernel, -np.inf)
        largest = functools.reduce(np.maximum, pixels)
        found = np.full(largest.shape, -1)
        for place, pixel in zip(places[::-1], pixels[::-1]):  # The first winner is written last.
            found += ((place >= 0) & ((pixel == largest) | np.isnan(pixel))) * (place - found)
        return found
