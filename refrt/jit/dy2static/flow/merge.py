"""Joining what two paths left behind.

Where the paths agree, nothing is done. Where they hold different tensors or numbers, one new IR
value stands for both. Containers and plain objects are joined item by item. What cannot be joined
becomes a `Poison`, and is refused only if somebody reads it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from refrt.core import Scalar, Tensor
from refrt.core.dtypes import CATEGORY, wider
from refrt.core.views import base_of
from refrt.ir import ListType, TensorType, Type, Value, join
from refrt.jit.dy2static.flow.arms import Arm
from refrt.jit.dy2static.state.contents import rebuilt, shell_of
from refrt.jit.dy2static.state.journal import Older
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed, same_atom
from refrt.jit.dy2static.state.markers import NOTHING, UNBOUND, Grown, Maybe, Poison, Text
from refrt.jit.dy2static.state.tracer import Trace
from refrt.jit.dy2static.values.frozen import Broken, Frozen, Group, Leaf, describe
from refrt.ops.creation import Constant
from refrt.ops.layout import Expand
from refrt.ops.lists import LIST_APPEND, EmptyList
from refrt.ops.pointwise import Cast
from refrt.passes.structure import blank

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
        if len(present) == 1 and self._can_keep(present[0]):
            kept = present[0].original
            self.outline.append(repr(kept) if is_atom(kept) else getattr(kept, "__code__", None) or id(kept))
            return kept
        for side in present:
            if isinstance(side, Broken):
                return side.poison
        if (otherwise := _fallback(a, b)) is not NOTHING:
            return self._maybe(a, b, otherwise)
        if all(_is_tensor(side) or _is_number(side) for side in present):
            merged = self._tensor(a, b)
        elif all(isinstance(side, Group) for side in present) and _same_layout(*present):
            merged = self._group(a, b, present[0])
        elif all(type(side.original) is list for side in present) and (grown := self.grown(a, b)):
            self.trace.journal.override(merged := [self.poison(a, b)], grown)
        else:
            merged = None
        if merged is None:
            return self.doubted(self.poison(a, b))
        self.link(a, b, merged)
        return merged

    def _can_keep(self, only: Frozen) -> bool:
        """The other path does not care, so can this one's value serve as it is?"""
        x = only.original
        if is_atom(x) or is_fixed(x) or (not isinstance(x, Value) and x in self.older):
            return True
        return type(only) is Frozen and not self.is_loop

    def link(self, a: Frozen, b: Frozen, merged: Any) -> None:
        for x in (a.original, b.original):
            if isinstance(x, Tensor) and not isinstance(x, Scalar):
                self.trace.aliases.link(self.trace.handle(base_of(x)), merged)
                self.trace.twins.link(self.trace.handle(x), merged)
            elif not isinstance(x, tuple | Value | Scalar) and not is_atom(x):
                self.trace.aliases.link(x, merged)
                self.trace.twins.link(x, merged)

    def _group(self, a: Frozen, b: Frozen, like: Any) -> Any:
        self.outline.append(tuple(like.items))
        items = {key: self.merge(_item(a, key), _item(b, key)) for key in like.items}
        return rebuilt(shell_of(like.original), items)

    def _maybe(self, a: Frozen, b: Frozen, otherwise: Any) -> Any:
        (flag_a, inner_a), (flag_b, inner_b) = _split(a, otherwise), _split(b, otherwise)
        self.outline.append(repr(otherwise))
        if not isinstance(otherwise, int | float):
            value = self.merge(inner_a, inner_b)
        elif (value := self._tensor(inner_a, inner_b)) is None:
            return self.doubted(self.poison(a, b))
        else:
            self.link(inner_a, inner_b, value)
        present = self.merge(flag_a, flag_b)
        if type(value) is Poison or type(present) is bool:
            return value if present is not False else otherwise
        maybe = Maybe(value, present, otherwise)
        return maybe if otherwise is UNBOUND or type(otherwise) is str else self.doubted(maybe)

    def _tensor(self, a: Frozen, b: Frozen) -> Any:
        type = _common_type([side for side in (a, b) if side.original is not NOTHING])
        if type is None:
            return None
        values = []
        for side, arm in zip((a, b), self.arms):
            with self.trace.builder.inside(arm.region):
                values.append(self._as_value(side, type))
        joined = self._join(*values)
        if values[0].stop_gradient != values[1].stop_gradient and a.original is not NOTHING is not b.original:
            self.trace.partly_tracked.add(joined)
        if isinstance(a.original, Value):
            if a.original in self.trace.leaves and b.original in self.trace.leaves:
                self.trace.leaves[joined] = self.trace.leaves[a.original]
            return joined
        return (Tensor if any(_is_tensor(side) and not _is_weak(side) for side in (a, b)) else Scalar)(joined)

    def grown(self, a: Frozen, b: Frozen) -> Grown | None:
        """Two lists of different lengths, as one list of run-time length."""
        items = [item for side in (a, b) for item in _list_items(side)]
        if not items or not all(isinstance(item, Leaf) or _is_number(item) for item in items):
            return None
        if len({_is_weak(item) for item in items}) > 1 or (type := _common_type(items)) is None:
            return None
        values = []
        for side, arm in zip((a, b), self.arms):
            with self.trace.builder.inside(arm.region):
                values.append(side.value if isinstance(side, Leaf) else self.as_list(_list_items(side), type))
        if join(values[0].type, values[1].type) is None:
            return None
        for side in (a, b):
            for item in _list_items(side) if isinstance(side, Group) else ():
                self.link(item, ABSENT, side.original)
        return Grown(self._join(*values), _is_weak(items[0]))

    def as_list(self, items: list[Frozen], type: Type) -> Value:
        builder = self.trace.builder
        builder.grad_enabled = True  # Being in a list is not an op, so no_grad does not apply to it.
        result = builder.apply(EmptyList(ListType.of(type)))
        for item in items:
            result = builder.apply(LIST_APPEND, result, self._as_value(item, type))
        return result

    def _as_value(self, side: Frozen, type: Type) -> Value:
        builder = self.trace.builder
        if side.original is NOTHING:
            return blank(builder, type)
        if isinstance(side, Leaf):
            return (
                side.value
                if side.value.type.dtype == type.dtype
                else builder.apply(Cast(type.dtype), side.value)
            )
        number = builder.apply(Constant(np.array(side.original, type.dtype)))
        shape = tuple(1 if size is None else size for size in type.shape)
        return builder.apply(Expand(shape), number) if shape else number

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


