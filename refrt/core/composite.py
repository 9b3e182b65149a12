"""Functions that keep their name in a program."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, cast

from refrt.core.settings import settings
from refrt.core.tensor import Tensor
from refrt.core.thread import state
from refrt.ops.control import Composite


def composite[Function: Callable[..., Any]](function: Function) -> Function:
    """In a trace, record a call as one node named after `function`, with its primitives as the body.

    The function must be pure: no in-place writes, no random state. It returns a tensor or a tuple of them.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.trace is None:
            if settings.device == "gpu":
                return in_eager().composite_call(function, args, kwargs)
            return function(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        tensors = {key: value for key, value in bound.arguments.items() if isinstance(value, Tensor)}
        others = tuple((key, _frozen(value)) for key, value in bound.arguments.items() if key not in tensors)

        def body(*inputs: Tensor) -> Any:
            bound.arguments.update(zip(tensors, inputs))
            return function(*bound.args, **bound.kwargs)

        op = Composite(function.__name__.lstrip("_"), others, tuple(tensors))
        return state.trace.composite(op, list(tensors.values()), body)

    return cast(Function, call)


@functools.cache
def in_eager() -> Any:
    """It is found by name because the converter sits in a higher layer, and is seldom needed."""
    return importlib.import_module("refrt.jit.in_eager")


def _frozen(setting: Any) -> Any:
    """A hashable form of a setting. A size that is not known yet becomes None."""
    if isinstance(setting, list | tuple):
        return tuple(map(_frozen, setting))
    return None if isinstance(setting, Tensor) else setting
