"""The notation that gradient rules are written in.

A rule does arithmetic on terms and never learns what they stand for: eager tensors when the tape
runs it, IR values when a backward program is built. So there is one rule for both, and since a
rule is made of ordinary ops, it can itself be differentiated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from refrt.ir import ListType, Type
from refrt.ops import layout, lists, pointwise
from refrt.ops.creation import Arange, Constant
from refrt.ops.primitive import Primitive, split_sizes
from refrt.ops.reductions import Sum, SumTo


class Applier(Protocol):
    """Whatever can apply a primitive: a `Builder`, or eager mode's dispatch."""

    def apply(self, op: Primitive, /, *operands: Any) -> Any: ...


def _operator(op: Primitive, reflected: bool = False) -> Any:
    return lambda self, other: self.apply(op, (other, self) if reflected else (self, other))


class Term:
    __slots__ = ("applier", "item")

    def __init__(self, applier: Applier, item: Any) -> None:
        self.applier, self.item = applier, item

    __add__, __radd__ = _operator(pointwise.ADD), _operator(pointwise.ADD, reflected=True)
    __sub__, __rsub__ = _operator(pointwise.SUBTRACT), _operator(pointwise.SUBTRACT, reflected=True)
    __mul__, __rmul__ = _operator(pointwise.MULTIPLY), _operator(pointwise.MULTIPLY, reflected=True)
    __truediv__, __rtruediv__ = _operator(pointwise.DIVIDE), _operator(pointwise.DIVIDE, reflected=True)
    __lt__, __gt__ = _operator(pointwise.LESS), _operator(pointwise.GREATER)

    def __neg__(self) -> Term:
        return pointwise.NEGATIVE(self)

    def apply(self, op: Primitive, operands: Sequence[Term | float]) -> Term:
        """A Python number among the operands takes the dtype of the last term."""
        items = []
        for operand in operands:
            if not isinstance(operand, Term):
                like = [term for term in operands if isinstance(term, Term)][-1]
                operand = self.constant(operand, like.type.dtype)
            items.append(operand.item)
        return Term(self.applier, self.applier.apply(op, *items))

    def constant(self, number: float, dtype: np.dtype[Any]) -> Term:
        return Term(self.applier, self.applier.apply(Constant(np.array(number, dtype))))

    @property
    def type(self) -> Type:
        return self.item.type

    def size(self, axis: int) -> Any:
        """An int, or a term if the size is unknown."""
        known = self.type.shape[axis]
        return layout.Size(axis)(self) if known is None else known

    @property
    def sizes(self) -> list[Any]:
        return [self.size(axis) if known is None else known for axis, known in enumerate(self.type.shape)]

    def reshape(self, sizes: Sequence[int | Term]) -> Term:
        shape, unknown = split_sizes(sizes)
        return self if shape == self.type.shape and not unknown else layout.Reshape.of(shape)(self, *unknown)

    def expand(self, sizes: Sequence[int | Term]) -> Term:
        shape, unknown = split_sizes(sizes)
        return self if shape == self.type.shape and not unknown else layout.Expand.of(shape)(self, *unknown)

    def typed_like(self, other: Term) -> Term:
        """This term, whose shape equals that of `other`, with all the sizes that `other` knows."""
        if other.type.admits(self.type):
            return self
        if isinstance(self.type, ListType):
            return lists.LIST_ADD(other.zeros_like(), self)
        return self.reshape(other.sizes)

    def as_matrix(self) -> Term:
        *leading, last = self.sizes
        return self if len(leading) == 1 else self.reshape([math.prod(leading), last])

    def transposed(self) -> Term:
        *batch, rows, columns = range(self.type.rank)
        return layout.Transpose((*batch, columns, rows))(self)

    def zeros_like(self) -> Term:
        if isinstance(self.type, ListType):
            return lists.LIST_ZEROS(self)
        return self.constant(0, self.type.dtype).expand(self.sizes)

    def arange(self, length: int | Term) -> Term:
        (known,), unknown = split_sizes([length])
        return self.apply(Arange(known), unknown)

    def serial_numbers(self) -> Term:
        """0, 1, 2, ... in this term's shape."""
        sizes = self.sizes
        return self.arange(math.prod(sizes)).reshape(sizes)

    def sum(self, axes: tuple[int, ...], keepdim: bool = False) -> Term:
        return Sum.of(axes, keepdim)(self) if axes else self

    def mean(self, axes: tuple[int, ...]) -> Term:
        """The axes stay, at size 1."""
        count = math.prod(self.size(axis) for axis in axes)
        divisor = pointwise.Cast(self.type.dtype)(count) if isinstance(count, Term) else count
        return self.sum(axes, keepdim=True) / divisor

    def sum_to(self, operand: Term) -> Term:
        """Undo the broadcast that stretched `operand` to this term's shape."""
        target = operand.type
        if (self.type.shape == target.shape and target.is_static) or isinstance(target, ListType):
            return self
        summed = self.sum(tuple(range(self.type.rank - target.rank)))
        sizes = summed.type.shape
        if None in target.shape or None in sizes:  # An unknown size may turn out to be 1.
            shape, unknown = split_sizes(operand.sizes)
            return SumTo(shape)(summed, *unknown)
        return summed.sum(
            tuple([axis for axis, size in enumerate(target.shape) if size != sizes[axis]]), True
        )


def pull_back(applier: Applier, op: Primitive, index: int, dy: Any, y: Any, operands: Sequence[Any]) -> Any:
    """The gradient of one operand, in that operand's shape, or None."""
    terms = [Term(applier, operand) for operand in operands]
    gradient = op.grad(index, Term(applier, dy), Term(applier, y), *terms)
    return None if gradient is None else gradient.sum_to(terms[index]).item
