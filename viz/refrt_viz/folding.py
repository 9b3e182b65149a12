"""Choosing how much of a diagram to show."""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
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


def structured(diagrams: Sequence[Diagram], focus: str | None = None, repeats: bool = True) -> list[Diagram]:
    """Fresh sketches for one picture, made ready for folding."""
    for diagram in diagrams:
        group_by_layer(diagram.root)
    if focus is not None:
        diagrams = [excerpt(diagram, _chooser(focus)) for diagram in diagrams]
        for diagram in diagrams:
            diagram.root.title += f", {focus}"
    if _is_large(diagrams):
        for diagram in diagrams:
            if repeats:
                merge_repeats(diagram)
            cut_into_runs(diagram.root)
    return list(diagrams)


def _is_large(diagrams: Sequence[Diagram]) -> bool:
    return any(len(diagram.root.boxes) > SMALL for diagram in diagrams)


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
    touching = [wire for wire in diagram.wires if wire.source in inside or wire.target in inside]
    wires = [wire for wire in touching if wire.source in inside and wire.target in inside]
    entering = [wire for wire in touching if wire.value and wire.source not in inside]
    leaving = [wire for wire in touching if wire.value and wire.target not in inside]
    for kind, crossing in (("input", entering), ("output", leaving)):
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
    diagrams: Sequence[Diagram], depth: int | None = None, opened: Frame | None = None, budget: int = BUDGET
) -> list[Diagram]:
    """Show the frames `depth` levels down as boxes. With no depth, open as many as the budget allows.

    `opened` is a frame that stays open whatever it costs, with those round it.
    """
    if depth is None:
        is_open = _within_budget(diagrams, opened, budget)
    else:
        is_open = set[Frame]().union(*(_to_depth(diagram.root, depth) for diagram in diagrams))
    return [_folded(diagram, is_open) for diagram in diagrams]


