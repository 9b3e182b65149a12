"""A stand-in for the card, so that everything above the driver can run, and be tested, without one."""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt.runtime.gpu.commands import Command, Fork, in_order
from refrt.runtime.gpu.device import Addresses, Arguments, Launch, Start, lock
from refrt_kernels.cuda.kernel import CudaKernel, Hardware
from refrt_kernels.cuda.twins import Machine


class Simulator:
    hardware = Hardware(multiprocessors=2, warp=2, threads=4, blocks_at_once=1, rounds=1)
    """Each simulated thread is a Python thread. This tiny card still has several warps and blocks."""

    def __init__(self) -> None:
        self.machine = Machine()
        self.mailbox = self.machine.allocate(8)
        self.dice = random.Random(0)

    def enter_thread(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def fail(self, error: int) -> None:
        raise AssertionError("the simulator raises its errors itself")

    def allocate(self, nbytes: int) -> int:
        with lock:
            return self.machine.allocate(nbytes)

    def free(self, address: int) -> None:
        with lock:
            self.machine.free(address)

    def write(self, address: int, array: np.ndarray) -> None:
        self.bytes_at(address, array.nbytes)[:] = array.reshape(-1).view(np.uint8)

    def read(self, address: int, array: np.ndarray) -> None:
        array.reshape(-1).view(np.uint8)[:] = self.bytes_at(address, array.nbytes)

    def bytes_at(self, address: int, count: int) -> np.ndarray:
        block, start = self.machine.find(address)
        return block[start : start + count]

    def load(self, kernels: Sequence[CudaKernel]) -> None:
        pass

    def prepare(self, kernel: CudaKernel, arguments: Sequence[int]) -> tuple[Any, Start]:
        values = list(arguments)
        return values, functools.partial(self.machine.launch, kernel, values)

    def report_of(self, launch: Launch, addresses: Addresses) -> int:
        launch(addresses)
        return int(self.bytes_at(self.mailbox, 8).view(np.int64)[0])

    def record(self, commands: Sequence[Command], arguments: Arguments) -> Start:
        return functools.partial(self.walk, commands, arguments)

    def walk(self, commands: Sequence[Command], arguments: Arguments) -> None:
        def holds(test: CudaKernel) -> bool:
            self.machine.launch(test, [*arguments[test], id(test)])
            return self.machine.conditions.pop(id(test))

        for kernel in in_order(commands, holds, self.interleave):
            self.machine.launch(kernel, arguments[kernel])

    def interleave(self, fork: Fork) -> list[CudaKernel]:
        """Any order that the card could choose, so that a missing edge shows as a wrong result."""
        queues = [
            [p for p in reversed(fork.kernels) if p.branch == branch] for branch in range(fork.branches)
        ]
        done: dict[CudaKernel, None] = {}
        while ready := [q for q in queues if q and all(kernel in done for kernel in q[-1].after)]:
            done[self.dice.choice(ready).pop().kernel] = None
        return list(done)
