"""What a CUDA graph is built from. The driver records these, and the simulator walks them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from refrt_kernels.cuda.kernel import CudaKernel


class IfNode(NamedTuple):
    test: CudaKernel
    then: list[Command]
    otherwise: list[Command]


class WhileNode(NamedTuple):
    """`test` runs before the node, so that there can be no iteration, and again after each one."""

    test: CudaKernel
    body: list[Command]


class OnBranch(NamedTuple):
    kernel: CudaKernel
    branch: int
    after: list[CudaKernel]
    """The kernels on other branches that must finish first."""


class Fork(NamedTuple):
    """Parallel branches, which join again at the end. Each runs its kernels in the order listed."""

    branches: int
    kernels: list[OnBranch]


Command = CudaKernel | IfNode | WhileNode | Fork


def kernels_of(commands: Sequence[Command]) -> Iterator[CudaKernel]:
    for command in commands:
        if isinstance(command, CudaKernel):
            yield command
        elif isinstance(command, Fork):
            yield from (placed.kernel for placed in command.kernels)
        else:
            yield command.test
            for body in command[1:]:
                yield from kernels_of(body)


def in_order(
    commands: Sequence[Command],
    holds: Callable[[CudaKernel], bool],
    order: Callable[[Fork], Iterable[CudaKernel]] = lambda fork: kernels_of([fork]),
) -> Iterator[CudaKernel]:
    """The kernels of one run, without the tests. Launch each before asking for the next."""
    for command in commands:
        if isinstance(command, IfNode):
            yield from in_order(command.then if holds(command.test) else command.otherwise, holds, order)
        elif isinstance(command, WhileNode):
            while holds(command.test):
                yield from in_order(command.body, holds, order)
        elif isinstance(command, Fork):
            yield from order(command)
        else:
            yield command
