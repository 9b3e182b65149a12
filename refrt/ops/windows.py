"""Ops that slide a window over images laid out as [batch, channel, height, width].

A convolution is linear in its image and in its filter, so it and its two gradients are three
readings of one sum, and each one's gradients are the other two.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refrt.ir import INT64, Shape, Type
from refrt.ops.indexing import PutAlong
from refrt.ops.primitive import Primitive, fill_sizes, split_sizes

if TYPE_CHECKING:
    from refrt.ops.term import Term

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window(Primitive):
    skeleton = "window"
    strides: Pair
    pads: tuple[Pair, Pair]
    """(top, bottom) and (left, right)."""
    dilations: Pair

    def places(self, image: Shape, kernel: Shape) -> Shape:
        """How many places the window has, down and across."""
        counts: list[int | None] = []
        for size, taps, stride, pads, gap in zip(image, kernel, self.strides, self.pads, self.dilations):
            if size is None or taps is None:
                counts.append(None)
                continue
            room = size + sum(pads) - (taps - 1) * gap - 1
            self.require(room >= 0, f"has a window of {list(kernel)}, too large for {list(image)} pixels")
            counts.append(room // stride + 1)
        return tuple(counts)

    def pad(self, x: np.ndarray, fill: Any = 0) -> np.ndarray:
        if not any(map(any, self.pads)):
            return x
        return np.pad(x, ((0, 0), (0, 0), *self.pads), constant_values=fill)

    def taps(self, kernel: Shape, places: Any) -> Iterator[tuple[Any, ...]]:
        """For each position in the window, the index of the padded pixels that pass under it."""
        for tap in np.ndindex(*kernel):  # type: ignore[arg-type]
            axes = zip(tap, self.dilations, places, self.strides)
            yield (..., *(slice(k * gap, k * gap + n * stride, stride) for k, gap, n, stride in axes))

    def patches(self, x: np.ndarray, kernel: Shape, fill: Any = 0) -> np.ndarray:
        """[batch, channel, position in the window, down, across]"""
        padded = self.pad(x, fill)
        return np.stack([padded[tap] for tap in self.taps(kernel, self.places(x.shape[2:], kernel))], 2)


@dataclass(frozen=True)
class Convolution(Window):
    """Filters are [output channel, input channel of its group, height, width]."""

    groups: int

    def check(self, a: Type, b: Type) -> None:
        self.require_same_dtype(a, b)
        self.require(a.is_float and a.rank == b.rank == 4, f"needs two float 4-D operands, got {a} and {b}")

    def grouped(self, x: np.ndarray, axis: int, rest: int) -> np.ndarray:
        """Split the group off `axis`, and flatten the last `rest` axes. The axes between join up."""
        inner = int(np.prod(x.shape[axis:-rest])) // self.groups
        return x.reshape(*x.shape[:axis], self.groups, inner, int(np.prod(x.shape[-rest:])))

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

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        self.require_fit(x, w)
        patches = self.patches(x, w.shape[2:])
        y = self.grouped(w, 0, 3) @ self.grouped(patches, 1, 2)
        return y.reshape(len(x), len(w), *patches.shape[3:])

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
        self.require_sizes(self.size, sizes)
        for a, b in zip(dy.shape[1:], (w.shape[0], *self.places(self.size, w.shape[2:]))):
            self.agree(a, b, dy, w)
        depth = w.shape[1]
        return dy.with_shape((dy.shape[0], depth and depth * self.groups, *self.size))

    def reference(self, dy: np.ndarray, w: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        height, width = fill_sizes(self.size, sizes)
        leading = len(dy), w.shape[1] * self.groups
        patches = self.grouped(w, 0, 3).mT @ self.grouped(dy, 1, 2)
        patches = patches.reshape(*leading, w.shape[2] * w.shape[3], *dy.shape[2:])
        padded = self.pad(np.zeros((*leading, height, width), dy.dtype))
        for position, tap in enumerate(self.taps(w.shape[2:], dy.shape[2:])):
            padded[tap] += patches[:, :, position]
        (top, _), (left, _) = self.pads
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

    def reference(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        dw = self.grouped(dy, 1, 2) @ self.grouped(self.patches(x, self.kernel), 1, 2).mT
        return dw.sum(0).reshape(dy.shape[1], x.shape[1] // self.groups, *self.kernel)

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
        return self.patches(x, self.kernel, -np.inf).max(2)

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
        pixels = np.arange(x.shape[2] * x.shape[3]).reshape(1, 1, *x.shape[2:])
        pixels, patches = self.patches(pixels, self.kernel, -1), self.patches(x, self.kernel, -np.inf)
        wins = (pixels >= 0) & ((patches == patches.max(2, keepdims=True)) | np.isnan(patches))
        return np.take_along_axis(pixels, wins.argmax(2, keepdims=True), 2)[:, :, 0]