def _is_number(side: Frozen) -> bool:
    x = side.original
    return isinstance(x, float) or (type(x) in (int, bool) and -(2**63) <= x < 2**63)


def _is_tensor(side: Frozen) -> bool:
    return isinstance(side, Leaf) and isinstance(side.value.type, TensorType)


def _is_weak(side: Frozen) -> bool:
    return side.is_weak if isinstance(side, Leaf) else True


def _item(side: Frozen, key: Any) -> Frozen:
    return side.items[key] if isinstance(side, Group) else side


def _list_items(side: Frozen) -> list[Frozen]:
    """A list of run-time length counts as one item."""
    return list(side.items.values()) if isinstance(side, Group) else [side] if isinstance(side, Leaf) else []


def _same_layout(*groups: Any) -> bool:
    if any(type(group.original) is Text for group in groups):
        return len(groups) == 1
    return len({(type(group.original), *map(_hashable, group.items)) for group in groups}) == 1


def _hashable(key: Any) -> Any:
    return key if is_atom(key) else id(key)


def _common_type(sides: list[Frozen]) -> Type | None:
    """The tensors must agree. Numbers follow them, unless that would turn a float into an integer."""
    strong: Type | None = None
    weak: Type | None = None
    for side in sides:
        type = side.value.type if isinstance(side, Leaf) else TensorType(np.array(side.original).dtype, ())
        type = TensorType(type.dtype, type.shape)
        if _is_weak(side):
            weak = type if weak is None else type.with_dtype(wider(weak.dtype, type.dtype))
        elif (strong := type if strong is None else join(strong, type)) is None:
            return None
    if strong is None or weak is None:
        return strong or weak
    fits = CATEGORY[weak.dtype.kind] <= CATEGORY[strong.dtype.kind]
    return (
        strong
        if fits and not (strong.rank and any(isinstance(s, Leaf) and s.is_weak for s in sides))
        else None
    )


def _fallback(a: Frozen, b: Frozen) -> Any:
    """The placeholder that one path still holds where the other has a real value, or NOTHING."""
    held = [x.otherwise if type(x) is Maybe else x for x in (a.original, b.original)]
    for placeholder in (UNBOUND, None):
        if any(x is placeholder for x in held):
            return placeholder
    if all(type(x) is str for x in held):
        return held[0]
    for side, other in ((a, b), (b, a)):
        if type(side.original) is Maybe:
            return side.original.otherwise
        if _is_number(side) and isinstance(other, Leaf) and _is_tensor(other) and other.value.type.rank:
            return side.original
    return NOTHING


def _split(side: Frozen, otherwise: Any) -> tuple[Frozen, Frozen]:
    """Whether this path has a real value, and that value."""
    x = side.original
    if x is NOTHING:
        return side, side
    if isinstance(side, Group) and type(x) is Maybe and same_atom(x.otherwise, otherwise):
        return side.items["present"], side.items["value"]
    if same_atom(x, otherwise):
        return Frozen(False), side if _is_number(side) else ABSENT
    return Frozen(True), side
