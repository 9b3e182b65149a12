"""Taking the tests of indices out of the kernels that use them.

The host has to wait until it knows that a call will not fail. A test by itself seldom needs more
than the call's arguments, so it runs at the very start, and Python goes on while the card works.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from refrt.runtime.capture.plan import Command, Launch
from refrt_kernels.description import Access, Fold, Nest, Require, Store, with_views


def with_checks_apart(commands: Sequence[Command]) -> list[Command]:
    result: list[Command] = []
    for command in commands:
        if not isinstance(command, Launch):
            result.append(type(command)(command.condition, *map(with_checks_apart, command[1:])))
        elif isinstance(command.kernel, Nest):
            result += [Launch(nest, command.node) for nest in _apart(command.kernel)]
        else:
            result.append(command)
    return result


def _apart(nest: Nest) -> list[Nest]:
    """A kernel is harmless whatever its indices, so the work need not wait for the check."""
    check, work = (
        replace(nest, steps=nest.leading_to(step for step in nest.steps if isinstance(step, kind)))
        for kind in (Require, Store)
    )
    reads_less = set(check.reads) < set(nest.reads)
    if not (check.steps and work.steps and reads_less) or any(isinstance(x, Fold) for x in check.steps):
        return [nest]
    return [_as_map(check), work]


def _as_map(nest: Nest) -> Nest:
    """Without the axes along which nothing changes."""
    sizes, views = nest.kept + nest.folded, [step.view for step in nest.steps if isinstance(step, Access)]
    axes = [axis for axis in range(len(sizes)) if any(view.strides[axis] for view in views)]
    kept = tuple(sizes[axis] for axis in axes)
    steps = with_views(nest.steps, lambda view: view.strided(kept, [view.strides[axis] for axis in axes]), {})
    return Nest(kept, (), steps)
