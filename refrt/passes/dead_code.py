"""Removing what no result and no effect depends on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from refrt.ir import Builder, Node, Program, Region, Value
from refrt.ops.control import Composite, If, PyLayer, While


def remove_dead_code(program: Program) -> Program:
    """Drop unused nodes, and the unused results, operands and carried values of branches and loops.

    A PyLayer that is used at all stays whole, since its backward may need what its forward ignores.
    """
    return Liveness(program).sweep()


class Liveness:
    """Marks what is needed, following edges backwards into and out of regions. Each edge is crossed once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.owner: dict[Node | Value, Node | None] = {}
        """For a node or a region's argument, the node whose region it is in."""
        self.position: dict[Value, int] = {}
        self._index(program.body, None)

        self.live: set[Node | Value] = set()
        pending: list[Node | Value] = [*program.body.results, *program.body.arguments]
        pending += (node for node in program.body.walk() if node.op.has_effects)
        while pending:
            item = pending.pop()
            if item not in self.live:
                self.live.add(item)
                pending += self._node_needs(item) if isinstance(item, Node) else self._value_needs(item)

    def keeps_operands(self, node: Node) -> bool:
        return isinstance(node.op, PyLayer) or (isinstance(node.op, Composite) and bool(node.op.inputs))

    def keeps_results(self, node: Node) -> bool:
        return isinstance(node.op, PyLayer) or (isinstance(node.op, Composite) and bool(node.op.inputs))

    def _index(self, region: Region, owner: Node | None) -> None:
        for position, argument in enumerate(region.arguments):
            self.owner[argument], self.position[argument] = owner, position
        for node in region.nodes:
            self.owner[node] = owner
            for position, result in enumerate(node.results):
                self.position[result] = position
            for inner in node.regions:
                self._index(inner, node)

    def _node_needs(self, node: Node) -> Iterator[Node | Value]:
        if owner := self.owner[node]:
            yield owner
        if not node.regions:
            yield from node.operands
        elif isinstance(node.op, If | While):
            yield node.operands[0]
            if isinstance(node.op, While):
                yield node.regions[0].results[0]
        else:
            if self.keeps_operands(node):
                yield from node.regions[0].arguments
            if self.keeps_results(node):
                yield from node.results
            for backward in node.regions[1:]:
                yield from (*backward.arguments, *backward.results)

    def _value_needs(self, value: Value) -> Iterator[Node | Value]:
        k = self.position[value]
        if node := value.producer:
            yield node
            if isinstance(node.op, While):
                yield node.regions[0].arguments[k]
            else:
                yield from (region.results[k] for region in _running(node))
        elif (owner := self.owner[value]) and value.region in _running(owner):
            yield owner.operands[k + isinstance(owner.op, If | While)]
            yield from (region.arguments[k] for region in _running(owner))
            if isinstance(owner.op, While) and k < len(owner.results):
                yield from (owner.regions[0].results[1 + k], owner.results[k])

    def sweep(self) -> Program:
        body = self.program.body
        return self.program.with_body(self._sweep_region(Builder(), body, body.results))

    def _sweep_region(self, builder: Builder, region: Region, results: list[Value]) -> Region:
        with builder.inside() as copy:
            arguments = (argument for argument in region.arguments if argument in self.live)
            values = {a: copy.add_argument(a.type, a.stop_gradient, a.name) for a in arguments}
            for node in region.nodes:
                if node in self.live:
                    kept = self._trimmed(builder, node) if node.regions else node
                    new = builder.copy(kept, [values[operand] for operand in kept.operands], kept.regions)
                    values.update(zip(kept.results, new.results))
            copy.results = [values[result] for result in results]
        return copy

    def _trimmed(self, builder: Builder, node: Node) -> Node:
        """The node without its dead operands and results, and with swept regions."""
        used = [result in self.live for result in node.results]
        read = [argument in self.live for argument in node.regions[0].arguments]
        regions = []
        for region in node.regions:
            mask = [True] * isinstance(node.op, While) + used
            results = _kept(region.results, mask) if region in _running(node) else region.results
            regions.append(self._sweep_region(builder, region, results))
        op = (
            replace(node.op, outputs=sum(used[: node.op.outputs]))
            if isinstance(node.op, PyLayer)
            else node.op
        )
        operands = _kept(node.operands, [True] * isinstance(op, If | While) + read)
        return Node(op, operands, _kept(node.results, used), regions, node.location, node.priority)


def _running(node: Node) -> list[Region]:
    """The regions that take the node's operands. A PyLayer's backward does not."""
    return node.regions[:1] if isinstance(node.op, PyLayer) else node.regions


def _kept(values: list[Value], mask: list[bool]) -> list[Value]:
    return [value for value, keep in zip(values, mask, strict=True) if keep]
