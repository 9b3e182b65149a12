"""The tape: what eager mode remembers so that it can differentiate later."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from refrt.core.thread import state

if TYPE_CHECKING:
    from refrt.core.tensor import Tensor

FREED = (
    "backward() has already run through this part of the graph, and what it needed has been freed. "
    "Pass retain_graph=True to the first call."
)

_clock = itertools.count()


class Track:
    """Where a tensor's gradient goes. A tensor with `stop_gradient` has no track."""

    __slots__ = ("hooks", "index", "is_compiled", "keeper", "step")

    def __init__(self, step: Step | None = None, index: int = 0) -> None:
        self.step, self.index = step, index
        """The step that made the tensor, as its `index`-th result. A leaf has none."""
        self.hooks: tuple[Callable[[Tensor], Tensor | None], ...] = ()
        self.keeper: weakref.ref[Tensor] | None = None
        """The tensor whose `.grad` collects what arrives here."""
        self.is_compiled = False
        """Whether the latest program that sent a gradient here ran on kernels. An optimizer follows suit."""


class Step:
    """One recorded call: a primitive, a PyLayer or a whole converted function."""

    __slots__ = ("inputs", "time")

    def __init__(self, inputs: Sequence[Track | None]) -> None:
        self.inputs = inputs
        self.time = next(_clock)
        """A step is always later than those it depends on, so the clock is a topological order."""

    def pull(self, arrived: dict[Track, Tensor], wanted: Sequence[bool]) -> Sequence[Any]:
        """One gradient or None per input, given the gradients that reached the results."""
        raise NotImplementedError

    def release(self) -> None:
        """Forget the saved tensors."""
        raise NotImplementedError


class HookHandle:
    def __init__(self, track: Track | None, hook: Callable[..., Any]) -> None:
        self.track, self.hook = track, hook

    def remove(self) -> bool:
        """Returns whether the hook was still there."""
        if state.trace is not None:
            state.trace.refuse("A hook cannot be removed in converted code.", "do not register it")
        if self.track is None or self.hook not in self.track.hooks:
            return False
        self.track.hooks = tuple(hook for hook in self.track.hooks if hook is not self.hook)
        return True
