"""Rewriting ops into the pointwise ops and reductions that fusion knows how to join.

A softmax needs no kernel of its own: it is two reductions and three pointwise ops, and fusion
makes one kernel of them, together with whatever comes before and after.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refrt.ir import INT64, Node, Op, Program, Type, Value
from refrt.ops import Primitive, pointwise, reductions
from refrt.ops.indexing import ArgSort, Nonzero, Put
from refrt.ops.layout import Concat, Expand, Reshape, SetSlice, Slice, take_slice
from refrt.ops.pointwise import ADD, EXP, LOG, MULTIPLY, SQRT, SUBTRACT, WHERE, Pointwise
from refrt.ops.reductions import ArgExtreme, Max, Reduction
from refrt.ops.term import Term
from refrt.passes.rewrite import Rewriter
from refrt.passes.structure import literal_of

MAX_PIECES = 16
"""How far to look into a sum. Without a limit, a long one would take quadratic time."""
MAX_FIRST = 100
"""Up to this many of the first elements are picked out without sorting the rest."""


@dataclass(frozen=True)
class Peak(Max):
    """The maximum that a softmax subtracts. The row may be empty, and a NaN spoils it in any case."""

    identity = 0

    def reference(self, x: np.ndarray) -> np.ndarray:
        peaks = x.max(self.axes, keepdims=True, initial=-np.inf)
        return peaks if self.keepdim else peaks.squeeze(self.axes)


@dataclass(frozen=True)
class FirstSorted(ArgSort):
    """The first few sorting positions, as in `topk`."""

    count: int = 1

    def infer(self, x: Type) -> Type:
        return self.slice.infer(super().infer(x))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return self.slice.reference(super().reference(x))

    @property
    def slice(self) -> Slice:
        return Slice(self.axis, 0, self.count)


def decompose(program: Program) -> Program:
    """Afterwards every reduction keeps its axes, so its result lines up with its operand."""
    return _Decomposer(program).program(program)


class _Decomposer(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.only_sliced = _only_sliced(program)
        """Cheap pointwise results, old and new, that nobody needs whole."""

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        if not isinstance(node.op, Primitive) or not node.op.skeleton or not operands:
            return super().node(node, operands)
        result = self.apply(node.op, *operands)
        if node.results[0] in self.only_sliced and result.producer and result.producer.op == node.op:
            self.only_sliced.add(result)
        return [result]

    def apply(self, op: Primitive, /, *operands: Value) -> Value:
        """The ops that a rule makes come back through here, so rules can build on each other."""
        rewritten = self.rewritten(op, *(Term(self, operand) for operand in operands)) if operands else None
        return self.builder.apply(op, *operands) if rewritten is None else rewritten.item

    def rewritten(self, op: Op, x: Term, *others: Term) -> Term | None:
        match op:
            case reductions.Softmax(axis=axis):
                weights = EXP(x - Peak((axis,), True)(x))
                return weights * (1 / weights.sum((axis,), keepdim=True))
            case reductions.LogSoftmax(axis=axis):
                shifted = x - Peak((axis,), True)(x)
                return shifted - LOG(EXP(shifted).sum((axis,), keepdim=True))
            case reductions.Standardize(axes=axes, epsilon=epsilon):
                centred = x - x.mean(axes)
                return centred * (1 / SQRT((centred * centred).mean(axes) + epsilon))
            case ArgExtreme():
                return _first_extreme(op, x)
            case Nonzero():
                return _true_positions(x)
            case Reduction(keepdim=False):
                kept = [x.size(axis) for axis in range(x.type.rank) if axis not in op.axes]
                return replace(op, keepdim=True)(x).reshape(kept)
            case Slice() if x.item in self.only_sliced and not others:
                return _sliced_first(op, x)
            case Slice(start=0, step=1) if not others:
                return _first_sorted(op, x)
            case Reshape():
                return _shortened(op, x, others)
            case Pointwise() if op == ADD and (joined := _joined_pieces(x, *others)):
                return joined
            case Pointwise():
                return (_small_power(x, *others) if op == pointwise.POW else None) or _broadcast_last(
                    op, [x, *others]
                )
        return None


def _first_extreme(op: ArgExtreme, x: Term) -> Term:
    """The least position that holds the extreme. If there is a NaN, the extreme is NaN and equals nothing."""
    extreme = (Max if isinstance(op, reductions.ArgMax) else reductions.Min)((op.axis,), True)(x)
    length = x.size(op.axis)
    positions = x.arange(length).reshape([length] + [1] * (x.type.rank - 1 - op.axis))
    holds = pointwise.OR(pointwise.EQUAL(x, extreme), pointwise.NOT_EQUAL(x, x))
    return reductions.Min((op.axis,))(WHERE(holds, positions, np.iinfo(INT64).max))


def _first_sorted(op: Slice, x: Term) -> Term | None:
    sort: Any = x.item.producer
    if not sort or type(sort.op) is not ArgSort or sort.op.axis != op.axis:
        return None
    if op.length is None or op.length > MAX_FIRST:
        return None
    return FirstSorted(op.axis, sort.op.descending, op.length)(Term(x.applier, sort.operands[0]))


def _true_positions(mask: Term) -> Term:
    """A running count says where each true element's position goes. The others go to a spare place."""
    size = math.prod(mask.sizes)
    flat = mask.reshape([size])
    ones = pointwise.Cast(INT64)(flat)
    places = WHERE(flat, reductions.CumSum(0)(ones), 0)
    found = Put(0)(mask.constant(0, INT64).expand([size + 1]), places, mask.arange(size))
    return take_slice(found, 0, 1, ones.sum((0,)))


