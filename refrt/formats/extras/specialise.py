"""Replaying a saved program for one call: with that call's sizes, and the gradients that it wants.

A saved program has unknown sizes, and was traced with every input asking for a gradient.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

from refrt.formats import regions
from refrt.ir import INT64, Builder, Node, Region, Value
from refrt.ops import Primitive
from refrt.ops.control import Composite, If, PyLayer, While
from refrt.ops.layout import SetSlice, Size, Slice
from refrt.ops.marks import DETACH, OVERWRITE
from refrt.passes.rewrite import Rewriter
from refrt.passes.simplify import Simplifier
from refrt.passes.structure import emit_call, literal_of


class Specialiser(Rewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.prefix = builder.location.layer
        self.folder = Simplifier()
        self.folder.builder = builder

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        builder = self.builder
        layer = ".".join(filter(None, [self.prefix, node.location.layer]))
        builder.location = node.location._replace(layer=layer)
        match node.op:
            case Primitive():
                return [self.primitive(node, node.op, operands)]
            case If():
                then, otherwise = (partial(self.region, arm, operands[1:]) for arm in node.regions)
                return regions.branch(builder, operands[0], then, otherwise)
            case While():
                (body,), end = node.regions, 1 + len(node.results)
                return regions.loop(
                    builder,
                    operands[0],
                    operands[1:end],
                    lambda own: self.region(body, own + operands[end:]),
                )
            case Composite(inputs=inputs):
                own, outside = operands[: len(inputs)], operands[len(inputs) :]
                return emit_call(builder, node.op, own, self.called(node.regions[0], own, outside)).results
            case PyLayer(label=label) if builder.grad_enabled and _wants_missing_backward(node, operands):
                problem = f"the backward of `{label}` was not saved, because its inputs were frozen then"
                forward = partial(self.pylayer, node, node.op, operands)
                return regions.without_backward(builder, label, operands, forward, problem)
            case PyLayer():
                return self.pylayer(node, node.op, operands)
        return builder.emit(node.op, operands).results

    def called(self, region: Region, own: Sequence[Value], outside: Sequence[Value] = ()) -> Region:
        """An open copy whose arguments are like `own`. A known size is used in place of its argument."""
        builder, at = self.builder, self.builder.location
        with builder.inside() as copy:
            arguments = [
                copy.add_argument(x.type, x.stop_gradient, a.name) for x, a in zip(own, region.arguments)
            ]
            inside = [
                x if x.type.dtype == INT64 and literal_of(x) is not None else a
                for x, a in zip(own, arguments)
            ]
            copy.results = self.region(region, [*inside, *outside])
        builder.location = at
        return copy

    def primitive(self, node: Node, op: Primitive, operands: list[Value]) -> Value:
        if (isinstance(op, Size) or not any(x.type.rank for x in operands)) and (
            folded := self.folder.folded(op, operands)
        ):
            return folded
        op, operands = _with_known_sizes(op, operands)
        result = self.builder.apply(op, *operands)
        if op == OVERWRITE:
            result.stop_gradient |= operands[1].stop_gradient
        elif op == DETACH or _stopped_gradient(node):
            result.stop_gradient = True
        return result

    def pylayer(self, node: Node, op: PyLayer, operands: list[Value]) -> list[Value]:
        builder, grad_enabled = self.builder, self.builder.grad_enabled
        builder.grad_enabled = False
        try:
            forward = self.called(node.regions[0], operands)
        finally:
            builder.grad_enabled = grad_enabled
        is_tracked = grad_enabled and any(not operands[k].stop_gradient for k in op.graded)
        if len(node.regions) == 1 or not is_tracked:
            op, others = dataclasses.replace(op, graded=()), []
        else:
            for new, old in zip(forward.results[: op.outputs], node.results):
                new.stop_gradient = old.stop_gradient
            declared = node.regions[1].arguments
            own = [
                Value(new.type, old.stop_gradient) for new, old in zip(forward.results, declared, strict=True)
            ]
            others = [self.called(node.regions[1], own)]
            builder.close(*others)
        results = emit_call(builder, op, operands, forward, *others).results
        for saved in results[op.outputs if others else 0 :]:
            saved.stop_gradient = True
        return results


def _stopped_gradient(node: Node) -> bool:
    """Was it recorded under `no_grad`? Then its result has no gradient although an operand has."""
    return node.results[0].stop_gradient and not all(operand.stop_gradient for operand in node.operands)


def _wants_missing_backward(node: Node, operands: list[Value]) -> bool:
    was_frozen = all(operand.stop_gradient for operand in node.operands)
    return was_frozen and not all(operand.stop_gradient for operand in operands)


def _with_known_sizes(op: Primitive, operands: list[Value]) -> tuple[Primitive, list[Value]]:
    """Move the sizes that have become constants from the operands into the op's attributes."""
    first = 1 if isinstance(op, Slice) else 2 if isinstance(op, SetSlice) else op.first_size
    if first is None or first == len(operands):
        return op, operands
    given, kept = iter(operands[first:]), operands[:first]

    def filled(size: object, may_be_negative: bool = False) -> object:
        if isinstance(size, tuple):
            return tuple(map(filled, size))
        if size is not None:
            return size
        known = literal_of(operand := next(given))
        if known is None or (known < 0 and not may_be_negative):
            kept.append(operand)
            return None
        return int(known)

    fields = {f.name: filled(getattr(op, f.name), f.name == "start") for f in dataclasses.fields(op)}
    return dataclasses.replace(op, **fields), kept
