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
"""Nothing else in a kernel asks where its block is. So a stage can be given a part of a larger grid."""


@dataclass(frozen=True)
class Hardware:
    """The numbers that kernels are shaped by. The defaults are an H100's."""

    multiprocessors: int = 132
    warp: int = 32
    threads: int = 256
    """In an ordinary block. A power of four, so that a block is also a square."""
    blocks_at_once: int = 8
    """How many ordinary blocks a multiprocessor can hold."""
    rounds: int = 64
    """How many times over a grid may fill the card. Many short blocks keep it busy until the very end."""
    most_shared_bytes: int = 227 * 1024


@dataclass(frozen=True)
class Grid:
    """The threads and the memory that a kernel may use."""

    warp: int
    threads: int
    multiprocessors: int
    most_blocks: int
    """As many as fill the card, or its share of the card."""
    rounds: int
    constants: Mapping[Memory, np.ndarray]
    """Memory whose contents are known. A single number from it is passed as an argument, and not loaded."""
    resident: Mapping[Memory, int] = field(default_factory=dict)
    """The memory that lives in the block's shared memory, with its offset there."""
    scratch: int = 0
    """Where the shared memory begins that a kernel may use as it likes."""
    is_stage: bool = False
    """Whether the code is one stage of a persistent kernel, and not a kernel of its own."""

    @classmethod
    def filling(cls, hardware: Hardware, constants: Mapping[Memory, np.ndarray]) -> Grid:
        most_blocks = hardware.multiprocessors * hardware.blocks_at_once
        return cls(
            hardware.warp, hardware.threads, hardware.multiprocessors, most_blocks, hardware.rounds, constants
        )

    def blocks_for(self, threads: int) -> int:
        """If they are too few for the work, each loops over its share."""
        return min(ceil_divide(threads, self.threads), self.most_blocks * self.rounds)

    def is_number(self, view: View) -> bool:
        return view.memory in self.constants and view.memory.nbytes == view.dtype.itemsize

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
    blocks_meet: bool = False
    """Whether its blocks wait for each other, so that all must be on the card at once."""


class CudaSource(Source):
    """Every parameter is a 64-bit integer, so that a launch needs no marshalling."""

    grid: Grid
    shared_bytes = 0
    has_taken_turn = False
    bound: frozenset[str] = frozenset()
    """The parameters that have been turned into pointers."""

    def bind_pointers(self, position: int, known: Collection[str] = ()) -> None:
        """Before line `position`, turn addresses into pointers, except those of the `known` parameters."""
        later, self.lines = self.lines[position:], self.lines[:position]
        for name, view in self.arguments.items():
            if isinstance(view, View) and name not in self.bound and name not in known:
                address = name if self.grid.is_stage else f"look_up({name})"
                self.line(f"{name} = {self.grid.space(view)}({address}, {stored_type(view.dtype)})")
                self.bound |= {name}
        self.lines += later

    def scratch(self, dtype: str) -> str:
        """A pointer to the shared memory that this kernel may use as it likes."""
        start = self.parameter("scratch", self.grid.scratch) if self.grid.is_stage else 0
        return f"shared({start}, {dtype})"

    def take_turn(self) -> None:
        """A kernel may start while the one before it still runs. It must not touch a tensor until here."""
        if not (self.has_taken_turn or self.grid.is_stage):
            self.line("take_turn()")
        self.has_taken_turn = True

    def finish(self, name: str, blocks: int) -> CudaKernel:
        body, self.lines = self.lines, []
        if not self.grid.is_stage:
            self.line(PLACE_IN_GRID)
            self.line("status = pointer(status, int64)")
        self.bind_pointers(len(self.lines))
        self.take_turn()
        self.lines += body
        text = self.text(name, ["status", "block", "blocks"] if self.grid.is_stage else ["status"])
        arguments = [self.grid.argument(argument) for argument in self.arguments.values()]
        return CudaKernel(text, arguments, blocks, self.grid.threads, self.shared_bytes)

    @contextmanager
    def shares(self, counter: str, stop: str, step: int, threads: int) -> Iterator[None]:
        """Each block takes `step` at a time. If the grid has all the `threads` it needs, that is no loop."""
        is_loop = self.grid.blocks_for(threads) * self.grid.threads < threads
        with self.block(f"{'while' if is_loop else 'if'} {counter} < {stop}"):
            yield
            if is_loop:
                self.line(f"{counter} += blocks * {step}")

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
