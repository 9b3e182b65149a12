"""Rewriting a program so that Paddle's executor gets it right."""

from __future__ import annotations

from refrt.formats import regions
from refrt.ir import INT64, Node, Program, TensorType, Value
from refrt.ops.control import If
from refrt.ops.indexing import Nonzero
from refrt.ops.layout import Concat, take_slice
from refrt.ops.lists import LIST_GET, LIST_LENGTH, ListJoin
from refrt.ops.term import Term
from refrt.passes import remove_dead_code
from refrt.passes.rewrite import Rewriter
from refrt.passes.structure import emit_if


def for_paddle(program: Program) -> Program:
    """Checks and prints go, as they do when Paddle saves."""
    selects = any(isinstance(node.op, Nonzero) for node in program.body.walk())
    return remove_dead_code(_ForPaddle(selects).program(program))


class _ForPaddle(Rewriter):
    def __init__(self, may_be_empty: bool) -> None:
        super().__init__()
        self.may_be_empty = may_be_empty

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        match node.op:
            case op if op.has_effects:
                return []
            case ListJoin(axis, stack=False) if operands[0].type.shape[axis] is None:
                return [self.concatenated(Term(self.builder, operands[0]), axis)]
            case If() if self.may_be_empty:
                return self.padded_branch(node, operands)
        return super().node(node, operands)

    def concatenated(self, items: Term, axis: int) -> Value:
        """Paddle joins only items of one shape, so do it in a loop."""
        count, one = LIST_LENGTH(items), items.constant(1, INT64)

        def body(arguments: list[Value]) -> list[Value]:
            position, joined = (Term(self.builder, argument) for argument in arguments)
            following = position + 1
            return [
                x.item
                for x in (following < count, following, Concat(axis)(joined, LIST_GET(items, position)))
            ]

        first = LIST_GET(items, items.constant(0, INT64))
        return regions.loop(self.builder, (one < count).item, [one.item, first.item], body)[1]

    def padded_branch(self, node: Node, operands: list[Value]) -> list[Value]:
        """When an arm yields an empty tensor, Paddle keeps the result of the run before. So none may be empty."""
        builder = self.builder
        open_axes = [
            [axis for axis, size in enumerate(y.type.shape) if size is None and type(y.type) is TensorType]
            for y in node.results
        ]
        arms = [self.nested(region, 0, operands[1:]) for region in node.regions]
        for arm in arms:
            with builder.inside(arm):
                arm.results = [_grown(Term(builder, y), axes) for y, axes in zip(arm.results, open_axes)]
        results = emit_if(builder, operands[0], *arms).results
        return [_shrunk(Term(builder, y), axes) for y, axes in zip(results, open_axes)]


def _grown(x: Term, axes: list[int]) -> Value:
    for axis in axes:
        sizes = x.sizes
        sizes[axis] = 1
        x = Concat(axis)(x, x.constant(0, x.type.dtype).expand(sizes))
    return x.item


def _shrunk(x: Term, axes: list[int]) -> Value:
    for axis in axes:
        x = take_slice(x, axis, 0, x.size(axis) - 1)
    return x.item
