"""Turning lists into tensors, so that a loop that fills one can be captured.

A list of equal tensors becomes a *stack*: one tensor with room for `capacity` items, and a length.
Appending is then a `set_slice`, which the memory plan does in place. Nobody knows how much room is
enough, so a program that runs out raises `Overflow`, and is run again with more.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from refrt.ir import INT64, Builder, ListType, Node, Program, Region, TensorType, Type, Value
from refrt.ops import lists
from refrt.ops.control import If, While
from refrt.ops.effects import Callback, Check
from refrt.ops.layout import Expand, SetSlice, Slice, Transpose, take_slice
from refrt.ops.pointwise import AND, WHERE
from refrt.ops.primitive import INDEX
from refrt.ops.term import Term
from refrt.passes.structure import literal

_REWRITTEN = (
    lists.EmptyList, lists.ListLength, lists.ListAppend, lists.ListPop, lists.ListGet, lists.ListSet,
    lists.ListJoin, If, While,
)  # fmt: skip


class Overflow(Exception):
    """A stack was full."""


@dataclass(frozen=True)
class Room(Expand):
    """A tensor whose elements nobody reads before writing them, so that kernels need not fill it."""


def can_stack(program: Program) -> bool:
    """Does the program have lists, and would stacks do for all of them?"""
    found = False
    for node in program.body.walk():
        types = [x.type for x in (*node.operands, *node.results) if isinstance(x.type, ListType)]
        if isinstance(node.op, Callback):
            return False  # Running again would call it again.
        if types and not (isinstance(node.op, _REWRITTEN) and all(map(_is_stackable, types))):
            return False
        if isinstance(node.op, While) and any(map(_chooses_a_list, node.regions[0].walk())):
            return False  # Every iteration would copy the whole stack.
        found |= bool(types)
    return found and all(_is_stackable(argument.type) for argument in program.body.arguments)


def _is_stackable(type: Type) -> bool:
    return not isinstance(type, ListType) or (type.depth == 1 and type.is_static)


def _chooses_a_list(node: Node) -> bool:
    return isinstance(node.op, If) and any(isinstance(result.type, ListType) for result in node.results)


def use_stacks(program: Program, capacity: int) -> Program:
    """Every list becomes two values, among the arguments and results too: the items, and the length."""
    return Program.of(program.name, _Stacker(capacity).region(program.body))


class _Stacker:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.builder = capacity, Builder()
        self.values: dict[Value, Sequence[Value]] = {}

    def types(self, type: Type) -> list[Type]:
        return (
            [TensorType(type.dtype, (self.capacity, *type.shape)), INDEX]
            if isinstance(type, ListType)
            else [type]
        )

    def region(self, region: Region) -> Region:
        with self.builder.inside() as new:
            for argument in region.arguments:
                self.values[argument] = [new.add_argument(type) for type in self.types(argument.type)]
            for node in region.nodes:
                if not isinstance(node.op, lists.EmptyList):
                    results = iter(self.node(node))
                    self.values.update((x, [next(results) for _ in self.types(x.type)]) for x in node.results)
            new.results = self.flat(region.results)
        return new

    def flat(self, values: Sequence[Value]) -> list[Value]:
        """Each use of an empty list gets room of its own."""
        return [new for value in values for new in self.values.get(value) or self.empty(value.type)]

    def empty(self, type: Type) -> list[Value]:
        length = Term(self.builder, literal(self.builder, 0))
        return [Room((self.capacity, *type.shape))(length.constant(0, type.dtype)).item, length.item]

    def node(self, node: Node) -> list[Value]:
        regions = [self.region(region) for region in node.regions]
        self.builder.follow(node)
        operands = self.flat(node.operands)
        if not isinstance(node.op, lists.ListOp):
            return self.builder.emit(node.op, operands, regions).results
        return [term.item for term in self.list_op(node.op, *(Term(self.builder, x) for x in operands))]

    def list_op(self, op: lists.ListOp, items: Term, length: Term, *others: Term) -> list[Term]:
        shape = items.sizes[1:]
        match op:
            case lists.ListAppend():
                self.check(length < self.capacity, Overflow)
                return [SetSlice(0, None)(items, others[0].reshape([1, *shape]), length), length + 1]
            case lists.ListPop():
                return [items, self.position(length.constant(-1, INT64), length)]
            case lists.ListGet():
                return [Slice(0, None, 1)(items, self.position(others[0], length)).reshape(shape)]
            case lists.ListSet():
                at = self.position(others[0], length)
                return [SetSlice(0, None)(items, others[1].reshape([1, *shape]), at), length]
            case lists.ListJoin(axis=axis, stack=stack):
                verb = "stack" if stack else "concatenate"
                self.check(length > 0, lambda: ValueError(f"need at least one array to {verb}"))
                order = (*range(1, axis + 1), 0, *range(axis + 1, items.type.rank))
                stacked = Transpose(order)(take_slice(items, 0, 0, length))
                return [
                    stacked
                    if stack
                    else stacked.reshape([*shape[:axis], length * shape[axis], *shape[axis + 1 :]])
                ]
        return [length]

    def position(self, index: Term, length: Term) -> Term:
        at = WHERE(index < 0, index + length, index)
        self.check(AND(at > -1, at < length), lambda: IndexError("list index out of range"))
        return at

    def check(self, holds: Term, error: Callable[[], Exception]) -> None:
        self.builder.emit(Check("list", error), [holds.item])
