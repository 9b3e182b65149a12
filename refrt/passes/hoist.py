"""Moving work out of loops."""

from __future__ import annotations

from collections.abc import Sequence

from refrt.ir import Node, Program, Region, Value
from refrt.ops import Primitive
from refrt.ops.control import While
from refrt.passes.rewrite import Rewriter


def hoist(program: Program) -> Program:
    """Compute before a loop whatever is the same in every iteration.

    The loop may not run at all, so only nodes that cannot fail are moved. With unknown sizes, any can.
    """
    return _Hoister(program).program(program)


class _Hoister(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.bodies = {node.regions[0] for node in program.body.walk() if isinstance(node.op, While)}
        self.is_body = [False]
        """For each of the builder's open regions."""

    def nested(self, region: Region, kept: int, outside: Sequence[Value]) -> Region:
        self.is_body.append(region in self.bodies)
        copy = super().nested(region, kept, outside)
        self.is_body.pop()
        return copy

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        regions, depth = self.builder.open_regions, len(self.is_body) - 1
        if not (self.is_body[depth] and _is_safe(node)):
            return super().node(node, operands)
        while self.is_body[depth] and all(operand.region is not regions[depth] for operand in operands):
            depth -= 1
        with self.builder.inside(regions[depth]):
            return super().node(node, operands)


def _is_safe(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Primitive) or op.skeleton is None:
        return op.is_constant
    return not op.may_fail and all(value.type.is_static for value in (*node.operands, *node.results))
