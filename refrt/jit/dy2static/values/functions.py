"""Getting a plain Python function ready to be called in a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from refrt.core import Tensor
from refrt.core.grad_mode import GradMode, InGradMode
from refrt.jit.dy2static.rewriting.convert import converted
from refrt.jit.dy2static.state.exposing import DEFAULTS, expose
from refrt.jit.dy2static.state.host import require_repeatable
from refrt.jit.dy2static.state.kinds import is_fixed, is_users_function, may_be_rewritten, same_array
from refrt.jit.dy2static.state.reading import consume, guard_attributes, guard_entry, is_grown, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.tensor_list import TensorList

# Every function that these two decorators return has the same code.
_IN_GRAD_MODE = GradMode(True)(print).__code__
_CONTEXT_MANAGER = contextlib.contextmanager(print).__code__  # type: ignore[arg-type]


def convert_function(function: Any) -> Callable[..., Any]:
    trace = current_trace()
    code = getattr(function, "__code__", None)
    if code is _CONTEXT_MANAGER:
        inner = guard_entry(trace, function, "__wrapped__", function.__wrapped__)
        return contextlib.contextmanager(convert_function(inner))
    if code is _IN_GRAD_MODE:
        (cell,) = function.__closure__
        decorated: InGradMode = guard_entry(trace, cell, "cell_contents", cell.cell_contents)
        guard_attributes(trace, decorated)
        return partial(decorated.run, convert_function(decorated.function))
    if not is_users_function(function):
        return partial(call_unconverted, function if is_fixed(function) else expose(function))
    rewritten = converted(function) if may_be_rewritten(function) else None
    if rewritten is None:
        return partial(call_unconverted, expose(function))
    if trace.is_outsider(function):
        _guard_surroundings(function)
    return rewritten


def _guard_surroundings(function: FunctionType) -> None:
    trace = current_trace()
    for cell in function.__closure__ or ():
        trace.guards.pin(cell)
    for name in DEFAULTS:
        if (defaults := getattr(function, name)) and not function.__module__.startswith("refrt."):
            use(guard_entry(trace, function, name, defaults))


def call_unconverted(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its tensor ops are recorded all the same, but its reads and writes cannot be followed one by one."""
    require_repeatable(function)
    module = getattr(function, "__module__", None) or ""
    may_join_lists = module.startswith("refrt.") and not isinstance(function, type)

    def prepared(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x
        return TensorList(x) if may_join_lists and is_grown(x) else expose(x)

    given = [*args, *kwargs.values()]
    with _noticing_array_writes([getattr(function, "__self__", None), *given]):
        try:
            return function(*map(prepared, args), **{key: prepared(x) for key, x in kwargs.items()})
        except (TypeError, AttributeError):
            for x in filter(is_grown, given):
                use(x)  # The function needs a real list, so this refuses.
            raise


@contextlib.contextmanager
def _noticing_array_writes(arguments: list[Any]) -> Iterator[None]:
    """NumPy writes through `out=`, `copyto`, `fill`, `shuffle` and many more. Comparing finds them all."""
    flat = (item for x in arguments for item in (x if type(x) is tuple else [x]))
    arrays = [(x, x.copy()) for x in flat if isinstance(x, np.ndarray)]
    yield
    for array, before in arrays:
        if not same_array(array, before):
            if current_trace().is_outsider(array) and array.shape == before.shape:
                array[...] = before  # The call is about to be refused, so it should leave no mark.
            consume(array)
