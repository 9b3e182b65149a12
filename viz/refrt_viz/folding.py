"""Choosing how much of a diagram to show."""

from __future__ import annotations

import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from refrt.ir import Value
from refrt_viz import wording
from refrt_viz.diagram import Box, Diagram, Frame, Item, Row, Wire, nodes_of
from refrt_viz.grouping import cut_into_runs, group_by_layer, merge_repeats

SMALL = 56
"""A diagram with no more boxes than this is shown in full."""
BUDGET = 32
"""A larger one is folded to this many, which fit a page."""
MOST_STUBS = 6
MOST_WIRES_INTO_RUN = 3


def structured(diagram: Diagram, focus: str | None = None, repeats: bool = True) -> Diagram:
    """A fresh sketch, made ready for folding."""
    group_by_layer(diagram.root)
    if focus is not None:
        diagram = excerpt(diagram, _chooser(focus))
        diagram.root.title += f", {focus}"
    if len(diagram.root.boxes) > SMALL:
        if repeats:
            merge_repeats(diagram)
        cut_into_runs(diagram.root)
    return diagram


def _chooser(focus: str) -> Callable[[Box], bool]:
    if numbers := re.fullmatch(r"(\d+)-(\d+)", focus):
        return lambda box: int(numbers[1]) <= box.number <= int(numbers[2]) and box.number > 0
    return lambda box: f"{box.layer}.".startswith(f"{focus}.")


def excerpt(diagram: Diagram, is_wanted: Callable[[Box], bool]) -> Diagram:
    """Some of the boxes, in their frames, with stubs for the values that come and go."""

    def kept(frame: Frame) -> Frame:
        inner = (kept(child) if isinstance(child, Frame) else child for child in frame.children)
        return replace(
            frame, children=[x for x in inner if (x.children if isinstance(x, Frame) else is_wanted(x))]
        )

    root = kept(diagram.root)
    inside = set(root.boxes)
    wires = [wire for wire in diagram.wires if wire.source in inside and wire.target in inside]
    for kind in ("input", "output"):
        crossing = [
            wire
            for wire in diagram.wires
            if wire.value
            and (wire.source in inside, wire.target in inside) == (kind == "output", kind == "input")
        ]
        stubs = _stubs(crossing, kind, root.id)
        boxes = list(dict.fromkeys(stubs.values()))
        root.children = [*boxes, *root.children] if kind == "input" else [*root.children, *boxes]
        for wire in crossing:
            stub = stubs[wire.source]
            wires.append(wire._replace(source=stub) if kind == "input" else wire._replace(target=stub))
    return replace(diagram, root=root, wires=wires)


def _stubs(crossing: list[Wire], kind: str, prefix: str) -> dict[Box, Box]:
    """One for each box whose values cross the edge of an excerpt, or one for all if they are many."""
    values = {wire.source: wire.value for wire in crossing if wire.value}
    if len(values) > MOST_STUBS:
        return dict.fromkeys(
            values, Box(f"{prefix}{kind}", kind, "", [Row("result", f"{len(values)} values")])
        )
    return {box: Box(f"{box.id}{kind}", kind, "", [_result_row(value)]) for box, value in values.items()}


def fold(
    diagram: Diagram, depth: int | None = None, opened: Frame | None = None, budget: int = BUDGET
) -> Diagram:
    """Show the frames `depth` levels down as boxes. With no depth, open as many as the budget allows.

    `opened` is a frame that stays open whatever it costs, with those round it.
    """
    is_open = _within_budget(diagram, opened, budget) if depth is None else _to_depth(diagram.root, depth)
    stand_in: dict[Box, Box] = {}

    def shown(item: Item) -> Item:
        if isinstance(item, Box):
            return item
        if item in is_open:
            return replace(item, children=[shown(child) for child in item.children])
        box = _summary(item)
        stand_in.update(dict.fromkeys(item.boxes, box))
        return box

    root = replace(diagram.root, children=[shown(child) for child in diagram.root.children])
    wires: dict[tuple[Box, Box, bool], Wire] = {}
    leaving: dict[Box, dict[Row, None]] = {box: {} for box in stand_in.values()}
    for wire in diagram.wires:
        source, target = stand_in.get(wire.source, wire.source), stand_in.get(wire.target, wire.target)
        if source is target and source in leaving:
            continue
        if source in leaving and wire.value:
            leaving[source][_result_row(wire.value)] = None
        key = source, target, wire.kind in ("repeat", "control")
        if key not in wires or wire.kind == "data":
            wires[key] = wire._replace(source=source, target=target)
    for box, rows in leaving.items():
        box.rows += rows if len(rows) <= 3 else [Row("note", f"{len(rows)} or more results")]
    return replace(diagram, root=root, wires=_untangled(list(wires.values()), root))


