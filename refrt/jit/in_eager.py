"""The two places where eager mode converts refrt's own code, to save launches and passes over memory.

An optimizer's rule is a dozen small ops for each parameter. Run one by one, they take several times as
long as a compiled forward and backward pass together. And on the GPU, where every op is a launch, a
function such as `gelu` becomes one kernel, and its gradient another.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from refrt.core import Tensor
from refrt.jit.dy2static.errors import ConversionError
from refrt.jit.run_hook import hooks
from refrt.jit.static_function import StaticFunction

MAX_TRACES = 4
"""If a function keeps needing new programs, compiling does not pay."""
PLAIN_CALLS = 2
"""Shapes that come up no more often than this are not worth a trace."""


class Shortcut:
    """A function that runs converted for as long as that works and pays."""

    def __init__(self, function: Callable[..., Any], plain_calls: int = 0) -> None:
        self.function, self.plain_calls = function, plain_calls
        self.converted: StaticFunction | None = StaticFunction(function, backend="numba")

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any], forgiven: type[Exception]) -> Any:
        """After a `forgiven` error, which must have changed nothing, the function runs as it is."""
        converted = self.converted
        if converted is None or self.plain_calls:
            self.plain_calls = max(self.plain_calls - 1, 0)
            return self.function(*args, **kwargs)
        hook, hooks.innermost = hooks.innermost, None  # A run hook is for what the user has converted.
        try:
            return converted(*args, **kwargs)
        except forgiven:
            self.converted = None
        finally:
            hooks.innermost = hook
            if converted.cache.trace_count > MAX_TRACES:
                self.converted = None
        return self.function(*args, **kwargs)


_steps: weakref.WeakKeyDictionary[Any, Shortcut] = weakref.WeakKeyDictionary()


def optimizer_step(optimizer: Any) -> None:
    """A subclass or a callback may do what no program can."""
    if optimizer not in _steps:
        _steps[optimizer] = Shortcut(type(optimizer)._step)
    _steps[optimizer]((optimizer,), {}, ConversionError)


def composite_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A composite is pure. So after any error it runs again op by op, and raises what eager mode raises."""
    kinds = [getattr(x._data, "kind", None) for x in args if isinstance(x, Tensor)]
    if not any(kinds):  # Nothing is on the GPU.
        return function(*args, **kwargs)
    return _shortcut(function, *kinds)(args, kwargs, Exception)


@functools.lru_cache(maxsize=1024)
def _shortcut(function: Callable[..., Any], *kinds: Any) -> Shortcut:
    return Shortcut(function, PLAIN_CALLS)
