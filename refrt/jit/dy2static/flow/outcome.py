"""The state of the Python world after one of two arms has run, without knowing which."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from refrt.core import Tensor
from refrt.ir import Node, Region, Value
from refrt.jit.dy2static.flow.arms import Arm, resumed
from refrt.jit.dy2static.flow.merge import Merger
from refrt.jit.dy2static.state.contents import SEQUENCES, Contents, is_plain_dict
from refrt.jit.dy2static.state.journal import OVERRIDE, Entry
from refrt.jit.dy2static.state.kinds import is_atom, same_atom
from refrt.jit.dy2static.state.markers import UNBOUND, Poison
from refrt.jit.dy2static.state.tracer import Trace
from refrt.jit.dy2static.values.frozen import Broken, Freezer, Frozen


class Outcome:
    """Merges every object that either arm changed, and their results. `commit` then makes it so."""

    def __init__(
        self, trace: Trace, arms: tuple[Arm, Arm], roots: Iterable[Any], is_loop: bool = False
    ) -> None:
        self.trace, older = trace, trace.older(*roots)
        self.merger = Merger(trace, arms, older, is_loop)
        for arm in arms:
            for key, entry in list(arm.changes.items()):
                if entry.owner not in older:  # The arm made it, so there is nothing to merge it with.
                    trace.journal.restore(*arm.changes.pop(key))
        owners = {key: entry.owner for arm in arms for key, entry in arm.changes.items()}
        changes = [_Change(trace, owner, arms) for owner in owners.values()]

        results = []
        for side, arm in enumerate(arms):
            with resumed(trace, arm):
                freeze = Freezer(trace, opens_outsiders=True)
                results.append(freeze(arm.result))
                for change in changes:
                    change.freeze(side, freeze)
        trace.at_user()
        self.result = self.merger.merge(*results)
        self.entries = [change.merged(self.merger) for change in changes]

    def commit(self, values_belong_to: Node | Region) -> None:
        """Make the joined values a node's results or a region's arguments, and update Python's objects."""
        joined: list[Value] = self.merger.joined
        if isinstance(values_belong_to, Region):
            values_belong_to.arguments, producer, region = list(joined), None, values_belong_to
        else:
            values_belong_to.results, producer, region = (
                list(joined),
                values_belong_to,
                self.trace.builder.region,
            )
        for value in joined:
            value.producer, value.region = producer, region
        self.trace.journal.apply(self.entries)


class _Change:
    """One object, as each arm left it."""

    def __init__(self, trace: Trace, owner: Any, arms: tuple[Arm, Arm]) -> None:
        self.owner = owner
        self.snapshots = a, b = [
            arm.changes[id(owner)].snapshot if id(owner) in arm.changes else trace.journal.snapshot(owner)
            for arm in arms
        ]
        # An object's attributes can come and go one by one. A container's length and keys cannot.
        has_layout = isinstance(owner, (*SEQUENCES, set)) or is_plain_dict(owner)
        self.is_whole = a.get(OVERRIDE) is not b.get(OVERRIDE) or (has_layout and list(a) != list(b))
        self.keys = [key for key in a | b if not _agree(a.get(key, UNBOUND), b.get(key, UNBOUND))]
        self.frozen: list[Any] = [None, None]

    def freeze(self, side: int, freeze: Freezer) -> None:
        if self.is_whole:
            self.frozen[side] = freeze(self.owner)
        else:
            self.frozen[side] = [freeze(self.snapshots[side].get(key, UNBOUND)) for key in self.keys]

    def merged(self, merger: Merger) -> Entry:
        if self.is_whole:
            return Entry(self.owner, self._merged_whole(merger, *self.frozen))
        snapshot = self.snapshots[0] | self.snapshots[1]
        for key, a, b in zip(self.keys, *self.frozen):
            merger.outline.append((id(self.owner), key if is_atom(key) else id(key)))
            snapshot[key] = merger.merge(a, b)
            if isinstance(self.owner, Tensor) and key == "_data" and type(snapshot[key]) is Poison:
                snapshot |= {OVERRIDE: snapshot[key], key: a.original}
        return Entry(self.owner, snapshot)

    def _merged_whole(self, merger: Merger, a: Frozen, b: Frozen) -> Contents:
        poison = next((side.poison for side in (a, b) if isinstance(side, Broken)), None)
        grown = merger.grown(a, b) if poison is None and type(self.owner) is list else None
        poison = poison or merger.poison(a, b)
        merger.outline.append((id(self.owner), grown is None))
        # Code that bypasses the converter, such as an iterator, finds poisons and not stale items.
        longest = max(len(snapshot) - (OVERRIDE in snapshot) for snapshot in self.snapshots)
        kept = dict.fromkeys(range(longest), poison) if type(self.owner) is list else self.snapshots[0]
        return kept | {OVERRIDE: grown or merger.doubted(poison)}


def _agree(a: Any, b: Any) -> bool:
    return a is b or (is_atom(a) and same_atom(a, b))