def _untangled(wires: list[Wire], root: Frame) -> list[Wire]:
    """Runs of ops are cut at arbitrary places, so each may read all the others. Words say that better."""
    runs = {box: k for k, box in enumerate(root.boxes) if box.hidden and box.hidden.kind == "run"}
    incoming: dict[Box, list[Wire]] = defaultdict(list)
    for wire in wires:
        if wire.source in runs and wire.target in runs:
            incoming[wire.target].append(wire)
    dropped: set[Wire] = set()
    for box, its in incoming.items():
        if len(its) > MOST_WIRES_INTO_RUN:
            dropped.update(sorted(its, key=lambda wire: runs[wire.source])[:-1])
            box.rows.insert(0, Row("note", f"also reads {len(its) - 1} earlier runs"))
    return [wire for wire in wires if wire not in dropped]


def _subframes(frame: Frame) -> list[Frame]:
    return [child for child in frame.children if isinstance(child, Frame)]


def _with_arms(frame: Frame) -> list[Frame]:
    """The arms of an `if` open with it."""
    return [frame, *(arm for arm in _subframes(frame) if arm.kind == "arm")]


def _foldable(frame: Frame) -> list[Frame]:
    return [inner for part in _with_arms(frame) for inner in _subframes(part) if inner.kind != "arm"]


def _to_depth(frame: Frame, depth: int) -> set[Frame]:
    deeper = (_to_depth(inner, depth - 1) for inner in _foldable(frame) if depth > 0)
    return set(_with_arms(frame)).union(*deeper)


def _within_budget(diagram: Diagram, opened: Frame | None, budget: int) -> set[Frame]:
    """The frame that hides the most ops opens first. A large comparison opens only its differences."""
    root, order = diagram.root, itertools.count()

    def cost(frame: Frame) -> int:
        return sum(len(part.children) - 1 for part in _with_arms(frame))

    def differs(frame: Frame) -> bool:
        return any(item.mark or (isinstance(item, Box) and item.is_notable) for item in frame.walk())

    only_differences = diagram.is_comparison and differs(root) and len(nodes_of(root)) > SMALL
    room = (SMALL if len(root.boxes) <= SMALL else budget) - 1
    is_open: set[Frame] = set()
    waiting = [(0, next(order), root)]
    while waiting:
        frame = heapq.heappop(waiting)[2]
        is_forced = frame is root or (opened is not None and any(x.id == opened.id for x in frame.walk()))
        # One run of ops says no more than the next, so they open together or not at all.
        is_wanted = differs(frame) if only_differences else frame.kind != "run" or len(root.boxes) <= SMALL
        if is_forced or (is_wanted and cost(frame) <= room):
            room -= cost(frame)
            is_open.update(_with_arms(frame))
            for inner in _foldable(frame):
                heapq.heappush(waiting, (-len(nodes_of(inner)), next(order), inner))
    return is_open


def _summary(frame: Frame) -> Box:
    boxes, nodes = frame.boxes, list(dict.fromkeys(nodes_of(frame)))
    box = Box(frame.id, "folded", frame.title, nodes=nodes, layer=frame.layer, hidden=frame, mark=frame.mark)
    box.saves = [saved for inner in boxes for saved in inner.saves]
    box.reads = [saved for inner in boxes for saved in inner.reads]
    ops = sorted(
        boxes, key=lambda inner: (inner.kind == "no_grad", not inner.parameters)
    )  # The telling ones first.
    counts = Counter(node.name for inner in ops for node in inner.nodes)
    counts = Counter({name: count // frame.copies for name, count in counts.items()})
    if counts:
        box.rows.append(Row("note", f"{wording.count_of(counts.total(), 'op')}: {wording.tally(counts)}"))
    if parameters := {value for inner in boxes for value in inner.parameters}:
        count = sum(value.type.size or 0 for value in parameters) // frame.copies
        box.rows.append(Row("parameter", wording.count_of(count, "parameter")))
    if marks := Counter(inner.mark for inner in boxes if inner.mark):
        box.rows.append(Row("result", ", ".join(f"{count} {mark}" for mark, count in marks.items())))
        box.mark = box.mark or (boxes[0].mark if marks[boxes[0].mark] == len(boxes) else "changed")
    box.tooltip = frame.layer if frame.kind == "layer" else frame.title
    return box


def _result_row(value: Value) -> Row:
    return Row("result", value.name, str(value.type))
