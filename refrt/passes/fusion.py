"""Joining pointwise ops and reductions into single kernels, so that their values stay in registers."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, groupby
from typing import NamedTuple

from refrt.ir import Node, Program, Region, Shape, Value
from refrt.ops.control import Call
from refrt.ops.creation import Uniform
from refrt.ops.layout import Reshape
from refrt.ops.pointwise import Pointwise
from refrt.ops.reductions import Reduction
from refrt.passes.rewrite import Rewriter
from refrt.passes.structure import emit_call

MAX_NODES = 64
"""A longer kernel runs out of registers, and takes long to compile."""
LARGE = 1 << 16
"""A reduction over this many elements is worth sharing among threads."""


@dataclass(frozen=True)
class Fused(Call):
    """Primitives that run as one kernel. The body says what they mean, and any interpreter can run it."""

    name = "fused"
    region_names = ("body",)


def fuse(program: Program) -> Program:
    """Nothing moves across an effect, and nodes of different priorities stay apart."""
    return _Fuser().program(program)


class Domain(NamedTuple):
    """The loops of a kernel. Shapes line up at their ends, as in broadcasting, so axes count from there."""

    shape: Shape
    folded: tuple[int, ...] = ()

    @property
    def rows(self) -> Shape:
        """The shape of what the reductions give."""
        return _trimmed([1 if at in self.folded else self.shape[at] for at in range(-len(self.shape), 0)])

    def union(self, other: Domain) -> Domain | None:
        """The loops that serve both. Unknown sizes are taken to agree; if not, the run finds out."""
        wide, narrow = (self, other) if self.folded else (other, self)
        fits = narrow == wide or (not narrow.folded and narrow.shape in (wide.shape, wide.rows))
        return wide if fits else None

    @property
    def is_large(self) -> bool:
        """Must threads share the rows of this reduction? Then its users wait for the next kernel."""
        if not self.folded or math.prod(size or 1 for size in self.shape) < LARGE:
            return False
        return self.folded[0] != -len(self.folded) or math.prod(size or 8 for size in self.rows) < 8


def _trimmed(shape: Sequence[int | None]) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))


def domain_of(node: Node) -> Domain | None:
    """None if the node cannot be fused."""
    if isinstance(node.op, Reduction) and node.op.keepdim:
        x = node.operands[0].type
        return Domain(_trimmed(x.shape), tuple(axis - x.rank for axis in node.op.axes))
    if isinstance(node.op, Pointwise | Uniform):
        return Domain(_trimmed(node.results[0].type.shape))
    if isinstance(node.op, Reshape) and len(node.operands) == 1:
        shape = _trimmed(node.op.shape)
        return Domain(shape) if shape == _trimmed(node.operands[0].type.shape) else None
    return None


def find_domains(nodes: Sequence[Node]) -> dict[Node | None, Domain]:
    """A node that works on a reduction's results belongs in the reduction's loops, once per row."""
    domains: dict[Node | None, Domain] = {}
    for node in nodes:
        if own := domain_of(node):
            earlier = (domains[x.producer] for x in node.operands if x.producer in domains)
            wider = (its for its in earlier if own == Domain(its.rows) and its.folded and not its.is_large)
            domains[node] = next(wider, own)
    return domains


@dataclass(eq=False)
class Group:
    domain: Domain | None
    level: int
    """Higher than that of every other group that uses its values. So the groups form no cycle."""
    nodes: list[Node] = field(default_factory=list)


def find_groups(nodes: Sequence[Node], apart: set[Node]) -> dict[Node, Group]:
    """Go backwards, and let each node join those of its users that must run first."""
    groups: dict[Node, Group] = {}
    domains = find_domains([node for node in nodes if node not in apart])
    users: dict[Value, list[Node]] = defaultdict(list)
    for node in reversed(nodes):
        using = list(dict.fromkeys(groups[user] for result in node.results for user in users[result]))
        level = max((group.level for group in using), default=-1)
        first = [group for group in using if group.level == level]
        own = domains.get(node)
        if own and first and (shared := _shared_domain(node, own, first, len(using))):
            group = Group(shared, level, [node, *(member for group in first for member in group.nodes)])
        else:
            # Groups that can grow take the odd levels, so that one that cannot never ties with them.
            group = Group(own, level + 1 + ((level + 1) % 2 != bool(own)), [node])
        groups.update(dict.fromkeys(group.nodes, group))
        for operand in node.operands:
            users[operand].append(node)
    for value, its_users in users.items():
        _join_siblings(value, its_users, groups)
    return groups


def _join_siblings(value: Value, users: list[Node], groups: dict[Node, Group]) -> None:
    """Groups of one level do not need each other. If both read all of `value`, once is enough."""
    latest: dict[tuple[int, int, Domain], Node] = {}
    for user in users:
        group = groups[user]
        if group.domain and group.domain.shape == _trimmed(value.type.shape):
            key = group.level, user.priority, group.domain
            other, latest[key] = groups[latest.get(key, user)], user
            if other is not group and len(group.nodes) + len(other.nodes) <= MAX_NODES:
                other.nodes += group.nodes
                groups.update(dict.fromkeys(group.nodes, other))


def _shared_domain(node: Node, own: Domain, groups: list[Group], all_users: int) -> Domain | None:
    if own.is_large or sum(len(group.nodes) for group in groups) >= MAX_NODES:
        return None
    if any(group.nodes[0].priority != node.priority for group in groups):
        return None
    shared: Domain | None = own
    for group in groups:
        shared = shared.union(group.domain) if shared and group.domain else None
    if not shared and all_users == 1 and domain_of(node) == Domain(()):
        return groups[0].domain  # One number, for one kernel, which works it out before its loops.
    return shared


def ordered_groups(nodes: Sequence[Node], apart: set[Node]) -> Iterator[list[Node]]:
    """The groups in a running order that is as near to program order as it can be."""
    groups, position = find_groups(nodes, apart), {node: index for index, node in enumerate(nodes)}
    users: dict[Group, list[Group]] = defaultdict(list)
    waiting: Counter[Group] = Counter()
    for node in nodes:
        for operand in node.operands:
            if operand.producer in groups and groups[operand.producer] is not groups[node]:
                users[groups[operand.producer]].append(groups[node])
                waiting[groups[node]] += 1
    last = {groups[node]: position[node] for node in nodes}
    ready = sorted(index for group, index in last.items() if not waiting[group])
    while ready:
        group = groups[nodes[heapq.heappop(ready)]]
        yield sorted(group.nodes, key=position.__getitem__)
        for user in users[group]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, last[user])


def _size_arithmetic(region: Region) -> set[Node]:
    """The nodes that work out sizes. Left alone, they are folded away when the shapes are known."""
    found: set[Node | None] = set()
    for node in reversed(region.nodes):
        is_arithmetic = node in found and isinstance(node.op, Pointwise) and not node.results[0].type.rank
        found.update(x.producer for x in (node.operands if is_arithmetic else node.op.sizes(node.operands)))
    return {node for node in found if node}


class _Fuser(Rewriter):
    def region(self, region: Region, operands: Sequence[Value]) -> list[Value]:
        values = dict(zip(region.arguments, operands, strict=True))
        uses = Counter([*region.results, *(operand for node in region.nodes for operand in node.operands)])
        apart = _size_arithmetic(region)
        for has_effects, run in groupby(region.nodes, lambda node: node.has_effects):
            nodes = list(run)
            for group in [[node] for node in nodes] if has_effects else ordered_groups(nodes, apart):
                if all(isinstance(node.op, Reshape) for node in group) or len(group) == 1:
                    self.copy(group, values)
                else:
                    self.join(group, values, uses)
        return [values[result] for result in region.results]

    def copy(self, nodes: list[Node], values: dict[Value, Value]) -> None:
        for node in nodes:
            self.builder.follow(node)
            values.update(zip(node.results, self.node(node, [values[x] for x in node.operands])))

    def join(self, group: list[Node], values: dict[Value, Value], uses: Counter[Value]) -> None:
        inside = Counter(operand for node in group for operand in node.operands)
        escaping = [result for node in group for result in node.results if uses[result] > inside[result]]
        with self.builder.inside() as body:
            self.copy(group, values)
            body.results = [values[result] for result in escaping]
        for old, new in zip(escaping, emit_call(self.builder, Fused(), [], body).results):
            values[old], new.name = new, old.name
