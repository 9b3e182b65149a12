"""Choosing the row of each box.

Left alone, Graphviz starts a frame as high as any one box inside it can go, so consecutive frames
end up side by side like stairs. Here a frame is one tall block, below all that feeds it.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Hashable

from refrt_viz.diagram import Box, Diagram, Frame, Item, Wire

SMALL_REGION = 12
"""In boxes."""
_STAY_ON_TOP = "input", "test", "carried", "junction"


def ends(wire: Wire, is_upward: bool) -> tuple[Box, Box]:
    """The end that is higher on the page, and the lower one."""
    return (wire.target, wire.source) if is_upward != (wire.kind == "repeat") else (wire.source, wire.target)


def ranks(diagram: Diagram) -> dict[Box, int]:
    """Rows count from the top of the page."""
    paths: dict[Item, list[Item]] = {diagram.root: []}
    for frame in diagram.root.frames:
        paths |= {child: [*paths[frame], child] for child in frame.children}
    below: dict[Item, list[Item]] = defaultdict(list)
    for wire in diagram.wires:
        upper, lower = (paths[box] for box in ends(wire, diagram.is_upward))
        if siblings := next(((a, b) for a, b in zip(upper, lower) if a is not b), None):
            below[siblings[0]].append(siblings[1])

    rank: dict[Item, int] = {diagram.root: 0}

    def height(item: Item) -> int:
        """Also ranks a frame's children, from its own top."""
        if isinstance(item, Box):
            has_arrows_to_arms = item.signature == "if" and not diagram.is_upward
            return 2 if has_arrows_to_arms else 1
        order = item.children[::-1] if diagram.is_upward else item.children
        heights = {child: height(child) for child in order}
        rank.update(dict.fromkeys(order, 0))
        for child in order:
            for other in below[child]:
                rank[other] = max(rank[other], rank[child] + heights[child])
        for child in order[::-1]:  # What could run early, such as a weight's reshape, sinks to its users.
            if rank[child] == 0 and below[child] and child.kind not in _STAY_ON_TOP:
                rank[child] = max(0, min(rank[other] for other in below[child]) - heights[child])
        return max((rank[child] + heights[child] for child in order), default=1)

    height(diagram.root)
    return {box: sum(rank[step] for step in paths[box]) for box in diagram.root.boxes}


def level_ranks(left: Diagram, right: Diagram) -> dict[Box, int]:
    """Rows for two diagrams, with gaps so that boxes from the same place in the source stand side by side."""
    sides = ranks(left), ranks(right)
    tops = _tops(left.root, sides[0]), _tops(right.root, sides[1])
    pairs = [(row, tops[1][place]) for place, row in tops[0].items() if place in tops[1]]
    lengths = [1 + max(side.values(), default=0) for side in sides]
    rows: tuple[list[int], list[int]] = [], []
    top = 0
    for start, end in itertools.pairwise([(0, 0), *_longest_rising(pairs), (lengths[0], lengths[1])]):
        heights = end[0] - start[0], end[1] - start[1]
        for new, height in zip(rows, heights):
            new += range(top, top + height)
        top += max(heights)
    return {box: new[row] for side, new in zip(sides, rows) for box, row in side.items()}


def _tops(root: Frame, rank: dict[Box, int]) -> dict[Hashable, int]:
    """The first row of each place in the source. A small branch or loop counts as one place."""
    rows: dict[Hashable, list[int]] = defaultdict(list)
    waiting = list(root.children)
    while waiting:
        item = waiting.pop()
        boxes = item.boxes if isinstance(item, Frame) else [item]
        if item.nodes and boxes:
            place = (
                min(node.location for node in item.nodes),
                isinstance(item, Frame) and item.kind != "kernel",
            )
            rows[place] += [rank[box] for box in boxes]
        if isinstance(item, Frame) and (not item.nodes or len(boxes) > SMALL_REGION):
            waiting += item.children
    return {place: min(its) for place, its in rows.items()}


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs that rise in both their numbers."""
    tails: list[tuple[int, int]] = []
    """For each length, the lowest end of such a chain so far."""
    before: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in sorted(set(pairs), key=lambda pair: (pair[0], -pair[1])):
        length = bisect.bisect_left(tails, pair[1], key=lambda tail: tail[1])
        before[pair] = tails[length - 1] if length else None
        if length == len(tails) or tails[length][1] > pair[1]:
            tails[length : length + 1] = [pair]
    chain = tails[-1:]
    while chain and (earlier := before[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]
