"""A stand-in for the card, so that everything above the driver can run, and be tested, without one."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence

import numpy as np

from refrt.runtime.gpu.commands import Command, Fork, IfNode, WhileNode
from refrt.runtime.gpu.device import Arguments, lock
from refrt_kernels.cuda.kernel import CudaKernel, Hardware
from refrt_kernels.cuda.twins import Machine


class Simulator:
    hardware = Hardware(multiprocessors=1, warp=2, threads=4, most_threads=4)
    """Each simulated thread is a Python thread. This tiny card still has several warps and blocks."""

    def __init__(self) -> None:
        self.machine = Machine()
        self.dice = random.Random(0)

    def enter_thread(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def allocate(self, nbytes: int) -> int:
        with lock:
            return self.machine.allocate(nbytes)

    def free(self, address: int) -> None:
        with lock:
            self.machine.free(address)

    def write(self, address: int, array: np.ndarray) -> None:
        self.machine.blocks[address][: array.nbytes] = array.reshape(-1).view(np.uint8)

    def read(self, address: int, array: np.ndarray) -> None:
        array.reshape(-1).view(np.uint8)[:] = self.machine.blocks[address][: array.nbytes]

    def prepare(self, kernel: CudaKernel) -> Callable[[Sequence[int]], None]:
        return functools.partial(self.machine.launch, kernel)

    def record(self, commands: Sequence[Command], arguments: Arguments) -> Callable[[], None]:
        return functools.partial(self.walk, commands, arguments)

    def walk(self, commands: Sequence[Command], arguments: Arguments) -> None:
        def holds(test: CudaKernel) -> bool:
            self.machine.launch(test, [*arguments[test], id(test)])
            return self.machine.conditions.pop(id(test))

        for command in commands:
            if isinstance(command, IfNode):
                self.walk(command.then if holds(command.test) else command.otherwise, arguments)
            elif isinstance(command, WhileNode):
                while holds(command.test):
                    self.walk(command.body, arguments)
            elif isinstance(command, Fork):
                self.walk(self.interleave(command), arguments)
            else:
                self.machine.launch(command, arguments[command])

    def interleave(self, fork: Fork) -> list[Command]:
        """Any order that the card could choose, so that a missing edge shows as a wrong result."""
        queues = [
            [p for p in reversed(fork.kernels) if p.branch == branch] for branch in range(fork.branches)
        ]
        done: dict[CudaKernel, None] = {}
        while ready := [q for q in queues if q and all(kernel in done for kernel in q[-1].after)]:
            done[self.dice.choice(ready).pop().kernel] = None
        return list(done)
