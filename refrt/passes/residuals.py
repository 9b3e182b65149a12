"""Getting forward values out of the regions that made them.

A backward region is first built as if it could read the forward region's values. The functions
here then make that true, by changing the forward node so that it hands those values out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from refrt.ir import Builder, ListType, Node, Region, Value
from refrt.ops.control import If
from refrt.ops.layout import Size
from refrt.ops.lists import LIST_APPEND, EmptyList
from refrt.ops.pointwise import ADD, Pointwise
from refrt.passes.structure import blank, literal, literal_of


def redirect(backward: Region, forward: Region, outside: Callable[[Value], Value]) -> None:
    """Replace each forward value that `backward` reads by `outside(value)`. Constants are simply copied."""
    move_sizes(backward, forward)
    replacements: dict[Value, Value] = {}

    def replaced(value: Value) -> Value:
        if value.region is not forward or literal_of(value) is not None:
            return value
        if value not in replacements:
            replacements[value] = outside(value)
        return replacements[value]

    for node in list(backward.nodes):
        node.operands = [replaced(operand) for operand in node.operands]
    backward.results = [replaced(result) for result in backward.results]


def move_sizes(backward: Region, forward: Region) -> None:
    """Ask for a size where the tensor is, so that the number is saved and not the tensor."""
    moved = [
        node for node in backward.nodes if isinstance(node.op, Size) and node.operands[0].region is forward
    ]
    for node in moved:
        node.results[0].region = forward
    forward.nodes += moved
    backward.nodes = [
        node for node in backward.nodes if not node.results or node.results[0].region is not forward
    ]


def is_cheap_to_recompute(call: Node) -> bool:
    """A pointwise chain, such as `gelu`, fuses into its gradient. Saving it costs a tensor a step."""
    return all(isinstance(node.op, Pointwise) or node.op.is_constant for node in call.regions[0].nodes)


def recompute(builder: Builder, call: Node, backward: Region) -> None:
    """Start `backward` with a copy of the call's body, so that it needs only the call's operands."""
    (forward,), rest, backward.nodes = call.regions, backward.nodes, []
    values = dict(zip(forward.arguments, call.operands))
    with builder.inside(backward):
        for node in forward.nodes:
            values.update(zip(node.results, builder.copy(node, [values[x] for x in node.operands]).results))
    for node in rest:
        node.operands = [values.get(operand, operand) for operand in node.operands]
    backward.nodes += rest


def as_result(node: Node, region: Region, value: Value) -> Value:
    """A value from one region of an `if` or a call, as seen from outside the node."""
    if value.producer is None:
        return node.operands[isinstance(node.op, If) + region.arguments.index(value)]
    for inner, outer in zip(region.results, node.results):
        if inner is value and outer.type == value.type:
            return outer
    for each in node.regions:
        with _editing(node, each) as builder:
            each.results.append(value if each is region else blank(builder, value.type))
    return node.add_result(value)


def as_stack(loop: Node, value: Value) -> Value:
    """The list of what a value of the loop's body was in each iteration."""
    with _editing(loop, loop.results[0].region, at_start=True) as builder:
        empty = builder.apply(EmptyList(ListType.of(value.type)))
    name = f"{value.name}_stack" if value.name else "stack"
    return _carry(loop, empty, value.stop_gradient, name, lambda b, stack: b.apply(LIST_APPEND, stack, value))


def trip_count(loop: Node) -> Value:
    with _editing(loop, loop.results[0].region, at_start=True) as builder:
        zero = literal(builder, 0)
    return _carry(loop, zero, True, "trips", lambda b, count: b.apply(ADD, count, literal(b, 1)))


def _carry(
    loop: Node, initial: Value, stop_gradient: bool, name: str, step: Callable[[Builder, Value], Value]
) -> Value:
    (body,), position = loop.regions, len(loop.results)
    argument = Value(initial.type, stop_gradient, name, None, body)
    body.arguments.insert(position, argument)
    loop.operands.insert(1 + position, initial)
    with _editing(loop, body) as builder:
        body.results.append(step(builder, argument))
    return loop.add_result(argument)


@contextmanager
def _editing(node: Node, region: Region | None, at_start: bool = False) -> Iterator[Builder]:
    builder = Builder()
    builder.follow(node)
    with builder.inside(region) as edited:
        count = len(edited.nodes)
        yield builder
        if at_start:
            edited.nodes[:] = edited.nodes[count:] + edited.nodes[:count]
