"""An optimizer's step as a program, for a loop that converts only the model.

The update rules are a dozen small ops for each parameter. Run one by one, they take several times as
long as a compiled forward and backward pass together. Converted, they fuse into one pass over the memory.
"""

from __future__ import annotations

import weakref
from typing import Any

from refrt.jit.dy2static.errors import ConversionError
from refrt.jit.run_hook import hooks
from refrt.jit.static_function import StaticFunction

MAX_TRACES = 4
"""Each set of parameters with gradients needs a program. If it keeps changing, compiling does not pay."""

_steps: weakref.WeakKeyDictionary[Any, StaticFunction | None] = weakref.WeakKeyDictionary()
"""By optimizer. None stands for one that is better left to eager mode."""


def try_converted_step(optimizer: Any) -> bool:
    """Returns whether the step was taken. If it was not, nothing has changed."""
    if optimizer not in _steps:
        _steps[optimizer] = StaticFunction(type(optimizer)._step, backend="numba")
    step = _steps[optimizer]
    if step is None:
        return False
    hook, hooks.innermost = hooks.innermost, None  # A run hook is for the functions that the user converted.
    try:
        step(optimizer)
    except ConversionError:  # A subclass or a callback does what no program can.
        _steps[optimizer] = None
        return False
    finally:
        hooks.innermost = hook
    if step.get_traced_count() > MAX_TRACES:
        _steps[optimizer] = None
    return True
