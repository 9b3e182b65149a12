"""Pruning PyLayers.

Both passes run after differentiation. By then the backward program holds its own copy of each
custom backward, so an operand that is dropped here still gets its gradient, and the gradient of a
dropped result is already a tensor of zeros there.
"""

from __future__ import annotations

from dataclasses import replace

from refrt.ir import Node, Program, Value
from refrt.ops.control import PyLayer
from refrt.passes.dead_code import Liveness
from refrt.passes.rewrite import Rewriter


def prune_pylayer_results(program: Program) -> Program:
    """Drop the results that nobody uses, and the part of the forward region that computed them."""
    return _pruned(program, _UsedResults)


def prune_pylayer_operands(program: Program) -> Program:
    """Drop the operands, and their region arguments, that the forward neither reads nor saves."""
    return _pruned(program, _ReadOperands)


def _pruned(program: Program, liveness: type[Liveness]) -> Program:
    if not any(isinstance(node.op, PyLayer) for node in program.body.walk()):
        return program
    return liveness(_ForwardOnly().program(program)).sweep()


class _UsedResults(Liveness):
    def keeps_results(self, node: Node) -> bool:
        return not isinstance(node.op, PyLayer) and super().keeps_results(node)


class _ReadOperands(Liveness):
    def keeps_operands(self, node: Node) -> bool:
        return not isinstance(node.op, PyLayer) and super().keeps_operands(node)


class _ForwardOnly(Rewriter):
    """A backward region refers to operands and results by position, so it cannot outlive pruning."""

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        if isinstance(node.op, PyLayer):
            node = replace(node, op=replace(node.op, graded=()), regions=node.regions[:1])
        return super().node(node, operands)
