"""Leave only what computes."""

from __future__ import annotations

from refrt.ir import Node, Program, Value
from refrt.ops.control import Composite, PyLayer
from refrt.ops.marks import Mark
from refrt.passes.rewrite import Rewriter


def inline(program: Program) -> Program:
    """Replace composites and PyLayers by their bodies, and drop the marks that steer gradients.

    Every number stays the same, but the result can no longer be differentiated.
    """
    return _Inliner().program(program)


class _Inliner(Rewriter):
    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        if isinstance(node.op, Composite | PyLayer):
            return self.region(node.regions[0], operands)
        return operands[:1] if isinstance(node.op, Mark) else super().node(node, operands)
