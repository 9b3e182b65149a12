"""Choosing the row of each box.

Left alone, Graphviz starts a frame as high as any one box inside it can go, so consecutive frames
end up side by side like stairs. Here a frame is one tall block, below all that feeds it.
"""

from __future__ import annotations

from collections import defaultdict

from refrt_viz.diagram import Box, Diagram, Frame, Item, Wire


def ends(wire: Wire, is_upward: bool) -> tuple[Box, Box]:
    """The end that is higher on the page, and the lower one."""
    return (wire.target, wire.source) if is_upward != (wire.kind == "repeat") else (wire.source, wire.target)


def ranks(diagram: Diagram) -> dict[Item, int]:
    """Rows count from the top of the page."""
    paths: dict[Item, list[Item]] = {diagram.root: []}
    for frame in diagram.root.walk():
        if isinstance(frame, Frame):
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
            return (
                2 if item.kind == "test" and not diagram.is_upward and item.signature == "if" else 1
            )  # Room for arrows.
        order = item.children[::-1] if diagram.is_upward else item.children
        heights = {child: height(child) for child in order}
        rank.update(dict.fromkeys(order, 0))
        for child in order:
            for other in below[child]:
                rank[other] = max(rank[other], rank[child] + heights[child])
        for child in order[::-1]:  # What could run early, such as a weight's reshape, sinks to its users.
            if rank[child] == 0 and below[child] and child.kind not in ("input", "test", "carried"):
                rank[child] = max(0, min(rank[other] for other in below[child]) - heights[child])
        return max((rank[child] + heights[child] for child in order), default=1)

    height(diagram.root)
    return {item: sum(rank[step] for step in path) for item, path in paths.items()}
