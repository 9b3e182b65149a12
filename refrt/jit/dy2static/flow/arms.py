"""Tracing a piece of code into a region of its own, and undoing what it did to Python's state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from refrt.core import state
from refrt.ir import Region
from refrt.jit.dy2static.errors import ESCAPES, RAISED, Unreachable, refuse
from refrt.jit.dy2static.state.journal import Entries
from refrt.jit.dy2static.state.tracer import Trace
from refrt.jit.dy2static.values.effects import raise_unless
from refrt.passes.structure import literal

MAX_DEPTH = 100
"""How deeply branches and loops on tensors may nest. A recursion on a tensor gets here at once."""


@dataclass
class Arm:
    region: Region
    changes: Entries = field(default_factory=dict)
    """What each object that the code wrote to had become."""
    result: Any = None
    error: BaseException | None = None
    """What the code always raises, if it does. The region then ends with that."""


def trace_arm(
    trace: Trace, function: Callable[[], Any], region: Region | None = None, roots: Sequence[Any] = ()
) -> Arm:
    """`roots` lead to all that the code can reach. By default that is `function` itself."""
    if len(trace.builder.open_regions) > MAX_DEPTH:
        refuse(
            f"Branches on tensors are nested more than {MAX_DEPTH} deep. A recursion that a tensor ends "
            "has no bottom while it is traced.",
            "write it as a `while` loop",
        )
    grad_enabled, consumed = state.grad_enabled, len(trace.journal.consumed)
    with trace.builder.inside(region) as inside, trace.journal.scope() as changes:
        arm = Arm(inside, changes)
        try:
            arm.result = function()
        except Unreachable as error:
            arm.error = error
        except ESCAPES:
            raise
        except RAISED as error:
            arm.error = error
            raise_unless(trace, literal(trace.builder, False), error)
    if state.grad_enabled != grad_enabled:
        refuse(
            "Gradients are switched on or off only if a tensor says so.", "use `with set_grad_enabled(...)`"
        )
    older = trace.older(*roots or [function])
    for changed, at in trace.journal.consumed[consumed:]:
        if changed in older:
            problem = (
                f"A tensor decides whether this {type(changed).__name__} changes, and that cannot be traced."
            )
            refuse(problem, "use a list or a tensor in its place", at)
    return arm


@contextmanager
def resumed(trace: Trace, arm: Arm) -> Iterator[None]:
    """Be at the end of an arm again, for a moment."""
    with trace.builder.inside(arm.region), trace.journal.scope():
        trace.journal.apply(arm.changes.values())
        yield
