"""`raise` and `print` on a path that only some runs take: they become nodes, and happen at run time."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from refrt.core import Tensor
from refrt.ir import Location, Value, user_location
from refrt.ir.location import is_users
from refrt.jit.dy2static.errors import ConversionError, refusal
from refrt.jit.dy2static.state.tracer import Trace, current_trace
from refrt.jit.dy2static.values.assemble import deferred
from refrt.ops import Primitive
from refrt.ops.effects import Callback, Check
from refrt.ops.indexing import Gather, Scatter
from refrt.ops.lists import LIST_GET, LIST_LENGTH, LIST_SET


def raise_unless(trace: Trace, holds: Value, error: BaseException) -> None:
    at = raised_at(error, trace.layer_path)
    if _would_be_caught(trace, type(error)):
        raise _caught_refusal(type(error), at)
    native = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
    _, args, *state = native.__reduce__(error)  # type: ignore[call-arg, str-unpack]
    fields = {key: value for key, value in dict(*state).items() if key != "__notes__"}
    factory, operands = deferred(trace, _make_error, type(error), native, args, fields)
    node = trace.emit(Check(type(error).__name__, factory), [holds, *operands])
    node.location = trace.fixed_location or at


def _make_error(kind: type, native: Any, args: tuple[Any, ...], fields: dict[str, Any]) -> BaseException:
    """A fresh exception for every run. Only the built-in part of its `__init__` has not been traced."""
    error = native.__new__(kind, *args)
    native.__init__(error, *args)
    for key, value in fields.items():
        object.__setattr__(error, key, value)
    return error


def _would_be_caught(trace: Trace, kind: type[BaseException]) -> bool:
    return kind is not ConversionError and any(issubclass(kind, caught()) for caught in trace.handlers)


def _caught_refusal(kind: type[BaseException], at: Location | None = None) -> ConversionError:
    problem = f"A tensor decides whether this raises {kind.__name__}, and a `try` or a `with` would catch it."
    return refusal(problem, "use an `if` in place of the exception", at)


def refuse_caught_index_errors(trace: Trace, op: Primitive, operands: Sequence[Tensor]) -> None:
    """No `except` sees the error of a running op. So the runs on which one would have are refused."""
    is_list = op in (LIST_GET, LIST_SET)
    if (is_list or isinstance(op, Gather | Scatter)) and _would_be_caught(trace, IndexError):
        x, index, *_ = operands
        size = trace.apply(LIST_LENGTH, [x]) if is_list else x.shape[op.axis]  # type: ignore[attr-defined]
        trace.check(((index >= -size) & (index < size)).all(), _caught_refusal(IndexError))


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
