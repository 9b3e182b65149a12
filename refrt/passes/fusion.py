"""Joining pointwise ops and reductions into single kernels, so that their values stay in registers."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from refrt.ir import Node, Program, Region, Value
from refrt.ops.control import Call
from refrt.ops.layout import Reshape
from refrt.ops.pointwise import Pointwise
from refrt.passes.grouping import Group, find_groups, in_running_order, repeat_cheap_nodes
from refrt.passes.rewrite import Rewriter
from refrt.passes.structure import emit_call


@dataclass(frozen=True)
class Fused(Call):
    """Primitives that run as one kernel. The body says what they mean, and any interpreter can run it."""

    name = "fused"
    region_names = ("body",)


def fuse(program: Program) -> Program:
    """Nothing moves across an effect, and nodes of different priorities stay apart.

    A fused node may be left with results that nobody uses, for dead code removal to find.
    """
    return _Fuser().program(program)


def _size_arithmetic(region: Region) -> set[Node]:
    """The nodes that work out sizes. Left alone, they are folded away when the shapes are known."""
    found: set[Node | None] = set()
    for node in reversed(region.nodes):
        is_arithmetic = node in found and isinstance(node.op, Pointwise) and not node.results[0].type.rank
        found.update(x.producer for x in (node.operands if is_arithmetic else node.op.sizes(node.operands)))
    return {node for node in found if node}


def _operands(nodes: Iterable[Node]) -> Counter[Value]:
    return Counter(operand for node in nodes for operand in node.operands)


class _Fuser(Rewriter):
    def region(self, region: Region, operands: Sequence[Value]) -> list[Value]:
        values = dict(zip(region.arguments, operands, strict=True))
        uses, apart = _operands(region.nodes) + Counter(region.results), _size_arithmetic(region)
        for has_effects, run in groupby(region.nodes, lambda node: node.has_effects):
            nodes = list(run)
            if has_effects:
                self.copy(nodes, values)
                continue
            groups, here = find_groups(nodes, apart), _operands(nodes)
            beyond = {result for node in nodes for result in node.results if uses[result] > here[result]}
            repeat_cheap_nodes(nodes, groups, beyond)
            uses.update(_operands(node for group in set(groups.values()) for node in group.repeated))
            for group in in_running_order(nodes, groups):
                members = [*group.repeated, *group.nodes]
                if len(members) == 1 or all(isinstance(node.op, Reshape) for node in members):
                    self.copy(members, values)
                else:
                    self.join(group, values, uses)
        return [values[result] for result in region.results]

    def join(self, group: Group, values: dict[Value, Value], uses: Counter[Value]) -> None:
        inside, own = _operands(group.nodes), ChainMap({}, values)
        escaping = [
            result for node in group.nodes for result in node.results if uses[result] > inside[result]
        ]
        with self.builder.inside() as body:
            self.copy([*group.repeated, *group.nodes], own)
            body.results = [own[result] for result in escaping]
        for old, new in zip(escaping, emit_call(self.builder, Fused(), [], body).results):
            values[old], new.name = new, old.name
