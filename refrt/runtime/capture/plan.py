"""A captured stretch of program: kernel launches, control flow and memory, for fixed shapes.

A plan names no address. Each block of memory has a slot in a table that is filled for every call:

    the arena of temporaries, *constants, *arguments, *outputs

So arguments are never copied, and outputs are never overwritten by a later call. The CPU turns
a plan into a table of kernel pointers with jumps, and the GPU turns it into a CUDA graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from refrt.ir import Node
from refrt_kernels.description import Kernel
from refrt_kernels.views import View

ARENA = 0
"""The slot of the temporaries."""


class Launch(NamedTuple):
    kernel: Kernel
    node: Node | None
    """What it computes, or helps to. None for a copy of the plan's results."""


class Branch(NamedTuple):
    condition: View
    then: list[Command]
    otherwise: list[Command]


class Repeat(NamedTuple):
    """Run `body` for as long as `condition` holds. The body writes the next condition."""

    condition: View
    body: list[Command]


Command = Launch | Branch | Repeat


class Fault(NamedTuple):
    """A node that can fail. If no later kernel has run, its operands are still there to say why."""

    node: Node
    operands: list[View]


@dataclass(eq=False)
class Plan:
    commands: list[Command] = field(default_factory=list)
    constants: dict[View, np.ndarray] = field(default_factory=dict)
    arguments: list[View] = field(default_factory=list)
    """They have no gaps, and are only read."""
    outputs: list[View] = field(default_factory=list)
    """The arrays to allocate for each call."""
    results: list[int] = field(default_factory=list)
    """The slots of the arrays to return: outputs mostly, but also arguments and constants."""
    faults: list[Fault] = field(default_factory=list)
    """A status word of `n`, other than 0, means that `faults[n - 1]` has failed."""
    arena_bytes: int = 0
    """The peak size of the temporaries, which share memory when their lives do not overlap."""

    @property
    def launches(self) -> list[Launch]:
        return list(launches(self.commands))


def launches(commands: Sequence[Command]) -> Iterator[Launch]:
    for command in commands:
        if isinstance(command, Launch):
            yield command
        else:
            for nested in command[1:]:
                yield from launches(nested)


def views_of(commands: Sequence[Command]) -> Iterator[View]:
    """Every use of memory: reads, writes and conditions."""
    for command in commands:
        if isinstance(command, Launch):
            yield from (*command.kernel.reads, *command.kernel.writes)
        else:
            yield command.condition
            for nested in command[1:]:
                yield from views_of(nested)
