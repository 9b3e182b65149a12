"""Making a plan: walking a region with views in place of arrays."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refrt.ir import Node, Region, TensorType, Value
from refrt.ops import Primitive
from refrt.ops.control import If, While
from refrt.ops.creation import Arange, Constant
from refrt.ops.effects import Check
from refrt.ops.layout import Size, Slice
from refrt.ops.primitive import fill_sizes
from refrt.ops.reductions import Reduction
from refrt.ops.windows import Conv2DTranspose
from refrt.runtime.capture import images, products  # noqa: F401  Their rules register themselves.
from refrt.runtime.capture.lowering import element, lower
from refrt.runtime.capture.memory import MemoryPlanner
from refrt.runtime.capture.nests import NestBuilder
from refrt.runtime.capture.placing import place_directly
from refrt.runtime.capture.plan import Branch, Command, Plan, Repeat
from refrt.runtime.capture.recorder import Recorder
from refrt.runtime.scheduler import schedule
from refrt_kernels.description import Step
from refrt_kernels.views import Sizes, View

FEW = 16
"""Arithmetic on known tensors of up to this size is done while planning. Sizes are worked out that way."""


class Unplannable(Exception):
    """These shapes do not fit, or do not stay fixed. Running the nodes one by one will show which."""


class Layouts(NamedTuple):
    """The arguments and results that need not be in row-major order, by position."""

    arguments: Mapping[int, Sizes] = {}
    """Their axes, from the slowest to the fastest."""
    results: Collection[int] = ()
    """They stay in the order in which they are made."""


ROW_MAJOR = Layouts()


def make_plan(
    region: Region, shapes: Sequence[Sizes], known: Mapping[int, np.ndarray] | None = None,
    layouts: Layouts = ROW_MAJOR,
) -> Plan:  # fmt: skip
    """`known` has the values of some arguments by position. It must cover those that decide sizes."""
    planner = Planner()
    arguments = [
        View.new(value.type.dtype, shape, layouts.arguments.get(position))
        for position, (value, shape) in enumerate(zip(region.arguments, shapes, strict=True))
    ]
    operands = [planner.constant(known[k]) if known and k in known else x for k, x in enumerate(arguments)]
    try:
        results = planner.region(region, operands)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise Unplannable(str(error)) from error
    planner.node = None
    forms = {view.memory: (view.shape, view.order) for view in arguments}
    forms.update((memory, (x.shape, tuple(range(x.ndim)))) for memory, x in planner.contents.items())
    for position, view in enumerate(results):  # A result that is all of some memory needs no copy.
        form, in_order = (view.shape, view.order), view.transposed(view.order)
        is_whole = (in_order if position in layouts.results else view).is_whole
        if not is_whole or forms.setdefault(view.memory, form) != form:
            results[position] = planner.placed(view)
    plan = Plan(planner.commands, arguments=arguments, faults=planner.faults)
    planner.drop_placings([*arguments, *results])
    planner.memory.assign(plan, results, planner.contents)
    return plan


class Planner(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.memory = MemoryPlanner(self.faults)

    def region(self, region: Region, operands: Sequence[View]) -> list[View]:
        views = dict(zip(region.arguments, operands, strict=True))
        for node in schedule(region):
            self.node, self.operands = node, [views[operand] for operand in node.operands]
            views.update(zip(node.results, self.plan(node, self.operands)))
        return [views[result] for result in region.results]

    def plan(self, node: Node, operands: list[View]) -> list[View]:
        match node.op:
            case Primitive():
                return [self.primitive(node.op, operands)]
            case If():
                return self.branch(node, operands[0], operands[1:])
            case While():
                return self.loop(node, operands)
            case Check():
                nest = NestBuilder(self, ())
                nest.require("a", nest.load(operands[0]))
                nest.launch()
                return []
        return self.fused(node.regions[0], operands) or self.region(node.regions[0], operands)

    def primitive(self, op: Primitive, operands: list[View]) -> View:
        if isinstance(op, Constant):
            return self.constant(op.value)
        if isinstance(op, Size):
            return self.number(operands[0].shape[op.axis], np.dtype("int64"))
        type = self.result_type(op, operands)
        known = [self.known(operand) for operand in operands]
        if all(x is not None and x.size <= FEW for x in known) and (type.size or 0) <= FEW:
            with np.errstate(all="ignore"):
                return self.constant(np.asarray(op.reference(*known)))
        return lower(op, self, type.shape, *operands)

    def result_type(self, op: Primitive, operands: Sequence[Any]) -> Any:
        """The type rule, with all sizes filled in. It also checks what unknown sizes had left open."""
        if sizes := [self.size(view) for view in op.sizes(operands)]:
            op.require(min(sizes) >= 0, f"cannot have the sizes {sizes}")
            operands = operands[: -len(sizes)]
            if isinstance(op, Slice | Arange):
                op = replace(op, length=sizes[0])
            else:
                name = "size" if isinstance(op, Conv2DTranspose) else "shape"
                op = replace(op, **{name: fill_sizes(getattr(op, name), sizes)})
        return op.infer(*(TensorType(operand.dtype, operand.shape) for operand in operands))

    def fused(self, body: Region, operands: list[View]) -> list[View] | None:
        """One nest for the whole body, or None if unknown sizes have turned out not to line up."""
        views = dict(zip(body.arguments, operands))
        nodes: list[Any] = []
        for node in body.nodes:
            op: Any = node.op
            if op.is_constant:
                views[node.results[0]] = self.constant(op.value)
            else:
                type = self.result_type(op, [views[operand] for operand in node.operands])
                views[node.results[0]] = View.new(type.dtype, type.shape)  # It stands in for the value.
                nodes.append(node)
        if not (loops := _common_loops(nodes, views)):
            return None
        nest = NestBuilder(self, *loops)
        steps: dict[Value, Step] = {}
        for node in nodes:
            inputs = [steps.get(operand) or nest.load(views[operand]) for operand in node.operands]
            steps[node.results[0]] = element(node.op, nest, views[node.results[0]].shape, *inputs)
        results = [nest.output(steps[result], views[result].shape) for result in body.results]
        nest.launch()
        return results

    def nested(self, region: Region, operands: Sequence[View]) -> tuple[list[Command], list[View]]:
        outer, node, self.commands = self.commands, self.node, []
        results = self.region(region, operands)
        self.drop_placings([*operands, *results])
        inner, self.commands, self.node = self.commands, outer, node
        return inner, results

    def drop_placings(self, ends: list[View]) -> None:
        """At the end of a region. Its operands and results stay put, and so does what an error would show."""
        shown = (view for fault in self.faults for view in fault.operands)
        fixed = {view.memory for view in (*ends, *shown)} | set(self.memory.moved.values())
        place_directly(self.commands, self.placings, fixed)

    def branch(self, node: Node, condition: View, operands: list[View]) -> list[View]:
        if (holds := self.known(condition)) is not None:
            return self.region(node.regions[0 if holds else 1], operands)
        arms = [self.nested(region, operands) for region in node.regions]
        results = [View.new(view.dtype, view.shape) for view in arms[0][1]]
        then, otherwise = (self.ending_in(commands, views, results, operands) for commands, views in arms)
        self.commands.append(Branch(condition, then, otherwise))
        return results

    def loop(self, node: Node, operands: list[View]) -> list[View]:
        end = 1 + len(node.results)
        carried = [self.copied(view) for view in operands[:end]]
        commands, views = self.nested(node.regions[0], carried[1:] + operands[end:])
        self.commands.append(Repeat(carried[0], self.ending_in(commands, views, carried, operands + carried)))
        return carried[1:]

    def ending_in(
        self, commands: list[Command], sources: list[View], targets: list[View], outside: list[View]
    ) -> list[Command]:
        """The commands of a region, changed so that they leave its results in `targets`."""
        if any(source.shape != target.shape for source, target in zip(sources, targets)):
            raise ValueError("a size depends on which way a branch or a loop goes")
        outer, self.commands = self.commands, commands
        overwritten = {target.memory for target in targets}
        taken = {*self.contents, *(view.memory for view in outside)}
        pairs = [(source, target) for source, target in zip(sources, targets) if source != target]
        # As in `a, b = b, a`, all old values must be read before any is replaced.
        pairs = [(self.copied(a) if a.memory in overwritten else a, b) for a, b in pairs]
        copies = [(a, b) for a, b in pairs if a.memory in taken or not self.memory.move(commands, a, b)]
        for source, target in copies:
            self.copy(source, target)
        self.commands = outer
        return commands


def _common_loops(nodes: list[Node], views: Mapping[Value, View]) -> tuple[Sizes, list[int]] | None:
    """The shape that covers a fused body, and the axes that all its reductions fold."""
    values = [value for node in nodes for value in (*node.operands, *node.results)]
    try:
        shape = np.broadcast_shapes(*{views[value].shape for value in values})
    except ValueError:
        return None
    folds = set()
    for node in nodes:
        if isinstance(node.op, Reduction):
            sizes = views[node.operands[0]].shape
            folds.add(tuple((axis - len(sizes), sizes[axis]) for axis in node.op.axes))
    if 0 in shape or len(folds) > 1 or any(shape[axis] != size for fold in folds for axis, size in fold):
        return None
    return shape, [len(shape) + axis for fold in folds for axis, _ in fold]