def _shortened(op: Reshape, x: Term, sizes: tuple[Term, ...]) -> Term | None:
    """Of two reshapes in a row only the last matters, and one that changes nothing is none."""
    if not sizes and op.shape == x.type.shape:
        return x
    earlier = x.item.producer
    if earlier and isinstance(earlier.op, Reshape) and x.type.size is not None and _static(earlier.operands):
        return op(Term(x.applier, earlier.operands[0]), *sizes)
    return None


def _only_sliced(program: Program) -> set[Value]:
    regions = [program.body, *(region for node in program.body.walk() for region in node.regions)]
    whole, sliced = {result for region in regions for result in region.results}, set()
    distances: Counter[Value] = Counter()  # Each slice gets its own copy of a chain, so chains are short.
    for node in (node for region in regions for node in reversed(region.nodes)):
        is_cheap = node.op in (ADD, SUBTRACT, MULTIPLY) and _static(node.operands)
        if is_cheap and node.results[0] not in whole and (distance := distances[node.results[0]]) < 3:
            sliced.add(node.results[0])
            for operand in node.operands:
                distances[operand] = max(distances[operand], distance + 1)
        elif not isinstance(node.op, Slice) or len(node.operands) > 1:
            whole.update(node.operands)
    return sliced


def _sliced_first(op: Slice, x: Term) -> Term:
    """A slice of a sum is a sum of slices, which can be fused with its users: think of an LSTM's gates."""
    operands = []
    for operand in (Term(x.applier, value) for value in x.item.producer.operands):
        axis = op.axis - x.type.rank + operand.type.rank
        is_stretched = axis < 0 or operand.type.shape[axis] != x.type.shape[op.axis]
        operands.append(operand if is_stretched else replace(op, axis=axis)(operand))
    return x.item.producer.op(*operands)


def _joined_pieces(a: Term, b: Term) -> Term | None:
    """The gradients of slices are pieces padded with zeros. If they fill an axis, their sum is a concat."""
    pieces: list[Any] = []
    pending = [a.item, b.item]
    while pending and len(pending) + len(pieces) <= MAX_PIECES:
        node = pending.pop().producer
        if not node or node.results[0].type != a.type or not _static(node.operands):
            return None
        if node.op == ADD:
            pending += node.operands
        elif isinstance(op := node.op, SetSlice) and op.start is not None and op.step == 1:
            padding = literal_of(_unexpanded(Term(a.applier, node.operands[0])).item)
            if padding is None or padding.any():
                return None
            pieces.append((op.start, op.axis, node.operands[1]))
        else:
            return None
    pieces.sort(key=lambda piece: piece[0])
    end, axis = 0, pieces[0][1] if pieces else 0
    for start, its_axis, piece in pieces:
        if (start, its_axis) != (end, axis):
            return None
        end += piece.type.shape[axis]
    is_full = not pending and end == a.type.shape[axis]
    return Concat(axis)(*(Term(a.applier, piece) for _, _, piece in pieces)) if is_full else None


def _small_power(x: Term, exponent: Term) -> Term | None:
    known = literal_of(exponent.item)
    if known is None or known.ndim or not x.type.is_float:
        return None
    powers = {-1: lambda: 1 / x, 0.5: lambda: SQRT(x), 1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x}
    return powers[known.item()]() if known.item() in powers else None


def _broadcast_last(op: Pointwise, operands: list[Term]) -> Term | None:
    """Pointwise ops broadcast by themselves, so an expand can wait until after them, or go altogether."""
    narrow = [_unexpanded(operand) for operand in operands]
    if all(a is b for a, b in zip(narrow, operands)) or not _static([x.item for x in operands]):
        return None
    return op(*narrow).expand(op.infer(*(x.type for x in operands)).shape)  # type: ignore[arg-type]


def _unexpanded(x: Term) -> Term:
    producer = x.item.producer
    if producer and isinstance(producer.op, Expand) and _static(producer.operands):
        return Term(x.applier, producer.operands[0])
    return x


def _static(values: list[Value]) -> bool:
    return all(value.type.is_static for value in values)
