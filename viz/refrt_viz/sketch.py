"""Turning a program into a diagram, with every region open.

Wires run straight into regions, so a region's arguments need no boxes. Constants, parameters and
saved values are written on the boxes that use them.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from refrt.ir import Node, Program, Region, Value
from refrt.ir.printer import Names
from refrt.ops.control import Composite, If, PyLayer, While
from refrt.ops.layout import Size
from refrt.ops.marks import Identity
from refrt.passes.fusion import Fused
from refrt_viz import wording
from refrt_viz.diagram import Box, Diagram, Frame, Item, Row, Saved, Wire
from refrt_viz.saved import storage
from refrt_viz.wording import constant_of, constant_text

MOST_RESULT_ROWS = 6


class Sketch:
    """`prefix` starts every id, so that two diagrams can share a picture.

    `forward` is the program that saved values for this one, if it is known.
    """

    opens_kernels = True

    def __init__(
        self,
        program: Program,
        title: str,
        prefix: str = "a",
        shows_gradients: bool = True,
        forward: Program | None = None,
    ) -> None:
        self.program, self.wires = program, list[Wire]()
        self.prefix, self.serial = prefix, dict[Item, int]()
        """The order in which boxes and frames were made. What is inside a frame comes after it."""
        self.numbers, self.names = itertools.count(1), Names()
        self.root = Frame(prefix, "panel", title)
        self.made_by: dict[Value, Box] = {}
        self.outer: dict[Value, Value] = {}
        """For a region's argument or its node's result, the value that it stands for."""
        self.parameters = {*program.arguments("parameter"), *(forward or program).arguments("parameter")}
        origins = forward.results("saved") if forward else program.arguments("saved")
        self.saved_arguments = dict(zip(program.arguments("saved"), self.numbered(origins)))
        self.saved_results = {one.value: one for one in self.numbered(program.results("saved"))}
        read = {operand for node in program.body.nodes for operand in node.operands}
        self.only_saved = set(self.saved_results).difference(
            read, program.results("output"), program.results("state")
        )
        self.shows_gradients = shows_gradients and any(not x.stop_gradient for x in program.body.arguments)

    def numbered(self, values: Sequence[Value]) -> list[Saved]:
        """Parameters go by their names, so they use up no number."""
        numbers = itertools.count(1)
        return [Saved(0 if storage(value) in self.parameters else next(numbers), value) for value in values]

    def diagram(self) -> Diagram:
        program, root = self.program, self.root
        for value, role in zip(program.body.arguments, program.argument_roles):
            if role not in ("parameter", "saved"):
                self.made_by[value] = self.port(root, "input", value, "input")
        self.region(root, program.body, program.body.arguments)
        for value, role in zip(program.body.results, program.result_roles):
            box = self.made_by.get(self.resolved(value))
            if role == "saved":
                if box:
                    box.saves.append(self.saved_results[value])
            elif role == "output" or box is None or not box.number:
                self.feed(self.port(root, "output", value, _UNNAMED[role]), [value])
            else:  # Gradients and updates are many, so they are marked where they are made.
                name, type = wording.inside_layer(value.name, box.layer) or _UNNAMED[role], str(value.type)
                returned = Row("returned", name, type)
                box.rows = [row for row in box.rows if row not in (Row("result", value.name, type), returned)]
                box.rows.append(returned)
                box.gradients += role == "gradient"
        return Diagram(root, self.wires)

    def order(self, region: Region) -> Sequence[Node]:
        return region.nodes

    def region(self, frame: Frame, region: Region, operands: Sequence[Value]) -> None:
        """`operands` are what the region's last arguments stand for."""
        for argument, operand in zip(region.arguments[::-1], operands[::-1]):
            if argument is not operand:
                self.outer[argument] = self.resolved(operand)
        last_effect = None
        for node in self.order(region):
            if node.op.is_constant:
                continue
            box = self.node(frame, node)
            if box and node.has_effects and not isinstance(node.op, Composite):  # Those only check sizes.
                if last_effect:
                    self.wires.append(Wire(last_effect, box, "order"))
                last_effect = box

    def node(self, frame: Frame, node: Node) -> Box | None:
        """Draw a node, and return the box at which it starts."""
        match node.op:
            case Identity():  # It only gives a value a gradient of its own.
                self.outer[node.results[0]] = self.resolved(node.operands[0])
                return None
            case Size() if node.results[0] in self.only_saved:  # They would trail the program in hundreds.
                self.outer[node.results[0]] = self.resolved(node.operands[0])
                return None
            case If():
                return self.branch(frame, node)
            case While():
                return self.loop(frame, node)
            case PyLayer():
                return self.pylayer(frame, node, node.op)
            case Composite() if _holds_users_code(node):
                return self.call(self.frame(frame, "pylayer", node.name, node), node)
            case Fused() if self.opens_kernels:
                return self.call(self.frame(frame, "kernel", "fused kernel", node), node)
        return self.op(frame, node)

    def op(self, frame: Frame, node: Node) -> Box:
        operands = [self.resolved(operand) for operand in node.operands]
        has_no_gradient = self.shows_gradients and all(result.stop_gradient for result in node.results)
        box = self.box(frame, "no_grad" if has_no_gradient else "op", wording.op_name(node), node)
        box.number, settings = next(self.numbers), wording.settings(node)
        constants = tuple(map(constant_of, operands))
        numbers = [constant_text(x) if constant else "" for x, constant in zip(operands, constants)]
        if any(constants) and not isinstance(node.op, Fused):
            shown = (text or ("◆" if x in self.parameters else "·") for x, text in zip(operands, numbers))
            box.title += wording.shortened(f"({', '.join(shown)})")
        notes = wording.unusual_settings(node) if settings else []
        notes += [f"priority={node.priority}"] if node.priority else []
        box.rows += [Row("note", line) for line in wording.wrapped(notes)]
        self.feed(box, operands, names_constants=False)
        for result in node.results:
            self.made_by[result] = box
        listed = [result for result in node.results if result.name or result not in self.only_saved]
        results = [Row("result", result.name, str(result.type)) for result in listed or node.results[:1]]
        if len(results) > MOST_RESULT_ROWS:
            results[MOST_RESULT_ROWS - 1 :] = [Row("note", f"… {len(results)} results")]
        box.rows += results

        types = tuple(value.type for value in (*operands, *node.results))
        box.signature = box.title, tuple(notes), tuple(settings.values()), types, constants
        arguments = [text or self.names[x] for x, text in zip(operands, numbers)]
        call = f"{node.name}({', '.join([*arguments, *settings.values()])})"
        text = f"{self.names.use(node.results)} = {call}" if node.results else call
        box.tooltip = f"{wording.shortened(text, 400)}\n{box.tooltip}".strip()
        return box

    def control(self, parent: Frame, node: Node, condition: str) -> tuple[Frame, Box]:
        keyword = "for" if condition and node.location.text.startswith(f"for {condition[:8]}") else node.name
        frame = self.frame(parent, node.name, f"{keyword} {condition}".strip(), node)
        test = self.box(frame, "test", condition or "condition", node)
        test.signature = node.name
        self.feed(test, node.operands[:1])
        return frame, test

    def branch(self, parent: Frame, node: Node) -> Box:
        frame, test = self.control(parent, node, _condition(node, "if", "elif"))
        arms = []
        for title, region in zip(If.region_names, node.regions):
            arms.append(self.frame(frame, "arm", title))
            self.region(arms[-1], region, node.operands[1:])
        for position, result in enumerate(node.results):
            made = [
                end for end in (region.results[position] for region in node.regions) if not constant_of(end)
            ]
            if result in self.only_saved and len(made) == 1:
                # It is only saved. The other arm fills its place with a blank, which nobody will read.
                self.outer[result] = self.resolved(made[0])
                continue
            sources = [self.end_of(arm, region.results[position]) for arm, region in zip(arms, node.regions)]
            self.made_by[result] = merge = self.port(frame, "merge", result)
            self.wires += [Wire(source, merge, self.wire_kind(result), result) for source in sources]
        for arm in arms:
            first = (arm.boxes or [self.box(arm, "passed", "nothing")])[0]
            self.wires.append(Wire(test, first, "control", into=arm.id))
        return test

    def loop(self, parent: Frame, node: Node) -> Box:
        # A reversed loop has the source line of the forward one, but counts that one's trips down.
        is_reversed = "gradient" in self.program.argument_roles
        frame, test = self.control(
            parent, node, "trips remain" if is_reversed else _condition(node, "while", "for")
        )
        (body,), count = node.regions, len(node.results)
        for argument, initial in zip(body.arguments[:count], node.operands[1:]):
            self.made_by[argument] = self.port(frame, "carried", argument)
            self.feed(self.made_by[argument], [initial])
        self.region(frame, body, node.operands[1 + count :])
        self.wires.append(Wire(self.end_of(frame, body.results[0]), test, "repeat"))
        for argument, following, result in zip(body.arguments, body.results[1:], node.results):
            self.made_by[result] = self.end_of(frame, following)
            self.wires.append(Wire(self.made_by[result], self.made_by[argument], "repeat"))
        return test

    def pylayer(self, parent: Frame, node: Node, op: PyLayer) -> Box | None:
        frame = self.frame(parent, "pylayer", f"pylayer {op.label}", node)
        has_backward = len(node.regions) > 1
        shows_gradients, self.shows_gradients = self.shows_gradients, False  # The rule is the user's own.
        first = self.call(self.frame(frame, "arm", "forward") if has_backward else frame, node)
        if has_backward:
            self.backward(self.frame(frame, "arm", "backward"), node, op)
        self.shows_gradients = shows_gradients
        return first

    def backward(self, frame: Frame, node: Node, op: PyLayer) -> None:
        """A PyLayer's own gradient rule. It takes the gradients of the outputs, then the saved results."""
        region = node.regions[1]
        read = {*region.results, *(operand for inner in region.nodes for operand in inner.operands)}
        for argument, output in zip(region.arguments[: op.outputs], node.results):
            if argument in read:
                self.made_by[argument] = self.port(
                    frame, "passed", argument, f"{output.name or 'output'}_grad"
                )
        self.region(frame, region, node.results[op.outputs :])
        for position, result in zip(op.graded, region.results):
            name = node.regions[0].arguments[position].name or f"operand {position}"
            self.feed(self.port(frame, "passed", Value(result.type), f"gradient of {name}"), [result])

    def call(self, frame: Frame, node: Node) -> Box | None:
        self.region(frame, node.regions[0], node.operands)
        for result, end in zip(node.results, node.regions[0].results):
            self.made_by[result] = self.end_of(frame, end)
        return (frame.boxes or [self.box(frame, "passed", "nothing")])[0]

    def end_of(self, frame: Frame, value: Value) -> Box:
        """The box in `frame` that gives a result of its region. One that only passes through gets one."""
        source = self.resolved(value)
        if source in self.made_by and self.serial[self.made_by[source]] > self.serial[frame]:
            return self.made_by[source]
        box = self.port(frame, "passed", value, constant_text(source) if constant_of(source) else "")
        self.feed(box, [value], names_constants=bool(value.name))
        return box

    def feed(self, box: Box, values: Sequence[Value], names_constants: bool = True) -> None:
        """Wire values to a box, or write them on it."""
        saved_parameters = []
        for value in map(self.resolved, values):
            if value in self.made_by:
                self.wires.append(Wire(self.made_by[value], box, self.wire_kind(value), value))
            elif value in self.saved_arguments:
                if (origin := storage(self.saved_arguments[value].value)) in self.parameters:
                    saved_parameters.append(origin)
                else:
                    box.reads.append(self.saved_arguments[value])
            elif value in self.parameters:
                box.parameters.append(value)
            elif names_constants:
                box.rows.append(
                    Row("note", f"{'from' if box.kind == 'carried' else '='} {constant_text(value)}")
                )
        if parameters := box.parameters + saved_parameters:
            box.rows += wording.parameter_rows(parameters, box.layer)

    def wire_kind(self, value: Value) -> str:
        return "no_grad" if self.shows_gradients and value.stop_gradient else "data"

    def resolved(self, value: Value) -> Value:
        return self.outer.get(value, value)

    def box(self, frame: Frame, kind: str, title: str, node: Node | None = None) -> Box:
        box = Box(f"{self.prefix}{len(self.serial)}", kind, title, layer=frame.layer, signature=(kind, title))
        if node:
            box.nodes, box.layer, box.tooltip = [node], node.location.layer, wording.whereabouts(node)
        frame.children.append(box)
        self.serial[box] = len(self.serial)
        return box

    def port(self, frame: Frame, kind: str, value: Value, unnamed: str = "") -> Box:
        """A box for a value, not for an op."""
        box = self.box(frame, kind, "")
        box.rows.append(Row("result", wording.inside_layer(value.name, "") or unnamed, str(value.type)))
        box.signature = kind, value.type, constant_of(self.resolved(value))
        return box

    def frame(self, parent: Frame, kind: str, title: str, node: Node | None = None) -> Frame:
        layer = node.location.layer if node else parent.layer
        frame = Frame(
            f"{self.prefix}{len(self.serial)}", kind, title, nodes=[node] if node else [], layer=layer
        )
        parent.children.append(frame)
        self.serial[frame] = len(self.serial)
        return frame


_UNNAMED = {"output": "output", "state": "new state", "gradient": "gradient", "presence": "has gradient"}


def _condition(node: Node, *keywords: str) -> str:
    """The user's own words, if their line is a plain `if` or loop."""
    statement = re.fullmatch(r"(\w+) (.*?):\s*(#.*)?", node.location.text)
    return wording.shortened(statement[2]) if statement and statement[1] in keywords else ""


def _holds_users_code(node: Node) -> bool:
    """True for a PyLayer's backward. The primitives of `gelu_grad` all have the line of the call."""
    lines = {
        (x.location.file, x.location.line) for x in [node, *node.regions[0].nodes] if not x.op.is_constant
    }
    return node.name.endswith("_grad") and len(lines) > 1
