"""Joining what two paths left behind.

Where the paths agree, nothing is done. Where they hold different tensors or numbers, one new IR
value stands for both. Containers and plain objects are joined item by item. Of other objects,
the program computes only which one it is. What cannot be joined becomes a `Poison`, and is refused
only if somebody reads it.
"""

from __future__ import annotations

from enum import Enum
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.core.views import base_of
from refrt.ir import Value, join
from refrt.jit.dy2static.flow.arms import Arm
from refrt.jit.dy2static.state.contents import rebuilt, shell_of
from refrt.jit.dy2static.state.journal import Older
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed, same_atom
from refrt.jit.dy2static.state.markers import NOTHING, UNBOUND, Grown, Maybe, Poison, Text
from refrt.jit.dy2static.state.tracer import Trace
from refrt.jit.dy2static.values.common import (
    as_columns,
    as_value,
    common_leaf,
    common_list,
    is_number,
    is_numeric,
)
from refrt.jit.dy2static.values.frozen import Broken, Frozen, Group, Leaf, Rows, describe, with_values
from refrt.jit.dy2static.values.number_kinds import widest_kind, with_kind
from refrt.jit.dy2static.values.tensor_list import changeable

ABSENT = Frozen(NOTHING)


class Merger:
    def __init__(self, trace: Trace, arms: tuple[Arm, Arm], older: Older, is_loop: bool) -> None:
        self.trace, self.arms, self.older, self.is_loop = trace, arms, older, is_loop
        self.at = trace.at_user().location
        self.joined: list[Value] = []
        """The new values. The caller makes them the results of an `if`, or what a loop carries."""
        self.sides: tuple[list[Value], list[Value]] = [], []
        """What each of them is on each path."""
        self.outline: list[Any] = []
        """Every decision taken. A loop is stable once two merges have the same outline."""
        self.doubts: list[Poison | Maybe] = []
        self._cycle = Poison(
            "{} holds itself, and a tensor decides what else it holds.", "break the cycle", self.at
        )
        self._done: dict[tuple[Any, Any], tuple[int, Any]] = {}

    def merge(self, a: Frozen, b: Frozen) -> Any:
        x, y = a.original, b.original
        if x is y or (is_atom(x) and same_atom(x, y)):
            self.outline.append("same")
            return x
        # Numbers are equal by chance. Sharing one value between them would make loops slow to settle.
        key = (len(self._done), None) if is_atom(x) and is_atom(y) else (a, b)
        if key in self._done:  # Two names for one object on both paths are still two names for one object.
            self.outline.append(self._done[key][0])
            return self._done[key][1]
        self._done[key] = len(self._done), self._cycle  # Only a cycle can find this.
        merged = self._merge_different(a, b)
        self._done[key] = self._done[key][0], merged
        self.outline.append(type(merged))
        return merged

    def _merge_different(self, a: Frozen, b: Frozen) -> Any:
        present = [side for side in (a, b) if side.original is not NOTHING]
        if len(present) == 1 and self._can_keep(kept := present[0].original, present[0].is_whole):
            self.outline.append(repr(kept) if is_atom(kept) else getattr(kept, "__code__", None) or id(kept))
            return kept
        for side in present:
            if isinstance(side, Broken):
                return side.poison
        if (otherwise := _fallback(a, b)) is not NOTHING:
            return self._maybe(a, b, otherwise)
        kinds = {type(side.original) for side in present}
        if all(isinstance(side, Group) for side in present) and _same_layout(*present):
            merged = self._group(a, b, present[0])
        elif kinds in ({list}, {tuple}) and (grown := self.grown(a, b)):
            self.trace.journal.override(merged := kinds.pop()([self.poison(a, b)]), grown)
        elif (merged := self._leaf(a, b)) is None:
            return self.doubted(self.poison(a, b))
        self.link(a, b, merged)
        return merged

    def _can_keep(self, x: Any, is_whole: bool = True) -> bool:
        """Can this object from one path serve as it is after both?"""
        if is_atom(x) or is_fixed(x) or (not isinstance(x, Value) and x in self.older):
            return True
        return is_whole and not self.is_loop

    def link(self, a: Frozen, b: Frozen, merged: Any) -> None:
        for side in (a, b):
            x = side.original
            if isinstance(x, Tensor) and not isinstance(x, Scalar):
                self.trace.aliases.link(self.trace.handle(base_of(x)), merged)
                self.trace.twins.link(self.trace.handle(x), merged)
            elif isinstance(side, Rows) or (isinstance(side, Group) and not isinstance(x, tuple)):
                self.trace.aliases.link(x, merged)
                self.trace.twins.link(x, merged)
            elif isinstance(side, Group) and id(merged) in self.trace.journal.overrides:
                self.trace.aliases.link(x, merged)

    def _group(self, a: Frozen, b: Frozen, like: Any) -> Any:
        self.outline.append(tuple(like.items))
        items = {key: self.merge(_item(a, key), _item(b, key)) for key in like.items}
        return rebuilt(shell_of(like.original), items)

    def _maybe(self, a: Frozen, b: Frozen, otherwise: Any) -> Any:
        (flag_a, inner_a), (flag_b, inner_b) = _split(a, otherwise), _split(b, otherwise)
        self.outline.append(repr(otherwise))
        if not isinstance(otherwise, int | float):
            value = self.merge(inner_a, inner_b)
        elif (value := self._leaf(inner_a, inner_b)) is None:
            return self.doubted(self.poison(a, b))
        else:
            self.link(inner_a, inner_b, value)
        present = self.merge(flag_a, flag_b)
        if type(value) is Poison or type(present) is bool:
            return value if present is not False else otherwise
        maybe = Maybe(value, present, otherwise)
        return maybe if otherwise is UNBOUND else self.doubted(maybe)

    def _leaf(self, a: Frozen, b: Frozen) -> Any:
        like = common_leaf(self.trace, [side for side in (a, b) if side.original is not NOTHING])
        if like is None or not self._keeps_options(like):
            return None
        values = []
        for side, arm in zip((a, b), self.arms):
            with self.trace.builder.inside(arm.region):
                values.append(as_value(self.trace, side, like))
        joined, leaves = self._join(*values), self.trace.leaves
        if values[0].stop_gradient != values[1].stop_gradient and a.original is not NOTHING is not b.original:
            self.trace.partly_tracked.add(joined)
        if isinstance(a.original, Value):
            if a.original in leaves and b.original in leaves:
                leaves[joined] = leaves[a.original]
            return joined
        is_one_number = not like.options and not joined.type.rank
        return with_kind(like.holding(joined), self.merge(_kind(a), _kind(b)) if is_one_number else None)

    def _keeps_options(self, like: Leaf) -> bool:
        options = like.options or {}
        if is_kept := all(map(self._can_keep, options.values())):
            self.outline.append((like.is_weak, *options))
        return is_kept

    def grown(self, a: Frozen, b: Frozen) -> Grown | None:
        """Two lists of different lengths, as one list of run-time length."""
        items = [list(side.items.values()) if isinstance(side, Group) else [] for side in (a, b)]
        starts = [side.grown if isinstance(side, Rows) else None for side in (a, b)]
        like = common_list(self.trace, items[0] + items[1], list(filter(None, starts)))
        if like is None or not all(map(self._keeps_options, like.columns)):
            return None
        self.outline.append(like.layout)
        columns = []
        for side, own, start, arm in zip((a, b), items, starts, self.arms):
            with self.trace.builder.inside(arm.region):
                columns.append(as_columns(self.trace, own, like, start))
            for part in (part for item in own for part in changeable(self.trace, item)):
                self.trace.aliases.link(part, side.original)
                self.trace.twins.link(part, side.original)
        return with_values(like, list(map(self._join, *columns)))

    def _join(self, a: Value, b: Value) -> Value:
        type = join(a.type, b.type)
        assert type is not None
        self.joined.append(Value(type, a.stop_gradient and b.stop_gradient, a.name or b.name))
        self.sides[0].append(a)
        self.sides[1].append(b)
        self.outline.append((type, self.joined[-1].stop_gradient))
        return self.joined[-1]

    def doubted(self, doubt: Any) -> Any:
        self.doubts.append(doubt)
        return doubt

    def poison(self, a: Frozen, b: Frozen) -> Poison:
        first, second = describe(a), describe(b)
        if self.is_loop:
            problem = f"{{}} is {first} before an iteration of this loop on a tensor and {second} after it."
            return Poison(
                problem, "give it the same dtype, rank and structure before the loop and in it", self.at
            )
        problem = f"{{}} is {first} if this condition on a tensor holds and {second} if it does not."
        remedy = (
            "give it the same dtype, rank and structure on both paths, or move its uses inside the branches"
        )
        return Poison(problem, remedy, self.at)


