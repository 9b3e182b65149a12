"""Memory, and strided views of it. Reshapes, transposes, slices, broadcasts and windows move no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Sizes = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Memory:
    """A block of bytes. Its address is `table[slot] + start`, and the table is filled anew for each call."""

    nbytes: int
    slot: int = -1
    start: int = 0
    moved_to: Memory | None = None
    """The block that this one is, under another name, if the memory plan has saved a copy that way."""


class View(NamedTuple):
    """Element `i, j, ...` is number `offset + i * strides[0] + j * strides[1] + ...` of `memory`."""

    memory: Memory
    dtype: np.dtype[Any]
    shape: Sizes
    strides: Sizes
    offset: int = 0

    @classmethod
    def new(cls, dtype: np.dtype[Any], shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        """All of a new block. `order` lists the axes from the slowest to the fastest."""
        order = range(len(shape)) if order is None else order
        strides = dict(zip(order, dense_strides([shape[axis] for axis in order])))
        memory = Memory(math.prod(shape) * dtype.itemsize)
        return cls(memory, dtype, tuple(shape), tuple(strides[axis] for axis in range(len(shape))))

    def on(self, array: np.ndarray, start: int = 0) -> np.ndarray:
        """The view as an array, given a dense array in which the memory begins at byte `start`."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        first = start + self.offset * self.dtype.itemsize
        return np.ndarray(self.shape, self.dtype, array, first, self.byte_strides)

    @property
    def byte_strides(self) -> Sizes:
        return tuple([stride * self.dtype.itemsize for stride in self.strides])

    @property
    def order(self) -> Sizes:
        """The axes from the slowest to the fastest. One that never moves in memory keeps its place."""
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(by_stride) if axis in moving else axis for axis in range(len(self.shape)))

    @property
    def home(self) -> Memory:
        """In a finished plan, two views can depend on each other's contents only if they have one home."""
        return self.memory.moved_to or self.memory

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def start(self) -> int:
        """The first element's distance in bytes from the address in the memory's slot."""
        return self.memory.start + self.offset * self.dtype.itemsize

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest element, counted from the first."""
        moves = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        return sum(min(move, 0) for move in moves), sum(max(move, 0) for move in moves)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape))
        return self.size == 0 or all(size == 1 or stride == dense for size, stride, dense in pairs)

    @property
    def is_whole(self) -> bool:
        """Is this all of its memory, in order?"""
        return self.is_dense and self.size * self.dtype.itemsize == self.memory.nbytes

    def strided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.memory, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def transposed(self, order: Sequence[int]) -> View:
        return self.strided([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.strided(shape, strides, start * self.strides[axis] if length else 0)

    def expanded(self, shape: Sequence[int]) -> View:
        """Broadcast: a stretched axis has stride 0."""
        extra = len(shape) - len(self.shape)
        if extra < 0 or any(old not in (1, new) for old, new in zip(self.shape, shape[extra:])):
            raise ValueError(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return self.strided(shape, [0] * extra + strides)

    def with_axes(self, position: int, sizes: Sequence[int], strides: Sequence[int] = ()) -> View:
        """Insert axes. Unless they are given strides, nothing changes along them."""
        strides = strides or [0] * len(sizes)
        shape = (*self.shape[:position], *sizes, *self.shape[position:])
        return self.strided(shape, (*self.strides[:position], *strides, *self.strides[position:]))

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements in the same order, or None if no strides can say that."""
        if self.size == 0:
            return self.strided(shape, dense_strides(shape))
        sizes, (steps,) = merge_axes(self.shape, [self.strides])
        runs, left, stride = list(zip(sizes, steps)), 1, 1
        strides = []
        for size in reversed(shape):  # Each new axis must lie within one run of evenly spaced elements.
            if left == 1 and runs:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.strided(shape, strides[::-1])


def aligned_bytes(count: int, alignment: int = 64) -> np.ndarray:
    """NumPy aligns to 16 bytes only, so that many vectors would straddle two cache lines."""
    raw = np.empty(count + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + count]


def dense_strides(shape: Sequence[int]) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[Sizes, list[Sizes]]:
    """Drop axes of size 1, and join the neighbours that every list of strides walks as one axis."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if sizes and all(new[-1] == old[axis] * size for new, old in zip(merged, strides)):
            size *= sizes.pop()
            for new in merged:
                new.pop()
        sizes.append(size)
        for new, old in zip(merged, strides):
            new.append(old[axis])
    return tuple(sizes), [tuple(new) for new in merged]
