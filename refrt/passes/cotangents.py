"""Gradients that may not exist.

No gradient is not a zero gradient: zero times infinity is NaN, and AdamW decays a weight whose
gradient is zero but not one that has none. Where existence depends on the path that the run took,
a gradient travels with a flag.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from refrt.ir import Builder, ListType, Value
from refrt.ops.lists import LIST_ADD, LIST_LENGTH
from refrt.ops.pointwise import ADD, OR, WHERE
from refrt.ops.term import Term
from refrt.passes.structure import literal


class Cotangent(NamedTuple):
    value: Value
    """It always has the right shape. While absent, a tensor may hold anything; a list holds zeros."""
    present: Value | None = None
    """A bool[], or None if the gradient certainly exists. A list may have one bool per item."""


Cotangents = dict[Value, Cotangent]
Shares = Sequence[Cotangent | None]
"""One gradient, or None, for each result or each operand of a node."""


def absent(builder: Builder, primal: Value) -> Cotangent:
    return Cotangent(Term(builder, primal).zeros_like().item, literal(builder, False))


def is_per_item(cotangent: Cotangent | None) -> bool:
    return cotangent is not None and cotangent.present is not None and cotangent.present.type.rank > 0


def flag(builder: Builder, cotangent: Cotangent, per_item: bool = False) -> Value:
    present = cotangent.present or literal(builder, True)
    if per_item and not is_per_item(cotangent):
        return Term(builder, present).expand([LIST_LENGTH(Term(builder, cotangent.value))]).item
    return present


def any_present(builder: Builder, cotangents: Iterable[Cotangent]) -> Value | None:
    flags = list(dict.fromkeys(cotangent.present for cotangent in cotangents))
    known = [flag for flag in flags if flag is not None]
    return functools.reduce(functools.partial(builder.apply, OR), known) if known == flags else None


def or_zeros(builder: Builder, cotangent: Cotangent) -> Value:
    value, present = cotangent
    if present is None or isinstance(value.type, ListType):
        return value
    return WHERE(Term(builder, present), Term(builder, value), 0).item


def add(builder: Builder, a: Cotangent, b: Cotangent) -> Cotangent:
    present = any_present(builder, [a, b])
    if isinstance(a.value.type, ListType):
        return Cotangent(builder.apply(LIST_ADD, a.value, b.value), present)
    total = builder.apply(ADD, a.value, b.value)
    if a.present is not b.present:
        # Choosing, rather than adding zeros, lets a flag that becomes constant fold away entirely.
        for one, other in ((a, b), (b, a)):
            if one.present is not None:
                total = builder.apply(WHERE, one.present, total, other.value)
    return Cotangent(total, present)


def accumulate(builder: Builder, totals: Cotangents, primal: Value, share: Cotangent | None) -> None:
    if share is not None:
        share = share._replace(value=Term(builder, share.value).typed_like(Term(builder, primal)).item)
        totals[primal] = add(builder, totals[primal], share) if primal in totals else share
