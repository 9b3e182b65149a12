"""Finding the first node that a backend gets wrong.

Most faults show when their node runs alone. Those that need company (a fusion, a branch, a late
iteration) are found by bisection: stop the program ever earlier, until it is only just wrong.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from refrt.ir import Node, Region
from refrt.ops.control import Call, If, While
from refrt.oracle.backend import Unsupported
from refrt.oracle.case import Case
from refrt.oracle.judge import Failure, Judge, Kind
from refrt.oracle.probes import alone, can_stand_alone, cut_short
from refrt.oracle.walking import Trail, Turn, Visit, visits
from refrt.passes.split import needing_gradient

BATCH_NODES, BATCH_ELEMENTS = 64, 8_000_000
"""Nodes are tried many at once, since starting a backend may take seconds."""
MAX_VISITS = 2000
"""Past this many, each kind of node is tried only once. Bisection still finds the faults of later runs."""


class Blame(NamedTuple):
    node: Node
    trail: Trail
    case: Case
    """A program that shows the fault."""
    failure: Failure


def attempt(judge: Judge, case: Case, kind: Kind, **limits: int) -> Failure | None:
    """How a program of our own making fails, if it fails in the way that we are after."""
    try:
        return judge(case, **limits).failure(kind) if case.program.body.results else None
    except (Unsupported, ArithmeticError, IndexError, ValueError):
        return None


def blame_alone(judge: Judge, case: Case, kind: Kind, repeats: int = MAX_VISITS) -> Blame | None:
    """The first node that is wrong by itself."""
    return _first_wrong(judge, _suspects(visits(case.program.body, case.arrays), repeats), kind)


def _suspects(everything: Iterable[Visit], repeats: int) -> Iterator[Visit]:
    seen: set[Hashable] = set()
    for number, visit in enumerate(everything):
        node = visit.node
        if can_stand_alone(node) and not isinstance(node.op, If | While):
            signature = (
                node.op,
                *((value.type, array.shape) for value, array in zip(node.operands, visit.operands)),
            )
            if number < repeats or signature not in seen:
                seen.add(signature)
                yield visit


def _first_wrong(judge: Judge, suspects: Iterable[Visit], kind: Kind) -> Blame | None:
    for batch in _batches(suspects):
        if found := _search(judge, batch, kind):
            return found
    return None


def _batches(suspects: Iterable[Visit]) -> Iterator[list[Visit]]:
    batch: list[Visit] = []
    elements = 0
    for visit in suspects:
        batch.append(visit._replace(results=[]))
        elements += sum(array.size for array in (*visit.operands, *visit.results))
        if len(batch) == BATCH_NODES or elements > BATCH_ELEMENTS:
            yield batch
            batch, elements = [], 0
    if batch:
        yield batch


def _search(judge: Judge, batch: Sequence[Visit], kind: Kind) -> Blame | None:
    case = alone(batch, judge.arithmetic)
    try:
        outcome = judge(case)
    except (Unsupported, ArithmeticError, IndexError, ValueError):  # Rounded operands may not suit a node.
        failure = None
    else:
        failure = outcome.failure(kind)
        if not failure and all(other.output is not None for other in outcome.failures):
            return None
    if len(batch) == 1:
        return _innermost(judge, batch[0], case, failure) if failure else None
    # A wrong result points at its node. A crash could be anyone's, and may hide what we are after.
    if failure and failure.output is not None:
        suspect = _owner(judge, batch, failure.output)
        parts = [batch[suspect : suspect + 1], batch[suspect + 1 :]]
    else:
        parts = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return next(filter(None, (_search(judge, part, kind) for part in parts if part)), None)


def _owner(judge: Judge, batch: Sequence[Visit], output: int) -> int:
    def outputs(node: Node) -> int:
        return len(needing_gradient([*{*node.operands}]) if judge.own_gradients else node.results)

    return bisect.bisect(list(itertools.accumulate(outputs(visit.node) for visit in batch)), output)


def _innermost(judge: Judge, visit: Visit, case: Case, failure: Failure) -> Blame:
    """A composite is to blame only if the nodes of its body are all right."""
    node, trail = visit.node, visit.trail
    if isinstance(node.op, Call):
        inside = visits(node.regions[0], visit.operands, (*trail, Turn(node)))
        if found := _first_wrong(judge, _suspects(inside, MAX_VISITS), failure.kind):
            return found
    return Blame(node, trail, case, failure)


def blame_in_place(judge: Judge, case: Case, failure: Failure) -> Blame | None:
    """The node after which the program first goes wrong, with all that comes before left as it is."""
    body = case.program.body
    if found := _Bisection(judge, case, failure.kind).region(body, ()):
        return found
    # Some faults depend on just which values are returned. Then the wrong one's maker has to answer for it.
    case = Case(case.program, case.arrays)
    if not body.nodes or not (again := attempt(judge, case, failure.kind)):
        return None
    maker = None if again.output is None or judge.own_gradients else body.results[again.output].producer
    return Blame(maker or body.nodes[-1], (), case, again)


class _Bisection:
    def __init__(self, judge: Judge, case: Case, kind: Kind) -> None:
        self.judge, self.case, self.kind = judge, case, kind
        self.tried: dict[tuple[Trail, int], tuple[Case, Failure | None]] = {}

    def fails(self, trail: Trail, count: int) -> bool:
        if (trail, count) not in self.tried:
            shorter = cut_short(self.case, trail, count)
            self.tried[trail, count] = shorter, attempt(self.judge, shorter, self.kind)
        return self.tried[trail, count][1] is not None

    def region(self, region: Region, trail: Trail) -> Blame | None:
        nodes = region.nodes
        if not self.fails(trail, len(nodes)):
            return None
        index = bisect.bisect_left(range(1, len(nodes)), True, key=lambda count: self.fails(trail, count))
        shorter, failure = self.tried[trail, index + 1]
        assert failure is not None
        return self.inside(nodes[index], trail) or Blame(nodes[index], trail, shorter, failure)

    def inside(self, node: Node, trail: Trail) -> Blame | None:
        if not isinstance(node.op, If | While) or self.kind not in ("wrong value", "wrong type"):
            return None  # A loop that is cut short still runs its whole body, so it would crash all the same.
        run = visits(self.case.program.body, self.case.arrays)
        turns = next(visit.turns for visit in run if visit.node is node and visit.trail == trail)
        if isinstance(node.op, If):
            return self.region(node.regions[turns], (*trail, Turn(node, turns)))
        (body,) = node.regions
        first = bisect.bisect_left(
            range(turns), True, key=lambda number: self.fails((*trail, Turn(node, number)), len(body.nodes))
        )
        return self.region(body, (*trail, Turn(node, first))) if first < turns else None
