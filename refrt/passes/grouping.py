"""Choosing which nodes share a kernel."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import NamedTuple

from refrt.ir import Node, Shape, Value
from refrt.ops.creation import Uniform
from refrt.ops.layout import Reshape
from refrt.ops.pointwise import ADD, MULTIPLY, NEGATIVE, SUBTRACT, Pointwise
from refrt.ops.reductions import Reduction

MAX_NODES = 64
"""A longer kernel runs out of registers, and takes long to compile."""
LARGE = 1 << 16
"""A reduction over this many elements is worth sharing among threads."""
WORTH_REPEATING, MAX_REPEATED = 1 << 13, 4
"""A tensor of this size is not stored if a chain of so few cheap ops can make it again."""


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
    nodes: list[Node]
    repeated: dict[Node, None] = field(default_factory=dict)
    """Nodes of earlier groups that this one runs again, first."""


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
            limit = MAX_NODES if group.domain.shape else 8  # Scalars save nothing but launches.
            if other is not group and len(group.nodes) + len(other.nodes) <= limit:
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


def repeat_cheap_nodes(nodes: Sequence[Node], groups: dict[Node, Group], stored: set[Value]) -> None:
    """Let a group work out for itself what it can cheaply get from a tensor that is in memory anyway.

    This is how a backward pass comes to keep `x` alone, and not `x / 2` and `x - mean` beside it.
    `stored` has the values that are needed beyond these nodes.
    """
    users: dict[Value, dict[Group, None]] = defaultdict(dict)
    for node in nodes:
        for operand in node.operands:
            if not operand.producer or groups.get(operand.producer) is not groups[node]:
                users[operand][groups[node]] = None
    chains: dict[Value, list[Node]] = {}
    for node in nodes:
        if node.op not in (ADD, SUBTRACT, MULTIPLY, NEGATIVE):
            continue
        (result,), size = node.results, node.results[0].type.size or 0
        sources = {operand for operand in node.operands if operand.type.size == size}
        if size < WORTH_REPEATING or len(sources) != 1 or result in stored:
            continue
        (source,) = sources
        chain = [*chains.get(source, ()), node]
        is_in_memory = source in chains or source in stored or users[source]
        if is_in_memory and len(chain) <= MAX_REPEATED and all(_has_room(x, chain) for x in users[result]):
            chains[result] = chain
            for group in users[result]:
                group.repeated.update((x, None) for x in chain if groups[x] is not group)


def _has_room(group: Group, chain: list[Node]) -> bool:
    return bool(group.domain) and all(node.priority == group.nodes[0].priority for node in chain)


def in_running_order(nodes: Sequence[Node], groups: dict[Node, Group]) -> Iterator[Group]:
    """As near to program order as can be. Each group's nodes are sorted too."""
    position = {node: index for index, node in enumerate(nodes)}
    users: dict[Group, list[Group]] = defaultdict(list)
    waiting: Counter[Group] = Counter()
    for group in dict.fromkeys(groups.values()):
        group.nodes.sort(key=position.__getitem__)
        for operand in (operand for node in (*group.nodes, *group.repeated) for operand in node.operands):
            if operand.producer in groups and groups[operand.producer] is not group:
                users[groups[operand.producer]].append(group)
                waiting[group] += 1
    ready = sorted({position[group.nodes[-1]] for group in groups.values() if not waiting[group]})
    while ready:
        group = groups[nodes[heapq.heappop(ready)]]
        yield group
        for user in users[group]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, position[user.nodes[-1]])
