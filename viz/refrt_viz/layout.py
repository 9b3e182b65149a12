"""The process in which Graphviz runs. Its layout cannot be interrupted, but a process can.

It is run as a script, so that it starts without NumPy or refrt. It reads a format and a list of
DOT texts, and writes a list of files.

Some things are done between layout and rendering, since `dot` does them badly: it runs wires through
the titles of frames, and it would tear two programs apart to shorten the wires from one to the other.
"""

from __future__ import annotations

import itertools
import pickle
import sys
from collections.abc import Iterator
from typing import NamedTuple

from pygraphviz import AGraph, Node

Point = tuple[float, float]
"""In points, with y growing upwards."""
ARROW, CLEARANCE, FRAME_MARGIN = 6, 4, 8


class Rectangle(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


def render(source: str, format: str) -> bytes:
    graph = AGraph(string=source)
    if graph.graph_attr.get("layout") != "nop2":  # Which means that all has its place already.
        bridges = [edge for edge in graph.edges(keys=True) if str(edge[2]).startswith("bridge")]
        looks = [dict(graph.get_edge(*edge).attr) for edge in bridges]
        for edge in bridges:
            graph.delete_edge(*edge)
        graph = AGraph(string=graph.draw(format="dot", prog="dot").decode())
        move_titles(graph)
        level_headings(graph)
        for (tail, head, _), look in zip(bridges, looks):
            add_bridge(graph, tail, head, look)
    return graph.draw(format=format, prog="nop2")


def move_titles(graph: AGraph) -> None:
    """Slide each frame's title to the right, to the first place where the fewest wires cross it."""
    wires = [list(_along(edge.attr["pos"])) for edge in graph.edges() if edge.attr.get("pos")]
    for frame in _frames(graph):
        attributes = frame.graph_attr
        if not attributes.get("slack") or not attributes.get("lp"):
            continue
        (x, y), bounds = _point(attributes["lp"]), _bounds(frame)
        width, height = 72 * float(attributes["lwidth"]), 72 * float(attributes["lheight"])
        start, length = x - width / 2, width - float(attributes["slack"])
        crossings = [at for wire in wires for at, level in wire if abs(level - y) < height / 2]
        shift = min(
            range(0, max(1, int(bounds.right - CLEARANCE - start - length)), 2),
            key=lambda shift: sum(-CLEARANCE < at - start - shift < length + CLEARANCE for at in crossings),
        )
        attributes["lp"] = f"{x + shift},{y}"


def level_headings(graph: AGraph) -> None:
    """Panels that stand side by side have their headings at the height of the highest."""
    panels = [frame.graph_attr for frame in graph.subgraphs() if frame.graph_attr.get("lp")]
    if graph.graph_attr.get("newrank") and panels:
        tops = [_point(panel["lp"])[1] + 36 * float(panel["lheight"]) for panel in panels]
        for panel, top in zip(panels, tops):
            x, y = _point(panel["lp"])
            panel["lp"] = f"{x},{y + max(tops) - top}"


def add_bridge(graph: AGraph, tail: str, head: str, look: dict[str, str]) -> None:
    """A wire between a box and a line of the table that stands beside the box's panel."""
    is_inward = "headport" in look
    table, box = map(graph.get_node, (head, tail) if is_inward else (tail, head))
    line = int(look.pop("headport" if is_inward else "tailport"))
    area, side = _rectangle(table), 1 if is_inward else -1
    y = area.top - (area.top - area.bottom) * (line + 0.5) / int(table.attr["lines"])
    points = _way_out(graph, box, side)
    (x0, y0), x = points[-1], area.left if is_inward else area.right
    points += [((x0 + x) / 2, y0), ((3 * x0 + x) / 4 if is_inward else (x0 + x) / 2, y), (x, y)]
    points = points if is_inward else points[::-1]
    (x0, y0), tip = points[-2:]
    points[-1] = (tip[0] - ARROW, tip[1]) if y0 == tip[1] else (tip[0], tip[1] - ARROW)
    pos = " ".join(f"{x:.1f},{y:.1f}" for x, y in [tip, *points])
    graph.add_edge(tail, head, key=f"line{line}", pos=f"e,{pos}", **look)


def _way_out(graph: AGraph, box: Node, side: int) -> list[Point]:
    """Bezier points from a box to one side of its panel, 1 for the right. They pass under its neighbours."""
    panel = next(frame for frame in graph.subgraphs() if frame.name.startswith("cluster") and box in frame)
    own, bounds, (x, y) = _rectangle(box), _bounds(panel), _point(box.attr["pos"])
    start, end = (own.right, bounds.right) if side > 0 else (own.left, bounds.left)
    places = ((node, _point(node.attr["pos"])) for node in panel.nodes() if node.attr["shape"] != "point")
    in_the_way = [_rectangle(node) for node, (at, level) in places if level == y and (at - x) * side > 0]
    if not in_the_way:
        return [(start, y), (start, y), (end, y), (end, y)]
    lowest = min(one.bottom for one in [own, *in_the_way])
    x, y = start - 14 * side, lowest - FRAME_MARGIN - 2 - 3 * min(len(in_the_way), 2)
    return [(x, own.bottom), (x, y), (x, y), (start, y), (start, y), (end, y), (end, y)]


def _frames(graph: AGraph) -> Iterator[AGraph]:
    for inner in graph.subgraphs():
        yield inner
        yield from _frames(inner)


def _along(pos: str) -> Iterator[Point]:
    """Points on a wire, a few apart. `pos` has Bezier points, and `e,` or `s,` before an arrow's tip."""
    words = pos.replace("\\\n", "").split()
    yield from (_point(word[2:]) for word in words if word[0] in "es")
    points = [_point(word) for word in words if word[0] not in "es"]
    for start in range(0, len(points) - 3, 3):
        curve = points[start : start + 4]
        steps = 1 + int(sum(abs(a[0] - b[0]) + abs(a[1] - b[1]) for a, b in itertools.pairwise(curve)) / 5)
        for t in (step / steps for step in range(steps + 1)):
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3
            x, y = (sum(w * value for w, value in zip(weights, axis)) for axis in zip(*curve))
            yield x, y


def _point(text: str) -> Point:
    x, y = map(float, text.split(","))
    return x, y


def _bounds(frame: AGraph) -> Rectangle:
    return Rectangle(*map(float, frame.graph_attr["bb"].split(",")))


def _rectangle(node: Node) -> Rectangle:
    (x, y), (dx, dy) = _point(node.attr["pos"]), (36 * float(node.attr[key]) for key in ("width", "height"))
    return Rectangle(x - dx, y - dy, x + dx, y + dy)


if __name__ == "__main__":
    format, sources = pickle.load(sys.stdin.buffer)
    # Under PYTHONUNBUFFERED, `sys.stdout.buffer` loses the rest of a write that a signal cuts short.
    with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
        pickle.dump([render(source, format) for source in sources], pipe)
