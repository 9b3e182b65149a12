"""Where the threads of a persistent kernel have to wait for each other."""

from __future__ import annotations

from collections.abc import Container, Sequence
from enum import Enum
from typing import NamedTuple

from refrt_kernels.cuda.kernel import CudaKernel
from refrt_kernels.views import Memory, View

Touches = frozenset[tuple[Memory, bool]]
"""Blocks of memory, each with whether it is written."""


class Barrier(Enum):
    BLOCK = "The threads of each block wait for each other, which takes nanoseconds."
    GRID = "All blocks meet, which takes about a microsecond."


class Stage(NamedTuple):
    kernel: CudaKernel
    is_spread: bool
    touches: Touches
    swaps: dict[Memory, Memory]
    """Blocks of memory that change places with a spare just before it runs."""


class Test(NamedTuple):
    """An `if` or a `while`. An `if` with no bodies ends the kernel."""

    keyword: str
    condition: View
    bodies: list[list[Item]]


Item = Stage | Test | Barrier


def with_barriers(
    items: Sequence[Item], resident: Container[Memory], pending: Touches = frozenset()
) -> tuple[list[Item], Touches]:
    """`pending` is what some thread may not have done yet. Also returns what is pending afterwards."""
    result: list[Item] = []
    for item in items:
        assert not isinstance(item, Barrier)
        barrier, pending = _before(item, resident, pending)
        if isinstance(item, Test) and item.keyword == "while":
            item, pending = _loop(item, resident, pending)
        elif isinstance(item, Test):
            arms = [with_barriers(body, resident, pending) for body in item.bodies]
            item = item._replace(bodies=[body for body, _ in arms])
            pending = frozenset().union(*(after for _, after in arms)) or pending
        result += [*barrier, item]
    return result, pending


def _before(item: Stage | Test, resident: Container[Memory], pending: Touches) -> tuple[list[Item], Touches]:
    if isinstance(item, Stage):
        other = item.swaps | {spare: memory for memory, spare in item.swaps.items()}
        touches, pending = item.touches, frozenset((other.get(x, x), writes) for x, writes in pending)
    else:
        touches = frozenset({(item.condition.home, False)})
    clashes = [x for x, writes in touches if (x, True) in pending or (writes and (x, False) in pending)]
    if not clashes:
        return [], pending | touches
    if all(memory in resident for memory in clashes):
        return [Barrier.BLOCK], touches | {touch for touch in pending if touch[0] not in resident}
    return [Barrier.GRID], touches


def _loop(loop: Test, resident: Container[Memory], pending: Touches) -> tuple[Test, Touches]:
    """An iteration follows either what precedes the loop or another iteration, so it must suit both."""
    while True:
        body, after = with_barriers(loop.bodies[0], resident, pending)
        barrier, after = _before(loop, resident, after)
        if after <= pending:
            return loop._replace(bodies=[body + barrier]), pending
        pending |= after
