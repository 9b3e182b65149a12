"""Ways to make a case smaller. Only a trial shows whether the fault is still in it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import refrt
from refrt.ir import Node, Program, Region, TensorType, Value, verify
from refrt.jit import StaticFunction
from refrt.jit.input_spec import InputSpec
from refrt.ops import layout, pointwise
from refrt.ops.control import Call, Composite, If, While
from refrt.oracle.case import Case
from refrt.oracle.precision import Arithmetic
from refrt.oracle.walking import Visit
from refrt.passes import remove_dead_code
from refrt.passes.rewrite import Rewriter
from refrt.passes.structure import emit_call, emit_while

Change = Callable[["Editor", Node, list[Value]], list[Value]]
"""From a node and its new operands to the values that take the place of its results."""


class Editor(Rewriter):
    def __init__(self, case: Case, arithmetic: Arithmetic, changes: Mapping[Node, Change]) -> None:
        super().__init__()
        self.case, self.arithmetic, self.changes = case, arithmetic, changes
        self.body = self.builder.region
        self.arrays: list[np.ndarray] = []

    def edited(self, kept: Collection[int] | None = None) -> Case:
        """The case with the changes made, with only the `kept` results, and without what nothing uses."""
        source = self.case.program.body
        results = self.region(source, list(map(self.input, source.arguments, self.case.arrays)))
        self.body.results = [value for k, value in enumerate(results) if kept is None or k in kept]
        body = remove_dead_code(Program.of("", self.body)).body
        used = {*body.results, *(operand for node in body.nodes for operand in node.operands)}
        arrays = [array for argument, array in zip(body.arguments, self.arrays) if argument in used]
        body.arguments = [argument for argument in body.arguments if argument in used]
        verify(program := Program.of("reproducer", body))
        return Case(program, arrays)

    def input(self, like: Value, array: np.ndarray) -> Value:
        self.arrays.append(self.arithmetic.held(array, like.type.dtype))
        return self.body.add_argument(like.type, like.stop_gradient, like.name)

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        if node in self.changes:
            return self.changes[node](self, node, operands)
        if isinstance(node.op, Call):  # Its body is what its name means, so it is kept or dropped whole.
            return self.builder.copy(node, operands).results
        return super().node(node, operands)


def to_inputs(visit: Visit) -> Change:
    """Feed in the node's true results, instead of computing them."""
    return lambda editor, node, operands: list(map(editor.input, node.results, visit.results))


def to_operand(position: int) -> Change:
    """Skip a node, by passing one of its operands on."""
    return lambda editor, node, operands: [operands[position]]


def to_contents(arm: int = 0) -> Change:
    """Replace a branch by one arm, a loop by one iteration, or a call by its body."""

    def change(editor: Editor, node: Node, operands: list[Value]) -> list[Value]:
        results = editor.region(node.regions[arm], operands[isinstance(node.op, If | While) :])
        return results[isinstance(node.op, While) :]

    return change


class Resizer(Editor):
    """Crops the inputs. The type rules work out the rest, or raise ValueError."""

    def __init__(self, case: Case, arithmetic: Arithmetic, crop: Callable[[int, int, int], slice]) -> None:
        """`crop(input, axis, size)` says what to keep."""
        super().__init__(case, arithmetic, {})
        self.crop = crop

    def input(self, like: Value, array: np.ndarray) -> Value:
        window: Any = (
            *(self.crop(len(self.arrays), axis, size) for axis, size in enumerate(array.shape)),
            ...,
        )
        array = array[window]
        shape = [None if known is None else size for known, size in zip(like.type.shape, array.shape)]
        return super().input(replace(like, type=like.type.with_shape(shape)), array)

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        builder, op = self.builder, node.op
        if isinstance(op, layout.Reshape | layout.Expand):
            shape = tuple(size and len(range(size)[self.crop(-1, -1, size)]) for size in op.shape)
            return builder.copy(replace(node, op=replace(op, shape=shape)), operands).results
        if isinstance(op, While):
            end = 1 + len(node.results)
            body = self.retyped(node, operands[1:end], operands[end:])
            return emit_while(builder, operands[0], operands[1:end], body).results
        is_resized = [value.type for value in operands] != [value.type for value in node.operands]
        if isinstance(op, Composite) and is_resized:
            if not all(map(_ignores_sizes, node.regions[0].walk())):
                return builder.inline(_traced_again(node, op, operands), operands)
            inputs = operands[: len(op.inputs)]
            return emit_call(builder, op, inputs, self.retyped(node, inputs, operands[len(inputs) :])).results
        return super().node(node, operands)

    def retyped(self, node: Node, own: Sequence[Value], outside: Sequence[Value]) -> Any:
        (source,) = node.regions
        with self.builder.inside() as body:
            for old, new in zip(source.arguments, own):
                is_fixed = isinstance(old.type, TensorType) and old.type.is_static
                body.add_argument(new.type if is_fixed else old.type, old.stop_gradient, old.name)
            body.results = self.region(source, [*body.arguments, *outside])
        self.builder.follow(node)
        return body


def _traced_again(node: Node, op: Composite, operands: Sequence[Value]) -> Region:
    """A call on other sizes. The old body may hold a size as a number, as a mean holds its divisor."""
    function = getattr(refrt.nn.functional, op.name, None) or getattr(refrt, op.name, None)
    if function is None or len(operands) != len(op.inputs):
        raise ValueError(f"{op.name} cannot be called again")
    specs = [InputSpec(x.type.shape, x.type.dtype, stop_gradient=x.stop_gradient) for x in operands]
    call = StaticFunction(partial(_call, function, op.inputs, dict(op.settings)))
    try:
        body = call.trace(*specs).traced.program.body
    except (TypeError, IndexError) as error:
        raise ValueError(f"{op.name} does not take these sizes") from error
    if len(body.arguments) != len(operands) or [inner.op for inner in body.nodes] != [op]:
        raise ValueError(f"{op.name} is another op on these sizes")
    for inner in body.walk():
        inner.location = node.location
    return body


def _call(function: Callable[..., Any], names: Sequence[str], settings: dict[str, Any], *tensors: Any) -> Any:
    return function(**dict(zip(names, tensors)), **settings)


def _ignores_sizes(node: Node) -> bool:
    return isinstance(node.op, pointwise.Pointwise) or (node.op.is_constant and not node.results[0].type.rank)