def _kind(side: Frozen) -> Frozen:
    if side.original is NOTHING:
        return side
    return (side.kind if isinstance(side, Leaf) else None) or Frozen(widest_kind(side.original))


def _item(side: Frozen, key: Any) -> Frozen:
    return side.items[key] if isinstance(side, Group) else side


def _same_layout(*groups: Any) -> bool:
    if any(type(group.original) is Text for group in groups):
        return len(groups) == 1
    return len({(type(group.original), *map(_hashable, group.items)) for group in groups}) == 1


def _hashable(key: Any) -> Any:
    return key if is_atom(key) else id(key)


def _fallback(a: Frozen, b: Frozen) -> Any:
    """The placeholder that one path still holds where the other has a real value, or NOTHING."""
    held = [x.otherwise if type(x) is Maybe else x for x in (a.original, b.original)]
    if any(x is UNBOUND for x in held):
        return UNBOUND
    if any(x is None for x in held):
        return NOTHING if all(map(_is_label, (a, b))) else None
    for side, other in ((a, b), (b, a)):
        if type(side.original) is Maybe:
            return side.original.otherwise
        if is_number(side) and isinstance(other, Leaf) and is_numeric(other) and other.value.type.rank:
            return side.original
    return NOTHING


def _is_label(side: Frozen) -> bool:
    """Among strings and enums, None is just one more option."""
    options = side.options.values() if isinstance(side, Leaf) and side.options else [side.original]
    return all(x is None or (isinstance(x, str | Enum) and x is not NOTHING) for x in options)


def _split(side: Frozen, otherwise: Any) -> tuple[Frozen, Frozen]:
    """Whether this path has a real value, and that value."""
    x = side.original
    if x is NOTHING:
        return side, side
    if isinstance(side, Group) and type(x) is Maybe and same_atom(x.otherwise, otherwise):
        return side.items["present"], side.items["value"]
    if same_atom(x, otherwise):
        return Frozen(False), side if is_number(side) else ABSENT
    return Frozen(True), side