def _folded(diagram: Diagram, is_open: set[Frame]) -> Diagram:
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
    leaving: dict[Box, dict[Value, None]] = {box: {} for box in stand_in.values()}
    for wire in diagram.wires:
        source, target = stand_in.get(wire.source, wire.source), stand_in.get(wire.target, wire.target)
        if source is target and source in leaving:
            continue
        if source in leaving and wire.value:
            leaving[source][wire.value] = None
        key = source, target, wire.kind in ("repeat", "control")
        if key not in wires or wire.kind == "data":
            wires[key] = wire._replace(source=source, target=target)
    for box, values in leaving.items():
        rows = dict.fromkeys(map(_result_row, values))
        box.rows += rows if len(rows) <= 3 else [Row("result", f"{len(values):,} results")]
        if box.gradients:
            box.rows.append(Row("returned", wording.count_of(box.gradients // box.copies, "gradient")))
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


def _with_arms(frame: Frame) -> list[Frame]:
    """The arms of an `if` open with it."""
    return [frame, *(arm for arm in frame.subframes if arm.kind == "arm")]


def _foldable(frame: Frame) -> list[Frame]:
    return [inner for part in _with_arms(frame) for inner in part.subframes if inner.kind != "arm"]


def _to_depth(frame: Frame, depth: int) -> set[Frame]:
    deeper = (_to_depth(inner, depth - 1) for inner in _foldable(frame) if depth > 0)
    return set(_with_arms(frame)).union(*deeper)


def _within_budget(diagrams: Sequence[Diagram], opened: Frame | None, budget: int) -> set[Frame]:
    """The frame that hides the most ops opens first. A Layer is open in all of the diagrams or in none."""
    is_large, order = _is_large(diagrams), itertools.count()
    room = [(budget if is_large else SMALL) - 1 for _ in diagrams]
    twins: dict[Hashable, list[tuple[int, Frame]]] = defaultdict(list)
    for side, diagram in enumerate(diagrams):
        for frame in diagram.root.frames:
            twins[_identity(frame)].append((side, frame))
    only_differences = any(
        diagram.is_comparison and _differs(diagram.root) and len(nodes_of(diagram.root)) > SMALL
        for diagram in diagrams
    )
    examples, total = set[Hashable](), len(nodes_of(diagrams[0].root))

    def is_wanted(frames: list[Frame]) -> bool:
        if only_differences and not any(map(_differs, frames)):
            return False
        if not is_large:
            return True
        # One run of ops says no more than the next, and nor does a second Layer with the same ops.
        is_dull = frames[0].kind == "run" or _is_small_leaf(frames[0], total)
        return (only_differences or not is_dull) and _ops(frames[0]) not in examples

    round_opened = {frame for diagram in diagrams if opened for frame in _way_to(opened.id, diagram.root)}
    is_open: set[Frame] = set()
    waiting = [(-math.inf, next(order), diagram.root) for diagram in diagrams]
    while waiting:
        frame = heapq.heappop(waiting)[2]
        if frame not in is_open:
            group, left = twins[_identity(frame)], list(room)
            for side, twin in group:
                left[side] -= sum(len(part.children) - 1 for part in _with_arms(twin))
            is_forced = frame.kind == "panel" or frame in round_opened
            fits = all(left[side] >= 0 for side, _ in group)
            if not (is_forced or (fits and is_wanted([twin for _, twin in group]))):
                continue
            room = left
            is_open.update(part for _, twin in group for part in _with_arms(twin))
            examples.update(_ops(twin) for _, twin in group if len(twin.children) > 1)
        for inner in _foldable(frame):
            heapq.heappush(waiting, (-len(nodes_of(inner)), next(order), inner))
    return is_open


def _way_to(id: str, frame: Frame) -> list[Frame]:
    """The frame with this id and those round it, or none."""
    inner = [found for child in frame.subframes for found in _way_to(id, child)]
    return [frame, *inner] if inner or frame.id == id else []


def _identity(frame: Frame) -> Hashable:
    """A Layer goes by its path, and a repeated one by the least path among its copies."""
    if frame.kind != "layer" or frame.title == "repeated":
        return frame
    layers = {node.location.layer for node in nodes_of(frame)}
    paths = [layer.split(".")[: frame.layer.count(".") + 1] for layer in layers]
    return ".".join(min(paths)) if paths else frame


def _differs(frame: Frame) -> bool:
    return any(item.mark or (isinstance(item, Box) and item.is_notable) for item in frame.walk())


def _is_small_leaf(frame: Frame, total: int) -> bool:
    """Such as a norm or a convolution, whose name says more than its ops would."""
    is_leaf = frame.kind == "layer" and all(box.layer == frame.layer for box in frame.boxes)
    return is_leaf and not frame.repeats and len(nodes_of(frame)) < total / 4


def _ops(frame: Frame) -> Hashable:
    boxes = frame.boxes
    return frozenset((box.nodes[0].name, box.mark) for box in boxes if box.nodes), len(boxes)


def _summary(frame: Frame) -> Box:
    boxes, nodes = frame.boxes, list(dict.fromkeys(nodes_of(frame)))
    box = Box(frame.id, "folded", frame.title, nodes=nodes, layer=frame.layer, hidden=frame, mark=frame.mark)
    box.saves = [saved for inner in boxes for saved in inner.saves]
    box.reads, box.copies = [saved for inner in boxes for saved in inner.reads], frame.copies
    box.gradients = sum(inner.gradients for inner in boxes)
    if contents := wording.contents(frame):
        box.rows.append(Row("note", contents))
    if parameters := {value for inner in boxes for value in inner.parameters}:
        count = sum(value.type.size or 0 for value in parameters) // frame.copies
        box.rows.append(Row("parameter", wording.count_of(count, "parameter")))
    if marks := Counter(
        inner.mark for inner in boxes for _ in range(inner.copies // frame.copies) if inner.mark
    ):
        box.rows.append(Row("result", ", ".join(f"{count} {mark}" for mark, count in marks.items())))
        box.mark = box.mark or (boxes[0].mark if all(x.mark == boxes[0].mark for x in boxes) else "changed")
    box.tooltip = frame.layer if frame.kind == "layer" else frame.title
    return box


def _result_row(value: Value) -> Row:
    return Row("result", value.name, str(value.type))
