"""The write journal: how the tracer learns what a branch or a loop body changes.

Before anything mutable is written to, its contents are saved. When a region has been traced, the
journal puts the old contents back and reports the new ones. No analysis of the source could do
this, because the writes may be in callees, or go through aliases.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from types import FunctionType
from typing import Any, NamedTuple

from refrt.core import Tensor, state
from refrt.ir import Location, Region, Value
from refrt.jit.dy2static.state.contents import CONTAINERS, Contents, contents, install
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed
from refrt.jit.dy2static.state.markers import Grown, Poison

OVERRIDE = Enum("Key", "OVERRIDE").OVERRIDE  # type: ignore[attr-defined]
"""The key under which a snapshot holds its owner's entry in `Journal.overrides`."""


class Entry(NamedTuple):
    owner: Any
    snapshot: Contents


Entries = dict[int, Entry]


class Journal:
    def __init__(self, is_outsider: Callable[[Any], bool]) -> None:
        self.is_outsider = is_outsider
        self.originals: Entries = {}
        """How the objects from outside the trace were when it found them."""
        self.written: dict[int, dict[Any, None]] = {}
        """For each of those, the keys that the trace has assigned."""
        self.declared: dict[tuple[int, str], Any] = {}
        """The outside variables that a `global` or `nonlocal` statement has named, with their owners."""
        self.scopes: list[Entries] = []
        self.overrides: dict[int, Poison | Grown] = {}
        """For objects whose Python contents no longer tell the truth, what does."""
        self.holders: dict[int, Any] = {}
        """The object behind each `__dict__` that the code has asked for."""
        self.consumed: list[tuple[Any, Location]] = []
        """Iterators and arrays that were changed, which the journal cannot undo."""
        self._held: list[Any] = []

    def snapshot(self, owner: Any) -> Contents:
        override = self.overrides.get(id(owner))
        return contents(owner) | ({OVERRIDE: override} if override else {})

    def restore(self, owner: Any, snapshot: Contents) -> None:
        self.overrides.pop(id(owner), None)
        if OVERRIDE in snapshot:
            self.overrides[id(owner)] = snapshot[OVERRIDE]
            self._held.append(owner)
        if not isinstance(owner, tuple):
            install(owner, {key: x for key, x in snapshot.items() if key is not OVERRIDE})

    def watch(self, owner: Any) -> None:
        """`owner` may be about to change."""
        owner = self.holders.get(id(owner), owner)
        for entries in [self.originals] * self.is_outsider(owner) + self.scopes[-1:]:
            if id(owner) not in entries:
                entries[id(owner)] = Entry(owner, self.snapshot(owner))

    def override(self, owner: Any, truth: Poison | Grown) -> None:
        self.watch(owner)
        self.overrides[id(owner)] = truth
        self._held.append(owner)

    def stored_outside(self) -> Iterator[Any]:
        """What the trace has put into objects from outside."""
        for owner, before in self.originals.values():
            yield from (x for key, x in contents(owner).items() if before.get(key) is not x)

    @contextmanager
    def scope(self) -> Iterator[Entries]:
        """Undo every write made inside. Afterwards, the entries say what the owners had become."""
        changes: Entries = {}
        self.scopes.append({})
        try:
            yield changes
        finally:
            for key, (owner, before) in self.scopes.pop().items():
                changes[key] = Entry(owner, self.snapshot(owner))
                self.restore(owner, before)

    def apply(self, changes: Iterable[Entry]) -> None:
        for owner, snapshot in changes:
            self.watch(owner)
            self.restore(owner, snapshot)


class Older:
    """`x in older`: did `x` exist before a region began? Only then do its changes need merging.

    A region can only have touched what its function's closure leads to, and what is outside the
    trace. So with the region's writes undone, search from there, and no further than is needed.
    """

    def __init__(self, journal: Journal, roots: Iterable[Any], is_stand_in: Callable[[Any], bool]) -> None:
        self.is_outsider, self.is_stand_in = journal.is_outsider, is_stand_in
        self.journal = journal
        self.queue = [*roots, journal]
        self.seen = {id(x) for x in self.queue}
        self.searched = 0

    def __contains__(self, x: Any) -> bool:
        if self.is_outsider(x) or self.is_stand_in(x):
            return True
        while id(x) not in self.seen and self.searched < len(self.queue):
            for found in self._neighbours(self.queue[self.searched]):
                if id(found) not in self.seen:
                    self.seen.add(id(found))
                    self.queue.append(found)
            self.searched += 1
        return id(x) in self.seen

    def _neighbours(self, x: Any) -> Iterable[Any]:
        if x is self.journal:
            return x.stored_outside()
        if isinstance(x, Tensor):
            return [x._view and x._view.base, x._grad]
        if type(x) is FunctionType:
            return [*(x.__closure__ or ()), x.__defaults__, x.__kwdefaults__]
        is_globals = isinstance(x, dict) and "__builtins__" in x
        if (
            is_globals
            or x is state.trace
            or self.is_outsider(x)
            or isinstance(x, Value | Region)
            or is_fixed(x)
        ):
            return []
        return gc.get_referents(x) if isinstance(x, CONTAINERS) or not is_atom(x) else []


class Aliases:
    """Which objects may be one object when the program runs.

    After `y = a if test else b`, `y` is a third object. A write to any of the three would have to
    show in another, on some runs only. So a write poisons the others instead.
    """

    def __init__(self) -> None:
        self.parents: dict[int, list[Any]] = {}
        self.children: dict[int, list[Any]] = {}

    def link(self, parent: Any, child: Any) -> None:
        self.parents.setdefault(id(child), []).append(parent)
        self.children.setdefault(id(parent), []).append(child)

    def others(self, x: Any) -> list[Any]:
        found = {id(x): x}
        for edges in (self.parents, self.children):
            pending = list(found.values())
            while pending:
                for other in edges.get(id(pending.pop()), ()):
                    if id(other) not in found and _may_show_in(other, x):
                        found[id(other)] = other
                        pending.append(other)
        return list(found.values())[1:]


def _may_show_in(other: Any, changed: Any) -> bool:
    """Items are linked to their lists. But two lists that share an item are still two lists."""
    if isinstance(changed, list):
        return isinstance(other, list | tuple)
    return isinstance(changed, Tensor) or not isinstance(other, Tensor)
