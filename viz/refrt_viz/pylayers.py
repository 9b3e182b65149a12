"""Each PyLayer before and after pruning."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from refrt.ir import Builder, Node, Program, Region, Value
from refrt.ops.control import PyLayer
from refrt.passes import prune_pylayer_operands, prune_pylayer_results
from refrt_viz.diagram import Box, Diagram, Frame, Row, Wire
from refrt_viz.sketch import Sketch


class Pruning(NamedTuple):
    before: Diagram
    after: Diagram


def prunings(program: Program) -> list[Pruning]:
    """`program` has not been pruned yet. Calls that are pruned alike are listed once."""
    survivors = _survivors(program)
    calls: dict[tuple[object, ...], list[Node]] = {}
    for node in program.body.walk():
        if isinstance(node.op, PyLayer):
            values = [*node.regions[0].arguments, *node.results]
            fate = tuple((value.type, value in survivors) for value in values)
            calls.setdefault((node.op, node.location[:2], fate), []).append(node)
    found = []
    for number, (node, *others) in enumerate(calls.values()):
        assert isinstance(node.op, PyLayer)
        name = node.op.label + f" ×{len(others) + 1}" * bool(others)
        before, after = (
            _PyLayerSketch(program, f"{name} {when} pruning", f"{when[0]}{number}_", False).of(
                node, node.op, survivors, is_pruned=when == "after"
            )
            for when in ("before", "after")
        )
        found.append(Pruning(before, after))
    return found


def _survivors(program: Program) -> set[Value]:
    """The values that pruning keeps. Passes hand names on, so prune a copy whose names are numbers."""
    copy, values = Builder().copy_region(program.body), list(_values(program.body))
    for number, value in enumerate(_values(copy)):
        value.name = str(number)
    pruned = prune_pylayer_operands(prune_pylayer_results(program.with_body(copy)))
    return {values[int(value.name)] for value in _values(pruned.body) if value.name}


def _values(region: Region) -> Iterator[Value]:
    yield from region.arguments
    for node in region.nodes:
        yield from node.results
        for inner in node.regions:
            yield from _values(inner)


class _PyLayerSketch(Sketch):
    """One node, with a box for each of its operands and results."""

    def of(self, node: Node, op: PyLayer, survivors: set[Value], is_pruned: bool) -> Diagram:
        root, forward = self.root, node.regions[0]
        root.layer, self.saved_results = node.location.layer, {}

        def port(kind: str, value: Value, name: str, why_dropped: str) -> Box:
            box = self.port(root, kind, value, name)
            box.nodes = [node]
            if value not in survivors:
                box.mark = "removed"
                box.rows.append(Row("note", why_dropped))
            return box

        for position, (argument, operand) in enumerate(zip(forward.arguments, node.operands)):
            name = operand.name or f"operand {position}"
            self.made_by[argument] = port("input", argument, name, "neither read nor saved")
        body = self.frame(root, "pylayer", "forward")
        self.region(body, forward, [])
        results = {}
        for position, (result, end) in enumerate(zip(node.results, forward.results)):
            is_output = position < op.outputs
            why = "nobody uses it" if is_output else "backward does not read it"
            box = port("output" if is_output else "saved", result, f"result {position}", why)
            name = result.name or self.resolved(end).name or box.rows[0].name
            box.rows[0] = box.rows[0]._replace(name=name if is_output else f"saved {name}")
            source = self.end_of(body, end)
            source.mark = box.mark if source.kind == "passed" else source.mark
            self.wires.append(Wire(source, box))
            results[result] = box
        self.made_by |= results
        for box in body.boxes:
            made = [value for inner in box.nodes for value in inner.results]
            if made and survivors.isdisjoint(made) and not box.nodes[0].has_effects:
                box.mark = "removed"
        if len(node.regions) > 1 and not is_pruned:
            self.backward(self.frame(root, "layer", "backward"), node, op)
        if is_pruned:
            _drop_marked(root)
        if not body.boxes:
            self.box(body, "passed", "nothing")
        boxes = set(root.boxes)
        return Diagram(root, [wire for wire in self.wires if wire.source in boxes and wire.target in boxes])


def _drop_marked(frame: Frame) -> None:
    frame.children = [child for child in frame.children if not child.mark]
    for child in frame.subframes:
        _drop_marked(child)
