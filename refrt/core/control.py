"""Control flow as functions, for code that the converter does not rewrite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from refrt.core.tensor import Tensor
from refrt.core.thread import state

_NOTHING_TO_DO = nullcontext()


def is_tracing() -> bool:
    return state.trace is not None


def cond(
    pred: Any, true_fn: Callable[[], Any] | None = None, false_fn: Callable[[], Any] | None = None
) -> Any:
    """`true_fn() if pred else false_fn()`"""
    then, otherwise = (function or (lambda: None) for function in (true_fn, false_fn))
    if state.trace is not None:
        return state.trace.cond(pred, then, otherwise)
    return then() if pred else otherwise()


def while_loop(cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Sequence[Any]) -> list[Any]:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`"""

    if state.trace is not None:
        return state.trace.while_loop(cond, body, loop_vars)
    values = list(loop_vars)
    while cond(*values):
        result = body(*values)
        values = list(result) if isinstance(result, list | tuple) else [result]
    return values


def require(holds: Any, error: Exception) -> None:
    """Raise `error` unless `holds`: now if that is known, else when the program runs."""
    if state.trace is not None and isinstance(holds, Tensor):
        state.trace.check(holds, error)
    elif not holds:
        raise error


def in_layer(layer: object) -> AbstractContextManager[None]:
    """Tell a trace, if there is one, which Layer is running."""
    return _NOTHING_TO_DO if state.trace is None else state.trace.in_layer(layer)
