"""`while` and `for`. A loop runs in Python until its test is a tensor, and becomes a node from there on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

from refrt.core import Scalar, constant
from refrt.ir import Region, Value, user_location
from refrt.jit.dy2static.errors import ConversionError, refuse
from refrt.jit.dy2static.flow.arms import Arm, trace_arm
from refrt.jit.dy2static.flow.branches import Thunk, casewise, if_, not_, truth
from refrt.jit.dy2static.flow.outcome import Outcome
from refrt.jit.dy2static.state.markers import Poison
from refrt.jit.dy2static.state.tracer import Trace, current_trace
from refrt.jit.dy2static.values.protocols import iterable
from refrt.jit.dy2static.values.sequences import Counted, counted, counted_range, is_counted
from refrt.passes.structure import emit_while

MAX_ATTEMPTS = 12
"""How often a body is traced in search of what the loop carries. Two or three is usual."""
MAX_UNROLLED = 2000
"""How many iterations of a Python loop may follow a `break` on a tensor."""
WORTH_A_LOOP = 8
"""A `range` with a `break` on a tensor becomes a loop node if more iterations than this remain."""


def while_(test: Thunk, body: Thunk, may_peel: bool = True) -> None:
    def once_and_then_again() -> None:
        body()
        while_(test, body, may_peel=False)

    while (holds := truth(test())) is True:
        body()
    if isinstance(holds, Scalar) and not _trace_loop(current_trace(), holds, test, body, may_peel):
        # A variable starts as a placeholder, such as None. After one iteration it has its real type.
        if_(holds, once_and_then_again)


def _trace_loop(trace: Trace, holds: Scalar, test: Thunk, body: Thunk, may_peel: bool) -> bool:
    """Emit a loop node, or return False to ask for the first iteration to be traced on its own.

    What the loop carries is found by trying. Trace the body, and merge what it leaves with the state
    before the loop. Trace it again from that merged state, until merging has nothing new to say.
    """
    condition, entry = trace.value(holds), None
    for _ in range(MAX_ATTEMPTS):
        try:
            arm, again = _trace_iteration(trace, entry, test, body)
        except ConversionError:
            if may_peel and _was_doubted(trace, entry):
                return False
            raise
        if arm.error is not None or (may_peel and _was_doubted(trace, entry)):
            if may_peel:
                return False
            raise ConversionError(f"This loop on a tensor always fails: {arm.error!r}\n{user_location()}")
        outcome = Outcome(trace, (Arm(trace.builder.region), arm), [test, body], is_loop=True)
        if entry is not None and outcome.merger.outline == entry.merger.outline:
            initial, following = outcome.merger.sides
            arm.region.results = [again, *following]
            outcome.commit(emit_while(trace.at_user(), condition, initial, arm.region))
            return True
        entry = outcome
    refuse(
        "What this loop on a tensor carries changes its structure in every iteration.",
        "keep each variable's structure fixed, and collect results in a flat list",
    )


def _trace_iteration(trace: Trace, entry: Outcome | None, test: Thunk, body: Thunk) -> tuple[Arm, Value]:
    region = Region()

    def iteration() -> Value:
        if entry is not None:
            entry.commit(region)
        body()
        holds = truth(test())
        return current_trace().value(constant(holds) if isinstance(holds, bool) else holds)

    arm = trace_arm(trace, iteration, region, roots=[test, body])
    again, arm.result = arm.result, None
    return arm, again


def _was_doubted(trace: Trace, entry: Outcome | None) -> bool:
    return entry is not None and any(id(doubt) in trace.doubts_read for doubt in entry.merger.doubts)


@casewise
def for_(items: Any, body: Callable[[Any], Any], running: Thunk = lambda: True) -> None:
    """`running` is the flag that the loop's `break` and `return` clear."""
    if is_counted(items):
        _for_counted(counted(items), body, running)
        return
    iterator = iter(iterable(items))
    for item in iterator:
        current_trace().require_sound(item if type(item) is Poison else None)
        body(item)
        if (holds := truth(running())) is False:
            return
        if holds is not True:
            _after_tensor_break(iterator, body, running)
            problem = "A tensor decided how far {} was consumed by this loop."
            current_trace().journal.override(iterator, Poison(problem, "use a list", user_location()))
            return


def any_true(items: Any, test: Callable[[Any], Any]) -> Any:
    """`any(map(test, items))`, which stops at the first that passes."""
    looking = CellType(True)

    def visit(item: Any) -> None:
        fails = not_(test(item))
        current_trace().will_write(looking)
        looking.cell_contents = fails

    for_(items, visit, lambda: looking.cell_contents)
    return not_(looking.cell_contents)


def _for_counted(items: Counted, body: Callable[[Any], Any], running: Thunk) -> None:
    position = CellType(Scalar(constant(0)._data))

    def step() -> None:
        index = Scalar(position.cell_contents._data)
        index.is_natural = True  # So a slice from here needs no wrapping round.
        current_trace().will_write(position)
        position.cell_contents = index + 1
        body(items.at(index))

    while_(lambda: (position.cell_contents < items.length()) & truth(running()), step)


def _after_tensor_break(iterator: Iterator[Any], body: Callable[[Any], Any], running: Thunk) -> None:
    """The rest of a Python loop, now that only the running program knows whether it goes on."""
    rest = _remaining_range(iterator)
    if rest is not None and rest[WORTH_A_LOOP:]:
        try:
            _for_counted(counted_range(rest.start, rest.stop, rest.step), body, running)
            return
        except ConversionError:  # Perhaps the body needs its index in Python, to pick a Layer, say.
            if rest[MAX_UNROLLED:]:
                raise
    iterator, exhausted = iterator if rest is None else iter(rest), False

    def step() -> None:
        nonlocal exhausted
        for item in iterator:  # A generator's own effects belong inside the branch too.
            body(item)
            return
        exhausted = True

    for _ in range(MAX_UNROLLED):
        if_(running(), step)
        if exhausted or truth(running()) is False:
            return
    refuse(
        f"This loop has a `break` on a tensor, and more than {MAX_UNROLLED} items left.",
        "loop over a `range`, or use `while`",
    )


def _remaining_range(iterator: Iterator[Any]) -> range | None:
    if isinstance(iterator, itertools.count):
        first, second = next(iterator), next(iterator)
        return range(first, 2**62 if second > first else -(2**62), second - first)
    if type(iterator) is type(iter(range(0))):
        recipe: Any = iterator.__reduce__()
        _, (whole,), *consumed = recipe
        return whole[next(iter(consumed), 0) :]
    return None
