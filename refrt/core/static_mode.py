"""What the lower layers need to know of static-graph mode. The mode itself is in `refrt.static`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from refrt.core.thread import state, suspended

_NOTHING_TO_DO = nullcontext()


def in_static_mode() -> bool:
    """Are ops being added to a static `Program`?"""
    return state.program is not None and state.trace is state.program.trace


def at_once() -> AbstractContextManager[None]:
    """For work that is done once and not in every run, such as making or loading parameters."""
    return suspended() if in_static_mode() else _NOTHING_TO_DO


def each_at_once(items: Iterator[Any]) -> Iterator[Any]:
    """`at_once` for the making of each item, and not for the loop that takes them."""
    while True:
        with at_once():
            found = list(itertools.islice(items, 1))
        if not found:
            return
        yield found[0]
