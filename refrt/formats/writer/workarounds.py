"""Rewriting a program so that Paddle's executor gets it right."""

from __future__ import annotations

from collections.abc import Callable

from refrt.formats import regions
from refrt.ir import INT64, Node, Program, TensorType, Value
from refrt.ops.control import If, While
from refrt.ops.indexing import Nonzero
from refrt.ops.layout import Concat, take_slice
from refrt.ops.lists import LIST_GET, LIST_LENGTH, ListJoin
from refrt.ops.term import Term
from refrt.passes import remove_dead_code
from refrt.passes.rewrite import Rewriter
from refrt.passes.structure import emit_if, emit_while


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
            case While() if self.may_be_empty:
                return self.padded_loop(node, operands)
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

    # When a block yields an empty tensor, Paddle keeps what it yielded before. So tensors of unknown
    # size leave a block one longer on those axes, and are cut back on arrival.

    def padded_branch(self, node: Node, operands: list[Value]) -> list[Value]:
        arms = [self.nested(region, 0, operands[1:]) for region in node.regions]
        for arm in arms:
            with self.builder.inside(arm):
                arm.results = self.resized(_grown, arm.results, node)
        return self.resized(_shrunk, emit_if(self.builder, operands[0], *arms).results, node)

    def padded_loop(self, node: Node, operands: list[Value]) -> list[Value]:
        end = 1 + len(node.results)
        with self.builder.inside() as body:
            carried = [body.add_argument(y.type, y.stop_gradient) for y in node.results]
            again, *new = self.region(node.regions[0], self.resized(_shrunk, carried, node) + operands[end:])
            body.results = [again, *self.resized(_grown, new, node)]
        loop = emit_while(self.builder, operands[0], self.resized(_grown, operands[1:end], node), body)
        return self.resized(_shrunk, loop.results, node)

    def resized(self, change: Callable[[Term, int], Term], values: list[Value], node: Node) -> list[Value]:
        """Change each value along the axes that the node's result of the same position leaves open."""
        terms = [Term(self.builder, value) for value in values]
        for position, result in enumerate(node.results):
            for axis, size in enumerate(result.type.shape):
                if size is None and type(result.type) is TensorType:
                    terms[position] = change(terms[position], axis)
        return [term.item for term in terms]


def _grown(x: Term, axis: int) -> Term:
    sizes = x.sizes
    sizes[axis] = 1
    return Concat(axis)(x, x.constant(0, x.type.dtype).expand(sizes))


def _shrunk(x: Term, axis: int) -> Term:
    return take_slice(x, axis, 0, x.size(axis) - 1)
