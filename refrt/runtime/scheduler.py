"""Choosing the order in which a region's nodes run.

Every topological order of the region's graph gives the same results, because data and effects are
both edges. A policy only says which of the ready nodes goes next.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence

from refrt.ir import Node, Region, Value


class Policy:
    """Ranks ready nodes. The lowest rank runs first, and ties go to program order."""

    def __init__(self, region: Region) -> None:
        self.region = region

    def rank(self, node: Node) -> float:
        return 0

    def ran(self, node: Node) -> Sequence[Node]:
        """Hear that a node was chosen, and return the nodes whose rank that lowers."""
        return ()


class Priority(Policy):
    """The numbers that the user gave with `scheduling_priority`."""

    def rank(self, node: Node) -> float:
        return node.priority


class CriticalPath(Policy):
    """Start the longest remaining chain first, counting the bytes that its nodes touch."""

    def __init__(self, region: Region) -> None:
        self.remaining: dict[Node, int] = {}
        for node in reversed(region.nodes):
            after = max((self.remaining[user] for user in region.graph.successors(node)), default=0)
            self.remaining[node] = after + sum(map(size_in_bytes, (*node.operands, *node.results)))

    def rank(self, node: Node) -> float:
        return -self.remaining[node]


class LeastMemory(Policy):
    """Greedily run whichever node adds the least to the bytes that are alive."""

    def __init__(self, region: Region) -> None:
        kept = {*region.arguments, *region.results}
        self.readers: dict[Value, set[Node]] = defaultdict(set)
        for node in region.nodes:
            for operand in set(node.operands) - kept:
                self.readers[operand].add(node)

    def rank(self, node: Node) -> float:
        freed = (value for value in set(node.operands) if len(self.readers[value]) == 1)
        return sum(map(size_in_bytes, node.results)) - sum(map(size_in_bytes, freed))

    def ran(self, node: Node) -> Sequence[Node]:
        readers = [self.readers[operand] for operand in set(node.operands)]
        for waiting in readers:
            waiting.discard(node)
        return [last for waiting in readers if len(waiting) == 1 for last in waiting]


POLICIES: dict[str, Callable[[Region], Policy]] = {
    "priority": Priority,
    "program": Policy,
    "critical_path": CriticalPath,
    "least_memory": LeastMemory,
}


def schedule(region: Region, policy: str | Callable[[Region], Policy] = "priority") -> list[Node]:
    """The region's nodes in running order: Kahn's algorithm, with the ready nodes in a heap."""
    if policy == "priority" and not any(node.priority for node in region.nodes):
        return list(region.nodes)  # All ties, so there is no need to build the graph.
    if isinstance(policy, str) and policy not in POLICIES:
        raise ValueError(f"unknown scheduling policy {policy!r}; choose one of {', '.join(POLICIES)}")
    chooser = (POLICIES[policy] if isinstance(policy, str) else policy)(region)
    position = {node: index for index, node in enumerate(region.nodes)}
    waiting_for = dict(region.graph.in_degree())
    ready = sorted((chooser.rank(node), position[node]) for node in region.nodes if not waiting_for[node])
    order = []
    while ready:
        node = region.nodes[heapq.heappop(ready)[1]]
        if waiting_for.pop(node, None) is None:
            continue  # It was queued again at a lower rank, and has run since.
        order.append(node)
        users = list(region.graph.successors(node))
        for user in users:
            waiting_for[user] -= 1
        for other in (*chooser.ran(node), *users):
            if waiting_for.get(other) == 0:
                heapq.heappush(ready, (chooser.rank(other), position[other]))
    return order


def last_uses(region: Region, order: Sequence[Node]) -> list[list[Value]]:
    """For each node of `order`, the values that nothing needs once it has run."""
    needed = set(region.results)
    dead = []
    for node in reversed(order):
        dead.append(
            [value for value in dict.fromkeys((*node.operands, *node.results)) if value not in needed]
        )
        needed.update(node.operands)
    return dead[::-1]


def size_in_bytes(value: Value) -> int:
    """An unknown size counts as 1, and a list as one item."""
    count = value.type.dtype.itemsize
    for size in value.type.shape:
        count *= 1 if size is None else size
    return count


def peak_bytes(region: Region, policy: str = "priority") -> int:
    """The most memory that the values made by this region's nodes hold at once, under a policy."""
    order = schedule(region, policy)
    alive = peak = 0
    for node, dead in zip(order, last_uses(region, order)):
        inside = max((peak_bytes(inner, policy) for inner in node.regions), default=0)
        made = sum(map(size_in_bytes, node.results))
        peak = max(peak, alive + max(made, inside))
        alive += made - sum(size_in_bytes(value) for value in dead if value.producer is not None)
    return peak
