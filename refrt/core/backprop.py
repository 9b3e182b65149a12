"""Walking the tape backwards."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import Any

from refrt.core.dispatch import apply, tensor_on
from refrt.core.grad_mode import GradMode
from refrt.core.tape import Step, Track
from refrt.core.tensor import Tensor
from refrt.core.thread import state
from refrt.ops.pointwise import ADD


def backpropagate(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    targets: Sequence[Tensor] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> list[Any]:
    """The gradient of each target, or None. Without targets, add to the `.grad` of every leaf instead."""
    with GradMode(create_graph):  # Gradient rules are ordinary ops, so they can go on the tape too.
        if state.trace is not None:
            return state.trace.backpropagate(outputs, seeds, targets, retain_graph)
        roots = [output._current()._track for output in outputs]
        goals = None if targets is None else [target._current()._track for target in targets]
        walk = Walk(None if goals is None else {goal for goal in goals if goal}, roots)
        for root, seed in zip(roots, seeds, strict=True):
            walk.deliver(root, seed)
        walk.run(retain_graph)
        return [walk.found.get(goal) for goal in goals or ()]


class Walk:
    def __init__(self, goals: set[Track] | None, roots: Sequence[Track | None]) -> None:
        self.goals = goals
        self.useful = None if goals is None else _steps_leading_to(goals, roots)
        self.arrived: dict[Step | None, dict[Track, Tensor]] = {}
        self.latest_first: list[tuple[int, Step]] = []
        self.found: dict[Track | None, Tensor] = {}

    def wants(self, track: Track | None) -> bool:
        if track is None or self.goals is None or self.useful is None:
            return track is not None
        return track in self.goals or track.step in self.useful

    def deliver(self, track: Track | None, gradient: Tensor | None) -> None:
        if track is None or gradient is None:
            return
        if track.step is not None and track.step not in self.arrived:
            heapq.heappush(self.latest_first, (-track.step.time, track.step))
        sums = self.arrived.setdefault(track.step, {})
        sums[track] = apply(ADD, sums[track], gradient) if track in sums else gradient

    def run(self, retain_graph: bool) -> None:
        while self.latest_first:  # All users of a step are later than it, so its gradients are complete.
            _, step = heapq.heappop(self.latest_first)
            arrived = {track: self.finish(track, total) for track, total in self.arrived.pop(step).items()}
            wanted = [self.wants(track) for track in step.inputs]
            if any(wanted):
                for track, gradient, is_wanted in zip(step.inputs, step.pull(arrived, wanted), wanted):
                    self.deliver(track, gradient if is_wanted else None)
                if not retain_graph:
                    step.release()
        for leaf, total in self.arrived.pop(None, {}).items():
            self.finish(leaf, total)

    def finish(self, track: Track, gradient: Tensor) -> Tensor:
        """A tensor's gradient is complete: run its hooks, and hand it to whoever asked."""
        for hook in track.hooks:
            replacement = hook(_own_handle(gradient))
            gradient = gradient if replacement is None else replacement
        if self.goals is not None:
            if track in self.goals:
                self.found[track] = _own_handle(gradient)
        elif track.keeper is not None and (keeper := track.keeper()) is not None:
            old = keeper._grad
            keeper._grad = _own_handle(gradient) if old is None else apply(ADD, old, gradient)
        return gradient


def _own_handle(gradient: Tensor) -> Tensor:
    """`x + y` gives both operands one gradient. Changing `x.grad` in place must not change `y.grad`."""
    current = gradient._current()
    return tensor_on(current._track if state.grad_enabled else None, current._data)


def _steps_leading_to(goals: set[Track], roots: Sequence[Track | None]) -> set[Step]:
    seen: set[Step] = set()
    pending = list(roots)
    while pending:
        track = pending.pop()
        if track is not None and track.step is not None and track.step not in seen:
            seen.add(track.step)
            pending += track.step.inputs
    useful: set[Step] = set()
    for step in sorted(seen, key=lambda step: step.time):
        if any(track in goals or track.step in useful for track in step.inputs if track is not None):
            useful.add(step)
    return useful
