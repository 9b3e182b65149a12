"""What all CUDA kernels have in common: their parameters, their first lines, and how they are launched."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refrt_kernels.source import Source
from refrt_kernels.views import Memory, View

MAX_ARGUMENTS = 512
"""A launch may carry 4 KB of arguments, and each of ours is 64 bits."""
SHARED_BYTES = 48 * 1024
"""What a block may use without asking the driver for more."""
LANES = 4
"""The elements in one wide access, which is 16 bytes."""
NEIGHBOURS = 8
"""Memory arrives 32 bytes at a time, so at least this many neighbours should be read together."""
PLACE_IN_GRID = "block, blocks = cuda.blockIdx.x, cuda.gridDim.x"
"""Nothing else in a kernel asks where its block is. So a kernel can also be given a part of a larger grid."""


@dataclass(frozen=True)
class Hardware:
    """The numbers that kernels are shaped by. The defaults are an H100's."""

    multiprocessors: int = 132
    warp: int = 32
    threads: int = 256
    """In an ordinary block. A power of four, so that a block is also a square."""
    most_threads: int = 1024


@dataclass(frozen=True)
class Grid:
    """The threads that a kernel may use."""

    warp: int
    threads: int
    most_blocks: int
    resident: Mapping[Memory, int] = field(default_factory=dict)
    """The memory that lives in the block's shared memory, with its offset there."""
    is_stage: bool = False
    """Whether the code is one stage of a single-block kernel, and not a kernel of its own."""

    @classmethod
    def filling(cls, hardware: Hardware) -> Grid:
        """As many blocks as the card can hold at once. Each loops over its share of the work."""
        per_multiprocessor = 2 * hardware.most_threads // hardware.threads
        return cls(hardware.warp, hardware.threads, hardware.multiprocessors * per_multiprocessor)

    def blocks_for(self, threads: int) -> int:
        return min(ceil_divide(threads, self.threads), self.most_blocks)

    def space(self, view: View) -> str:
        """The intrinsic that turns this view's argument into a pointer."""
        return "shared" if view.home in self.resident else "pointer"

    def argument(self, argument: View | int) -> View | int:
        if isinstance(argument, View) and argument.home in self.resident:
            return self.resident[argument.home] + argument.offset * argument.dtype.itemsize
        return argument


@dataclass(eq=False)
class CudaKernel:
    """Source text, whose last function is the kernel, and all else that one launch of it needs."""

    text: str
    arguments: list[View | int]
    """They follow the first parameter, which is the address of the status word."""
    blocks: int = 1
    threads: int = 1
    shared_bytes: int = 0


class CudaSource(Source):
    """Every parameter is a 64-bit integer, so that a launch needs no marshalling."""

    grid: Grid
    shared_bytes = 0
    cooperates = False
    """Whether the threads of a block wait for each other."""
    bound: frozenset[str] = frozenset()
    """The parameters that have been turned into pointers."""

    def bind_pointers(self, position: int, known: Collection[str] = ()) -> None:
        """Before line `position`, turn addresses into pointers, except those of the `known` parameters."""
        later, self.lines = self.lines[position:], self.lines[:position]
        for name, view in self.arguments.items():
            if isinstance(view, View) and name not in self.bound and name not in known:
                self.line(f"{name} = {self.grid.space(view)}({name}, {stored_type(view.dtype)})")
                self.bound |= {name}
        self.lines += later

    def finish(self, name: str, blocks: int) -> CudaKernel:
        body, self.lines = self.lines, []
        self.line(PLACE_IN_GRID)
        self.line("status = pointer(status, int64)")
        self.bind_pointers(len(self.lines))
        if not self.grid.is_stage:
            # After a fault nothing more is written, so the operands that caused it can still be read.
            # Threads that will wait for each other must agree on whether to go on.
            with self.block(
                "if cuda.syncthreads_or(int32(status[0]))" if self.cooperates else "if status[0] != 0"
            ):
                self.line("return")
        self.lines += body
        arguments = [self.grid.argument(argument) for argument in self.arguments.values()]
        return CudaKernel(
            self.text(name, ["status"]), arguments, blocks, self.grid.threads, self.shared_bytes
        )

    @contextmanager
    def loop(self, counter: str, start: str, stop: str, step: int = 1) -> Iterator[None]:
        """In PTX a `range` of unknown length costs several more instructions a turn than a `while`."""
        self.line(f"{counter} = {start}")
        with self.block(f"while {counter} < {stop}"):
            yield
            self.line(f"{counter} += {step}")

    def decode(self, flat: str, names: Sequence[str], sizes: Sequence[int]) -> None:
        """Turn a flat position into one coordinate per axis."""
        for name, size in reversed(list(zip(names, sizes))[1:]):
            divisor = self.parameter("n", size)
            if math.prod(sizes) < 1 << 30:  # A card has no instruction for dividing integers.
                inverse = self.parameter("inverse", ceil_divide(1 << 62, size))
                self.line(f"rest, {name} = split_by_inverse({flat}, {divisor}, {inverse})")
            else:
                self.line(f"rest, {name} = split({flat}, {divisor})")
            flat = "rest"
        if names:
            self.line(f"{names[0]} = {flat}")


def is_wide(view: View, axis: int) -> bool:
    """Can four elements along this axis always be moved at once? Their address must be aligned."""
    others = [view.offset, view.shape[axis], *view.strides[:axis], *view.strides[axis + 1 :]]
    return view.strides[axis] == 1 and not any(number % LANES for number in others)


def stored_type(dtype: np.dtype[Any]) -> str:
    return {"bool": "uint8", "float16": "uint16"}.get(dtype.name, dtype.name)


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_most: int) -> int:
    """The largest power of two up to a limit, but no less than 1."""
    return 1 << max(at_most, 1).bit_length() - 1
