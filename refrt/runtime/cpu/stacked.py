"""Running a program whose lists have become stacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from refrt.ir import ListType, Program, Type
from refrt.ops.lists import Items
from refrt.passes.stacks import Overflow, use_stacks
from refrt.runtime.backend import Buffer, Replay

FIRST_CAPACITY, GROWTH = 16, 4
"""Room that is never written costs no memory, so it can be generous."""


class Stack(Items):
    """A list that remembers the tensor its items lie in. A backward program then takes it uncopied."""

    __slots__ = ("room",)

    def __init__(self, room: np.ndarray, length: int) -> None:
        super().__init__([room[position, ...] for position in range(length)])
        self.room = room


class StackedReplay:
    """The program has no effects but to raise, so after an overflow it can simply run again."""

    def __init__(self, program: Program, capture: Callable[[Program, Sequence[Buffer]], Replay]) -> None:
        self.program, self.capture = program, capture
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
                for x in _flat(buffer, value.type, capacity)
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
                Stack(next(results), int(next(results))) if is_list else next(results)
                for is_list in are_lists
            ]


def _flat(buffer: Buffer, type: Type, capacity: int) -> list[Buffer]:
    if not isinstance(buffer, Items):
        return [buffer]
    if isinstance(buffer, Stack) and len(buffer.room) == capacity:
        room = buffer.room
    else:
        room = np.empty((capacity, *type.shape), type.dtype)  # type: ignore[type-var]
        for position, item in enumerate(buffer):
            room[position] = item
    return [room, np.array(len(buffer))]
