"""Making regions: the tracer, the passes and the file reader all build through this class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from refrt.ir.graph import Node, Op, Region, Value
from refrt.ir.location import Location


class Builder:
    """Appends nodes to the innermost of a stack of open regions.

    While a region is open, its nodes may use values from anywhere. `close` then turns those
    values into arguments, so nobody has to list in advance what a branch or a loop will use.
    """

    def __init__(self) -> None:
        self.open_regions = [Region()]
        self.location = Location()
        self.priority = 0
        self.grad_enabled = True

    @property
    def region(self) -> Region:
        return self.open_regions[-1]

    @contextmanager
    def inside(self, region: Region | None = None) -> Iterator[Region]:
        """Build in `region`, or in a new one."""
        self.open_regions.append(region or Region())
        try:
            yield self.region
        finally:
            self.open_regions.pop()

    def follow(self, node: Node) -> None:
        """Give the next nodes the source line and priority of `node`."""
        self.location, self.priority = node.location, node.priority

    def emit(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> Node:
        """Append a node. Its float results get a gradient if an operand does and gradients are on."""
        region = self.open_regions[-1]
        types = op.result_types([operand.type for operand in operands], regions)
        stops = not self.grad_enabled or all(operand.stop_gradient for operand in operands)
        node = Node(op, list(operands), [], list(regions), self.location, self.priority)
        node.results = [Value(type, stops or not type.is_float, "", node, region) for type in types]
        region.nodes.append(node)
        return node

    def apply(self, op: Op, *operands: Value) -> Value:
        """Append a node that has one result, and return that."""
        return self.emit(op, operands).results[0]

    def copy(self, node: Node, operands: Sequence[Value], regions: Sequence[Region] | None = None) -> Node:
        """Append a node like `node` on other operands. Its regions are copied unless new ones are given."""
        if regions is None:
            regions = [self.copy_region(region) for region in node.regions]
        self.follow(node)
        if regions or [x.type for x in operands] != [x.type for x in node.operands]:
            types = node.op.result_types([operand.type for operand in operands], regions)
        else:
            types = [result.type for result in node.results]
        copy = Node(node.op, list(operands), [], list(regions), node.location, node.priority)
        stops, region = not self.grad_enabled, self.open_regions[-1]
        copy.results = [
            Value(type, old.stop_gradient or stops, old.name, copy, region)
            for type, old in zip(types, node.results)
        ]
        region.nodes.append(copy)
        return copy

    def inline(self, region: Region, operands: Sequence[Value]) -> list[Value]:
        """Append a copy of a closed region's nodes, applied to `operands`. Returns its results."""
        values = dict(zip(region.arguments, operands, strict=True))
        for node in region.nodes:
            copy = self.copy(node, [values[operand] for operand in node.operands])
            values.update(zip(node.results, copy.results))
        return [values[result] for result in region.results]

    def copy_region(self, region: Region) -> Region:
        with self.inside() as copy:
            arguments = [copy.add_argument(a.type, a.stop_gradient, a.name) for a in region.arguments]
            copy.results = self.inline(region, arguments)
        return copy

    def close(self, *regions: Region) -> list[Value]:
        """Make regions self-contained, and return the outside values that they use.

        Each region gains one argument per returned value, after those it already has. Constants
        are copied in instead: they cost nothing, and kernels and pictures want them near their users.
        """
        captured: dict[Value, None] = {}
        outsiders = [_outsiders(region) for region in regions]
        for values in outsiders:
            captured.update((value, None) for value in values if not _is_constant(value))
        for region, values in zip(regions, outsiders):
            inside = {v: region.add_argument(v.type, v.stop_gradient, v.name) for v in captured}
            inside.update(_copy_constants(region, [value for value in values if value not in captured]))
            for node in region.nodes:
                node.operands = [inside.get(operand, operand) for operand in node.operands]
            region.results = [inside.get(result, result) for result in region.results]
        return list(captured)


def _outsiders(region: Region) -> list[Value]:
    own = {*region.arguments, *(result for node in region.nodes for result in node.results)}
    used = [*(operand for node in region.nodes for operand in node.operands), *region.results]
    return [value for value in dict.fromkeys(used) if value not in own]


def _is_constant(value: Value) -> bool:
    return value.producer is not None and value.producer.op.is_constant


def _copy_constants(region: Region, constants: list[Value]) -> dict[Value, Value]:
    builder, rest, region.nodes = Builder(), region.nodes, []
    with builder.inside(region):
        copies = {value: builder.copy(value.producer, []).results[0] for value in constants if value.producer}
    region.nodes += rest
    return copies
