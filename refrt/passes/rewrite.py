"""The frame that most passes share: copy a program node by node, and change what interests you."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence

from refrt.ir import Builder, Node, Program, Region, Value
from refrt.ops.control import Composite, If, While
from refrt.passes.structure import emit_call, emit_if, emit_while


class Rewriter:
    """Makes an equal program. A pass overrides `node`.

    Nested regions are opened up while they are copied: their nodes see the outside values
    themselves. So whatever a pass knows about a value also holds inside branches and loops.
    """

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()

    def program(self, program: Program) -> Program:
        return program.with_body(self.nested(program.body, len(program.body.arguments), []))

    def region(self, region: Region, operands: Sequence[Value]) -> list[Value]:
        """Rewrite the nodes of `region`, applied to `operands`, into the region being built."""
        values = dict(zip(region.arguments, operands, strict=True))
        self.copy(region.nodes, values)
        return [values[result] for result in region.results]

    def copy(self, nodes: Sequence[Node], values: MutableMapping[Value, Value]) -> None:
        """Rewrite some nodes. `values` has what stands for their operands, and gains their results."""
        for node in nodes:
            self.builder.follow(node)
            results = self.node(node, [values[operand] for operand in node.operands])
            for old, new in zip(node.results, results, strict=True):
                values[old], new.name = new, new.name or old.name

    def nested(self, region: Region, kept: int, outside: Sequence[Value]) -> Region:
        """An open copy that keeps its first `kept` arguments, and reads `outside` for the rest."""
        builder = self.builder
        location, priority = builder.location, builder.priority
        with builder.inside() as copy:
            own = [copy.add_argument(a.type, a.stop_gradient, a.name) for a in region.arguments[:kept]]
            copy.results = self.region(region, [*own, *outside])
        builder.location, builder.priority = location, priority
        return copy

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        """The values that take the place of the node's results."""
        builder = self.builder
        match node.op:
            case If():
                then, otherwise = (self.nested(region, 0, operands[1:]) for region in node.regions)
                return emit_if(builder, operands[0], then, otherwise).results
            case While():
                end = 1 + len(node.results)
                body = self.nested(node.regions[0], len(node.results), operands[end:])
                return emit_while(builder, operands[0], operands[1:end], body).results
            case Composite(inputs=inputs):
                body = self.nested(node.regions[0], len(inputs), operands[len(inputs) :])
                return emit_call(builder, node.op, operands[: len(inputs)], body).results
        regions = [self.nested(region, len(region.arguments), []) for region in node.regions]
        for region in regions:
            builder.close(region)
        return builder.copy(node, operands, regions).results
