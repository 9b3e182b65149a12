"""Running a program whose lists have become stacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refrt.ir import ListType, Program, Type
from refrt.ops.lists import Items
from refrt.passes.stacks import Overflow, use_stacks
from refrt.runtime.backend import Backend, Buffer, Replay

FIRST_CAPACITY, GROWTH = 16, 4
"""On the CPU, room that is never written costs no memory. And each new capacity is a new capture."""


class Stack(Items):
    """A list that remembers the tensor its items lie in. A backward program then takes it uncopied."""

    __slots__ = ("backend", "room")

    def __init__(self, backend: Backend, room: Buffer, length: int) -> None:
        self.backend, self.room, self.length = backend, room, length

    def __getattr__(self, name: str) -> list[Buffer]:
        """The items are taken out when they are first asked for, since on a GPU that copies them."""
        if name != "shared":
            raise AttributeError(name)
        room = self.backend.download(self.room)
        self.shared = [self.backend.upload(room[position, ...]) for position in range(self.length)]
        return self.shared

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, (list(self),)


class StackedReplay:
    """The program has no effects but to raise, so after an overflow it can simply run again."""

    def __init__(
        self, backend: Backend, program: Program, capture: Callable[[Program, Sequence[Buffer]], Replay]
    ) -> None:
        self.backend, self.program, self.capture = backend, program, capture
        self.latest: tuple[int, Replay | None] = FIRST_CAPACITY, None
        """A capacity and its replay. They change together, since threads share them."""

    def __call__(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        body, (capacity, replay) = self.program.body, self.latest
        needed = max((len(buffer) for buffer in buffers if isinstance(buffer, Items)), default=0)
        while True:
            while capacity < needed:
                capacity, replay = capacity * GROWTH, None
            flat = [
                x
                for value, buffer in zip(body.arguments, buffers)
                for x in self.flat(buffer, value.type, capacity)
            ]
            if replay is None:
                replay = self.capture(use_stacks(self.program, capacity), flat)
                self.latest = capacity, replay
            try:
                results = iter(replay(flat))
            except Overflow:
                needed = capacity + 1
                continue
            are_lists = (isinstance(value.type, ListType) for value in body.results)
            return [
                self.stack(next(results), next(results)) if is_list else next(results)
                for is_list in are_lists
            ]

    def stack(self, room: Buffer, length: Buffer) -> Stack:
        return Stack(self.backend, room, int(self.backend.download(length)))

    def flat(self, buffer: Buffer, type: Type, capacity: int) -> list[Buffer]:
        if not isinstance(buffer, Items):
            return [buffer]
        if isinstance(buffer, Stack) and buffer.room.shape[0] == capacity:
            room = buffer.room
        else:
            room = np.empty((capacity, *type.shape), type.dtype)
            for position, item in enumerate(buffer):
                room[position] = self.backend.download(item)
        return [self.backend.upload(room), self.backend.upload(np.array(len(buffer)))]
