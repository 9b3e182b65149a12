"""The facts in a schedule picture: order, stretches, live memory and parallel branches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from refrt.ir import Node, Program, Region
from refrt.ops.control import Call
from refrt.runtime.capture.stretches import Cut
from refrt.runtime.scheduler import last_uses, schedule, size_in_bytes
from refrt_viz import wording
from refrt_viz.diagram import Box, Diagram, Frame, Item, nodes_of
from refrt_viz.sketch import Sketch

MOST_BRANCHES = 4
INTERPRETED = 0


class Timeline(Sketch):
    """A sketch in running order, which notes for each node what the compiled backends do with it."""

    opens_kernels = False

    def __init__(self, program: Program, title: str) -> None:
        super().__init__(program, title, shows_gradients=False)
        self.orders: dict[Region, list[Node]] = {}
        self.stretch: dict[Node, int] = {}
        """The number of the captured stretch that a node is in, or `INTERPRETED`."""
        self.reasons: dict[Node, str] = {}
        self.live_bytes: dict[Node, int] = {}
        self.stretch_numbers = itertools.count(1)
        self.follow(program.body, INTERPRETED, 0)

    def order(self, region: Region) -> Sequence[Node]:
        return self.orders.get(region, region.nodes)

    def follow(self, region: Region, outer_stretch: int, alive: int) -> None:
        order = schedule(region)
        phases: dict[Node | None, int] = {}
        if outer_stretch == INTERPRETED:
            cut = Cut(region)
            self.reasons.update(cut.obstacles)
            phases = cut.phases
            order = sorted(order, key=phases.__getitem__)
        self.orders[region] = order
        numbers: dict[int, int] = defaultdict(self.stretch_numbers.__next__)
        for node, dead in zip(order, last_uses(region, order)):
            starts_none = not phases or phases[node] % 2 or node.op.is_constant  # Odd phases are interpreted.
            self.stretch[node] = outer_stretch if starts_none else numbers[phases[node]]
            for inner in node.regions[: 1 if isinstance(node.op, Call) else None]:
                self.follow(inner, self.stretch[node], alive)
            self.live_bytes[node] = alive = alive + sum(map(size_in_bytes, node.results))
            alive -= sum(size_in_bytes(value) for value in dead if value.producer)

    def steps(self, diagram: Diagram) -> list[Step]:
        """One for each line of the picture. `diagram` is this sketch, folded."""
        steps = list(self._steps(diagram.root, 0))
        _branch_out(steps, diagram)
        return steps

    def _steps(self, frame: Frame, indent: int) -> Iterator[Step]:
        for item in frame.children:
            if isinstance(item, Box) and (item.kind == "test" or not item.nodes):
                continue
            nodes = [node for node in nodes_of(item) if node in self.stretch]
            if not nodes:
                continue
            is_heading = isinstance(item, Frame)
            stretches = sorted({self.stretch[node] for node in (nodes[:1] if is_heading else nodes)})
            live = None if is_heading else max((self.live_bytes[node] for node in nodes), default=None)
            reason = self.reasons.get(item.nodes[0], "") if item.nodes else ""
            caption = wording.caption(item, frame.layer) if isinstance(item, Box) else ""
            yield Step(item, indent, stretches, live, reason, caption)
            if isinstance(item, Frame):
                yield from self._steps(item, indent + 1)


@dataclass(eq=False)
class Step:
    item: Item
    indent: int
    stretches: list[int]
    live_bytes: int | None
    reason: str
    """Why a captured stretch has to end here, if it does."""
    caption: str = ""
    run: tuple[Step, ...] = field(default=(), repr=False)
    """The steps that it may overlap with, and itself. A heading has none."""
    branch: int = 0
    after: list[Step] = field(default_factory=list)
    """The step before it on its branch, and those of other branches that it waits for."""


def _branch_out(steps: list[Step], diagram: Diagram) -> None:
    """Only the steps of one stretch, with no branch or loop between them, can overlap."""
    incoming = diagram.incoming()
    runs: list[list[Step]] = [[]]
    piece: object = None
    owner: dict[int, Item | None] = {-1: None}
    for step in steps:
        outer = owner[step.indent - 1]
        if isinstance(step.item, Frame):
            owner[step.indent] = outer if step.item.kind in ("layer", "run") else step.item
        elif (
            piece == (outer, step.stretches) and len(step.stretches) == 1 and step.stretches[0] != INTERPRETED
        ):
            runs[-1].append(step)
        else:
            runs.append([step])
            piece = outer, step.stretches
    for run in map(tuple, runs):
        step_of = {step.item: step for step in run}
        needs: dict[Step, list[Step]] = {}
        for step in run:
            assert isinstance(step.item, Box)
            step.run = run
            sources = dict.fromkeys(step_of.get(wire.source) for wire in incoming[step.item])
            needs[step] = [need for need in sources if need and need in needs]
        _assign_branches(needs)


def _assign_branches(needs: dict[Step, list[Step]]) -> None:
    """The longest chain is the trunk. Any other step takes the branch on which it can start soonest."""
    trunk = _longest_chain(needs)
    tails: list[Step | None] = [None] * MOST_BRANCHES
    ends: dict[Step | None, int] = {None: 0}
    earlier: dict[Step, set[Step]] = {}
    for step, its in needs.items():
        ready = max((ends[need] for need in its), default=0)
        choices = [0] if step in trunk else range(1, MOST_BRANCHES)
        start, _, step.branch = min((max(ready, ends[tails[k]]), tails[k] not in its, k) for k in choices)
        waits = list(dict.fromkeys(filter(None, [tails[step.branch], *its])))
        implied = set[Step]().union(*(earlier[wait] for wait in waits))
        step.after = [wait for wait in waits if wait not in implied]
        earlier[step], ends[step], tails[step.branch] = implied.union(waits), start + 1, step


def _longest_chain(needs: dict[Step, list[Step]]) -> set[Step]:
    lengths: dict[Step, int] = {}
    for step, its in needs.items():
        lengths[step] = 1 + max(map(lengths.__getitem__, its), default=0)
    chain, candidates = set(), list(needs)
    while candidates:
        chain.add(step := max(candidates, key=lengths.__getitem__))
        candidates = needs[step]
    return chain
