"""Turning open regions into `if`, `while` and call nodes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from refrt.ir import Builder, ListType, Node, Region, Type, Value
from refrt.ops.control import IF, WHILE, Call
from refrt.ops.creation import Constant
from refrt.ops.layout import Expand
from refrt.ops.lists import EmptyList


def emit_if(builder: Builder, condition: Value, then: Region, otherwise: Region) -> Node:
    node = builder.emit(IF, [condition, *builder.close(then, otherwise)], [then, otherwise])
    for result, a, b in zip(node.results, then.results, otherwise.results):
        result.stop_gradient, result.name = a.stop_gradient and b.stop_gradient, a.name or b.name
    return node


def emit_while(builder: Builder, condition: Value, initial: Sequence[Value], body: Region) -> Node:
    """So far the body's arguments are just the carried values."""
    node = builder.emit(WHILE, [condition, *initial, *builder.close(body)], [body])
    return _marked_like(node, body.arguments)


def emit_call(builder: Builder, op: Call, inputs: Sequence[Value], body: Region, *others: Region) -> Node:
    node = builder.emit(op, [*inputs, *builder.close(body)], [body, *others])
    return _marked_like(node, body.results)


def _marked_like(node: Node, values: Sequence[Value]) -> Node:
    # The marks come from inside, so a value that only passes through keeps its gradient, even under no_grad.
    for result, value in zip(node.results, values):
        result.stop_gradient, result.name = value.stop_gradient, value.name
    return node


def literal(builder: Builder, value: bool | int) -> Value:
    return builder.apply(Constant(np.array(value)))


def literal_of(value: Value) -> np.ndarray | None:
    """The numbers in `value`, if it is a constant."""
    producer = value.producer
    return producer.op.value if producer is not None and isinstance(producer.op, Constant) else None


def blank(builder: Builder, type: Type) -> Value:
    """Something of this type, for a path on which nobody will read it."""
    if isinstance(type, ListType):
        return builder.apply(EmptyList(type))
    zero = builder.apply(Constant(np.zeros((), type.dtype)))
    return builder.apply(Expand(tuple(size or 0 for size in type.shape)), zero) if type.rank else zero
