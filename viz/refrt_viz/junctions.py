"""A value that both arms of an `if` read enters the frame as one wire, and forks beside the test."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from refrt_viz.diagram import Box, Diagram, Frame, Item


def with_junctions(diagram: Diagram) -> Diagram:
    wires = list(diagram.wires)

    def junctions(frame: Frame) -> list[Item]:
        arm_of, inside = {box: arm for arm in frame.subframes for box in arm.boxes}, set(frame.boxes)
        entering: dict[Box, list[int]] = defaultdict(list)
        for place, wire in enumerate(wires):
            if wire.value and wire.target in arm_of and wire.source not in inside:
                entering[wire.source].append(place)
        added: list[Item] = []
        for places in entering.values():
            if len({arm_of[wires[place].target] for place in places}) > 1:
                added.append(junction := Box(f"{frame.id}J{len(added)}", "junction", ""))
                wires.append(wires[places[0]]._replace(target=junction))
                for place in places:
                    wires[place] = wires[place]._replace(source=junction)
        return added

    def visited(frame: Frame) -> Frame:
        added = junctions(frame) if frame.kind == "if" else []
        children = (visited(child) if isinstance(child, Frame) else child for child in frame.children)
        return replace(frame, children=[*added, *children])

    return replace(diagram, root=visited(diagram.root), wires=wires)
