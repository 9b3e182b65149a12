"""Making a failing case as small as it will go: first the nodes, then the sizes, then the digits."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from refrt.ir import InvalidProgram, Node, TensorType
from refrt.ops.control import If
from refrt.oracle.blame import Blame, attempt
from refrt.oracle.case import Case, is_copy, own_nodes
from refrt.oracle.edits import Change, Editor, Resizer, to_contents, to_inputs, to_operand
from refrt.oracle.judge import MARGINAL, Failure, Judge
from refrt.oracle.walking import Visit, visits

MAX_TRIALS = 300
MAX_SECONDS = 30.0
"""The best case so far is kept when either runs out. Only slow backends, and hangs, meet the second."""

Candidates = Iterator[Callable[[], Case]]


class Shrunk(NamedTuple):
    case: Case
    failure: Failure
    is_minimal: bool
    """False if the trials or the time ran out."""


def shrink_case(judge: Judge, blame: Blame) -> Shrunk:
    shrinker = _Shrinker(judge, blame)
    for candidates in (shrinker.fewer_nodes, shrinker.smaller_sizes, shrinker.fewer_nodes):
        while any(map(shrinker.accepts, candidates())):
            pass
    any(map(shrinker.accepts, shrinker.rounder_numbers()))
    return Shrunk(shrinker.case, shrinker.failure, not shrinker.is_spent)


class _Shrinker:
    def __init__(self, judge: Judge, blame: Blame) -> None:
        self.judge, self.arithmetic, self.culprit = judge, judge.arithmetic, blame.node
        self.case, self.failure = blame.case, blame.failure
        self.trials, self.deadline = 0, time.monotonic() + MAX_SECONDS
        self.rejected: set[tuple[str, ...]] = set()
        # An edit can make a loop endless.
        self.limit = 1000 + 20 * sum(1 for _ in visits(self.case.program.body, self.case.arrays))

    @property
    def is_spent(self) -> bool:
        return self.trials >= MAX_TRIALS or time.monotonic() > self.deadline

    def accepts(self, make: Callable[[], Case]) -> bool:
        """Take the candidate if it fails the same way, and still has the blamed node: it must not drift."""
        if self.is_spent:
            return False
        try:
            case = make()
        except (ValueError, InvalidProgram):
            return False
        key = str(case.program), *(str(hash(array.tobytes())) for array in case.arrays)
        if key in self.rejected or not any(map(self.is_culprit, case.program.body.walk())):
            return False
        self.rejected.add(key)
        self.trials += 1
        failure = attempt(self.judge, case, self.failure.kind, limit=self.limit)
        if failure is None or not _is_alike(failure, self.failure):
            return False
        self.case, self.failure = case, failure
        return True

    def is_culprit(self, node: Node) -> bool:
        return is_copy(node, self.culprit)

    def edit(self, changes: dict[Node, Change], kept: list[int] | None = None) -> Callable[[], Case]:
        return partial(Editor(self.case, self.arithmetic, changes).edited, kept)

    def fewer_nodes(self) -> Candidates:
        body = self.case.program.body
        if len(body.results) > 1:
            first = self.failure.output if not self.judge.own_gradients else None
            for position in sorted(range(len(body.results)), key=lambda k: k != first):
                yield self.edit({}, [position])
            for position in range(len(body.results)) if len(body.results) > 2 else ():
                yield self.edit({}, [k for k in range(len(body.results)) if k != position])
        runs: dict[Node, Visit] = {visit.node: visit for visit in visits(body, self.case.arrays)}
        nodes = [node for node in own_nodes(body) if node in runs]
        yield from self.as_inputs([runs[node] for node in nodes if not self.holds_culprit(node)])
        for node in own_nodes(body):
            if node.regions and (self.holds_culprit(node) and not self.is_culprit(node) or node.name == "if"):
                for arm in range(2 if isinstance(node.op, If) else 1):
                    yield self.edit({node: to_contents(arm)})
            for position, operand in enumerate(node.operands):
                if [result.type for result in node.results] == [operand.type]:
                    yield self.edit({node: to_operand(position)})

    def holds_culprit(self, node: Node) -> bool:
        inside = (inner for region in node.regions for inner in region.walk())
        return bool(node.regions) and any(map(self.is_culprit, inside))

    def as_inputs(self, runs: list[Visit]) -> Candidates:
        """Delta debugging: try to do without all of the nodes, then each half, each quarter, and so on."""
        runs = [run for run in runs if all(isinstance(y.type, TensorType) for y in run.node.results)]
        length = len(runs)
        while length:
            for start in range(0, len(runs), length):
                yield self.edit({run.node: to_inputs(run) for run in runs[start : start + length]})
            length //= 2

    def smaller_sizes(self) -> Candidates:
        shapes = [array.shape for array in self.case.arrays]
        for size in sorted({size for shape in shapes for size in shape if size > 1}, reverse=True):
            places = {
                (k, axis) for k, shape in enumerate(shapes) for axis, n in enumerate(shape) if n == size
            }
            groups = [places | {(-1, -1)}, *([{place} for place in sorted(places)] * (len(places) > 1))]
            wrong = [slice(k, k + 1) for k in self.failure.element if k < size]
            windows = [*wrong, slice(1), slice(2), slice(size // 2), slice(size // 2, None), slice(size - 1)]
            for group in groups:
                for window in windows[: None if size < 16 else -1]:
                    if len(range(size)[window]) < size:
                        crop = partial(_crop, group, size, window)
                        yield Resizer(self.case, self.arithmetic, crop).edited

    def rounder_numbers(self) -> Candidates:
        for digits in (0, 1, 2):
            with np.errstate(all="ignore"):
                arrays = [np.round(x, digits) + 0 if x.dtype.kind == "f" else x for x in self.case.arrays]
            yield partial(Case, self.case.program, [self.arithmetic.held(x, x.dtype) for x in arrays])


def _crop(group: set[tuple[int, int]], size: int, window: slice, input: int, axis: int, length: int) -> slice:
    return window if (input, axis) in group and length == size else slice(None)


def _is_alike(new: Failure, old: Failure) -> bool:
    """An error must keep its class, and a wrong value must stay plainly wrong."""
    if new.kind in ("error", "crash"):
        return new.message.split("\n")[0].partition(":")[0] == old.message.split("\n")[0].partition(":")[0]
    return new.excess >= min(old.excess, MARGINAL)
