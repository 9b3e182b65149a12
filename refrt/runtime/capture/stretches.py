"""Cutting a region into stretches that can be captured, and the nodes between them that cannot."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from refrt.ir import ListType, Node, Op, Program, Region, Value
from refrt.ops import Primitive
from refrt.ops.control import Call, While
from refrt.ops.effects import Callback
from refrt.ops.layout import Size
from refrt.passes.stacks import can_stack, use_stacks
from refrt.runtime.capture.planner import FEW
from refrt.runtime.scheduler import schedule


class Obstacle(NamedTuple):
    """A place where a replay has to come back to Python."""

    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{self.node.name} is not captured with what precedes it: {self.reason}\n{self.node.location}"


@dataclass(frozen=True, eq=False)
class Stretch(Op):
    """Nodes that make one plan. They and their values are those of the region that was cut."""

    name = "stretch"
    body: Region
    sizes_from: tuple[int, ...]
    """The operands that decide sizes. The host reads them, and each value has its own plan."""

    # Each has its own plans. `Op` would compare them by its fields, of which it has none.
    __eq__, __hash__ = object.__eq__, object.__hash__


class _Excerpt(Region):
    """Its arguments have producers, which are outside it."""

    @functools.cached_property
    def graph(self) -> Any:
        return super().graph.subgraph(self.nodes)


def obstacles(program: Program) -> list[Obstacle]:
    """Where and why an optimised program is more than one launch."""
    if can_stack(program):
        program = use_stacks(program, capacity=1)
    return list(_all_obstacles(program.body))


def _all_obstacles(region: Region) -> Iterator[Obstacle]:
    for obstacle in Cut(region).obstacles:
        inner = [found for nested in obstacle.node.regions for found in _all_obstacles(nested)]
        yield from inner or [obstacle]


class Cut:
    """Gives each node a phase. Even phases are captured, and odd ones interpreted.

    A node takes the earliest phase that its operands allow, which makes for few stretches.
    `keep_control` says whether branches and loops may be inside them.
    """

    def __init__(self, region: Region, keep_control: bool = True) -> None:
        self.region, self.keep_control = region, keep_control
        self.obstacles: list[Obstacle] = []
        self.phases: dict[Node | None, int] = {None: 0}
        self.sizes: dict[Node, list[Value]] = {}
        self.from_data: set[Node | None] = set()
        """The nodes whose results are unknown when their own stretch is planned."""
        floor = latest = 0
        for node in schedule(region):
            # The arguments of an excerpt have producers, which are outside it and so have no phase.
            phase = max([floor, *(self.phases.get(operand.producer, 0) for operand in node.operands)])
            if node.has_effects:  # Whatever comes before an effect might fail, and so prevent it.
                phase = max(phase, latest)
            phase = self.phases[node] = self.place(node, phase)
            floor, latest = phase if node.has_effects else floor, max(latest, phase)

    def place(self, node: Node, earliest: int) -> int:
        if reason := self.why_not(node):
            self.obstacles.append(Obstacle(node, reason))
            return earliest | 1
        phase = earliest + earliest % 2

        def is_data(value: Value) -> bool:
            return value.producer in self.from_data and self.phases[value.producer] == phase

        if any(map(is_data, self.sizes[node])):
            self.obstacles.append(Obstacle(node, "a size depends on data"))
            phase += 2
        is_known = _is_small_arithmetic(node) and not any(map(is_data, node.operands))
        if not (is_known or isinstance(node.op, Size) or node.op.is_constant):
            self.from_data.add(node)
        return phase

    def why_not(self, node: Node) -> str:
        """The reason that a node has to be interpreted, if any. Also notes its size operands."""
        if isinstance(node.op, Callback):
            return "it calls Python"
        if any(isinstance(value.type, ListType) for value in (*node.operands, *node.results)):
            return "it uses a list whose length only the run knows"
        if node.regions and not (self.keep_control or isinstance(node.op, Call)):
            return "its shapes are not fixed"
        self.sizes[node] = list(node.op.sizes(node.operands))
        for region in node.regions:
            inner, first = Cut(region), len(node.operands) - len(region.arguments)
            if inner.obstacles:
                return "something inside it cannot be captured"
            needed = inner.deciding_sizes(region.nodes)
            positions = [k for k, argument in enumerate(region.arguments) if argument in needed]
            if isinstance(node.op, While) and positions and positions[0] < len(node.results):
                return "a size changes from one iteration to the next"
            self.sizes[node] += [node.operands[first + k] for k in positions]
        return ""

    def deciding_sizes(self, nodes: list[Node]) -> set[Value]:
        needed: set[Value] = set()
        for node in reversed(nodes):
            needed.update(self.sizes[node])
            if not needed.isdisjoint(node.results) and not isinstance(node.op, Size):
                needed.update(node.operands)
        return needed

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """The region's nodes, with each stretch as one."""
        by_phase: dict[int, list[Node]] = defaultdict(list)
        for node, phase in self.phases.items():
            if node and not node.op.is_constant:
                by_phase[phase].append(node)
        region = self.region
        uses = Counter([*region.results, *(operand for node in region.nodes for operand in node.operands)])
        nodes = []
        for phase, members in sorted(by_phase.items()):
            nodes += members if phase % 2 else [self.stretch(members, uses)]
        return (
            _constants([*region.results, *(operand for node in nodes for operand in node.operands)]) + nodes
        )

    def stretch(self, members: list[Node], uses: Counter[Value]) -> Node:
        inside = Counter(operand for node in members for operand in node.operands)
        nodes = _constants(list(inside)) + members
        made = dict.fromkeys(result for node in nodes for result in node.results)
        operands = [value for value in inside if value not in made]
        results = [value for node in members for value in node.results if uses[value] > inside[value]]
        needed = self.deciding_sizes(members)
        op = Stretch(
            _Excerpt(operands, nodes, results), tuple(k for k, x in enumerate(operands) if x in needed)
        )
        return Node(op, operands, results, [], members[0].location)


def _is_small_arithmetic(node: Node) -> bool:
    sizes = (value.type.size for value in (*node.operands, *node.results))
    return isinstance(node.op, Primitive) and all(size is not None and size <= FEW for size in sizes)


def _constants(values: list[Value]) -> list[Node]:
    producers = dict.fromkeys(value.producer for value in values)
    return [node for node in producers if node and node.op.is_constant]
