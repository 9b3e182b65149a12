"""Doing now what need not wait for the run, and nothing twice.

Every rule keeps the numbers bit for bit. So `x * 0` and `x - x` stay: they may be NaN.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Sequence

import numpy as np

from refrt.ir import BOOL, Node, Program, Region, TensorType, Value
from refrt.ops import Primitive
from refrt.ops.control import If, While
from refrt.ops.creation import Constant
from refrt.ops.effects import Check
from refrt.ops.layout import Size
from refrt.ops.pointwise import AND, OR, WHERE
from refrt.passes.dead_code import remove_dead_code
from refrt.passes.rewrite import Rewriter
from refrt.passes.structure import emit_while, literal, literal_of


def simplify(program: Program) -> Program:
    """Fold constants, share equal nodes, and remove what that leaves unused."""
    return remove_dead_code(Simplifier().program(program))


class Simplifier(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.seen: ChainMap[Hashable, list[Value]] = ChainMap()

    def nested(self, region: Region, kept: int, outside: Sequence[Value]) -> Region:
        # A region that reads nothing from outside may be one that has to stay self-contained.
        outer, self.seen = self.seen, self.seen.new_child() if outside else ChainMap()
        copy = super().nested(region, kept, outside)
        self.seen = outer
        return copy

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        condition = _truth(operands[0]) if operands else None
        match node.op:
            case Primitive():
                return self.primitive(node, node.op, operands)
            case Check() if condition:
                return []
            case If() if condition is not None:
                return self.region(node.regions[0 if condition else 1], operands[1:])
            case While() if condition is False:
                return operands[1 : 1 + len(node.results)]
            case While():
                return self.loop(node, operands)
        return super().node(node, operands)

    def primitive(self, node: Node, op: Primitive, operands: list[Value]) -> list[Value]:
        if folded := self.folded(op, operands) or _chosen(op, operands):
            return [folded]
        key = op, node.priority, *operands
        if key not in self.seen:
            self.seen[key] = super().node(node, operands)
        return self.seen[key]

    def folded(self, op: Primitive, operands: list[Value]) -> Value | None:
        """A constant for the result, if it is one number and that is known."""
        if isinstance(op, Size) and (size := operands[0].type.shape[op.axis]) is not None:
            return literal(self.builder, size)
        numbers = [literal_of(operand) for operand in operands]
        if not numbers or any(number is None for number in numbers):
            return None
        type = op.infer(*(operand.type for operand in operands))
        if not isinstance(type, TensorType) or type.size != 1:
            return None
        try:
            with np.errstate(all="ignore"):
                return self.builder.apply(Constant(np.asarray(op.reference(*numbers))))
        except (ArithmeticError, IndexError, ValueError):
            return None  # The error belongs to the run, and only if the run gets here.

    def loop(self, node: Node, operands: list[Value]) -> list[Value]:
        """Stop carrying the values that never change.

        Guess that every flag keeps its first value, and withdraw the guesses that the body refutes.
        """
        (body,), count = node.regions, len(node.results)
        initial, arguments = operands[1 : 1 + count], body.arguments
        fixed = {
            k for k in range(count) if body.results[1 + k] is arguments[k] or _truth(initial[k]) is not None
        }
        while True:
            carried = [k for k in range(count) if k not in fixed]
            reordered = [arguments[k] for k in (*carried, *sorted(fixed))] + arguments[count:]
            outside = [initial[k] for k in sorted(fixed)] + operands[1 + count :]
            new = self.nested(Region(reordered, body.nodes, body.results), len(carried), outside)
            refuted = {k for k in fixed if not _same(new.results[1 + k], initial[k])}
            if not refuted:
                break
            fixed -= refuted
        new.results = [new.results[0], *(new.results[1 + k] for k in carried)]
        results = iter(emit_while(self.builder, operands[0], [initial[k] for k in carried], new).results)
        return [initial[k] if k in fixed else next(results) for k in range(count)]


def _truth(value: Value) -> bool | None:
    """The value of a constant bool[]."""
    known = literal_of(value)
    return bool(known) if known is not None and known.dtype == BOOL and known.ndim == 0 else None


def _same(a: Value, b: Value) -> bool:
    return a is b or (_truth(a) is not None and _truth(a) == _truth(b))


def _chosen(op: Primitive, operands: list[Value]) -> Value | None:
    """The operand that a constant flag picks."""
    if op == WHERE and (holds := _truth(operands[0])) is not None:
        chosen, other = operands[1:] if holds else operands[:0:-1]
        stretches = other.type.rank and (other.type != chosen.type or not other.type.is_static)
        return None if stretches else chosen
    if op in (AND, OR):
        for flag, other in (operands, operands[::-1]):
            if (holds := _truth(flag)) is not None and not other.type.rank:
                return other if holds == (op == AND) else flag
    return None
