"""`raise` and `print` on a path that only some runs take: they become nodes, and happen at run time."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from refrt.ir import Location, Value, user_location
from refrt.ir.location import is_users
from refrt.jit.dy2static.errors import ConversionError, refuse
from refrt.jit.dy2static.state.tracer import Trace, current_trace
from refrt.jit.dy2static.values.assemble import deferred
from refrt.ops.effects import Callback, Check


def raise_unless(trace: Trace, holds: Value, error: BaseException) -> None:
    at = raised_at(error, trace.layer_path)
    if not isinstance(error, ConversionError) and any(
        isinstance(error, caught()) for caught in trace.handlers
    ):
        refuse(
            f"A tensor decides whether this raises {type(error).__name__}, and a `try` would catch it.",
            "use an `if` in place of the exception",
            at,
        )
    fields = {key: value for key, value in vars(error).items() if key != "__notes__"}
    factory, operands = deferred(trace, _make_error, type(error), error.args, fields)
    node = trace.emit(Check(type(error).__name__, factory), [holds, *operands])
    node.location = trace.fixed_location or at


def _make_error(kind: type[BaseException], args: tuple[Any, ...], fields: dict[str, Any]) -> BaseException:
    """A fresh exception for every run. Its `__init__` has already been traced."""
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(fields)
    return error


def raised_at(error: BaseException, layer: str = "") -> Location:
    frames = [pair for pair in traceback.walk_tb(error.__traceback__) if is_users(pair[0].f_code.co_filename)]
    if not frames:
        return user_location(layer)
    frame, line = frames[-1]
    return Location(frame.f_code.co_filename, line, frame.f_code.co_name, layer)


def call_later(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    trace = current_trace()
    callback, operands = deferred(trace, lambda args, kwargs: function(*args, **kwargs), args, kwargs)
    trace.emit(Callback(function.__name__, callback), operands)


@contextmanager
def catching(types: Callable[[], Any]) -> Iterator[None]:
    """The body of a `try` is running. `types` is lazy, as Python's `except` clauses are."""
    handlers = current_trace().handlers
    handlers.append(types)
    try:
        yield
    finally:
        handlers.pop()
