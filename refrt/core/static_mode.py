"""What the lower layers need to know of static-graph mode. The mode itself is in `refrt.static`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from refrt.core.thread import state

_NOTHING_TO_DO = nullcontext()


def in_static_mode() -> bool:
    """Are ops being added to a static `Program`?"""
    return state.program is not None and state.trace is state.program.trace


def at_once() -> AbstractContextManager[None]:
    """For work that is done once and not in every run, such as making or loading parameters."""
    return suspended() if in_static_mode() else _NOTHING_TO_DO


@contextmanager
def suspended() -> Iterator[None]:
    """Look at real tensors for a moment."""
    trace, state.trace = state.trace, None
    try:
        yield
    finally:
        state.trace = trace
