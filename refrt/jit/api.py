"""`to_static` and its switches."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from refrt.core import Tensor, state
from refrt.core.checks import require_type
from refrt.jit.dy2static.state.kinds import IGNORED_FILES
from refrt.jit.input_spec import InputSpec, map_leaves
from refrt.jit.static_function import StaticFunction, conversion, has_our_lower
from refrt.nn import Layer
from refrt.runtime.backend import require_backend


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = None,
    full_graph: bool = True,
) -> Any:
    """Convert a function, a method or a Layer. It gives eager's answer, or raises `ConversionError`.

    There are no graph breaks, so `full_graph=False` gives the whole graph too.
    """
    if function is None:
        return functools.partial(
            to_static, input_spec=input_spec, build_strategy=build_strategy, backend=backend
        )
    if build_strategy is not None:
        raise ValueError(
            "refrt has no build strategies; leave build_strategy out, and choose a backend instead"
        )
    if not callable(function):
        raise TypeError(f"to_static needs a function or a Layer, not a {type(function).__name__}")
    if isinstance(function, type) and issubclass(function, Layer):
        raise TypeError(f"to_static needs a Layer, not its class; pass {function.__name__}(...)")
    if input_spec is not None:
        if not isinstance(input_spec, list | tuple):
            raise TypeError(
                f"input_spec must be a list with one entry per argument, not a {type(input_spec).__name__}"
            )
        input_spec = map_leaves(
            lambda x: InputSpec.from_tensor(x) if isinstance(x, Tensor) else x, input_spec
        )
    backend = backend and require_backend(backend)
    if isinstance(function, Layer):
        static = to_static(function.forward, input_spec, backend=backend)
        if not hasattr(function, "lower") or has_our_lower(function):  # The Layer may have its own.
            vars(function)["lower"] = static.lower
        vars(function)["forward"] = static
        return function
    if isinstance(function, StaticFunction):
        input_spec = function.input_spec if input_spec is None else input_spec
        function, backend = function.function, backend or function.backend
    return StaticFunction(function, input_spec, backend)


def not_to_static(func: Any = None) -> Any:
    """Mark a function to be traced as it is, without rewriting. It cannot branch on a tensor."""
    if func is None:
        return not_to_static
    plain = getattr(func, "__func__", func)
    if not hasattr(plain, "__dict__"):
        raise TypeError(f"not_to_static needs a Python function, not {type(func).__name__}")
    plain._not_to_static = plain  # Not just True, or `functools.wraps` would pass the mark on to wrappers.
    return func


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """Treat every function in these modules and packages as `not_to_static`."""
    require_type(modules, Iterable, "modules", "a list of modules")
    for module in modules:
        require_type(module, ModuleType, "modules[i]", "a module")
        folders = [os.path.join(folder, "") for folder in getattr(module, "__path__", ())]
        IGNORED_FILES.update(folders or filter(None, [getattr(module, "__file__", None)]))


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, converted functions run eagerly."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static needs True or False, not {enable_to_static_bool!r}")
    conversion.is_on = enable_to_static_bool


@contextmanager
def scheduling_priority(priority: int) -> Iterator[None]:
    """Give the ops made inside this priority. Of the nodes that are ready, the lowest number runs first."""
    if not isinstance(priority, int):
        raise TypeError(f"a scheduling priority must be an int, not {priority!r}")
    outer, state.priority = state.priority, priority
    try:
        yield
    finally:
        state.priority = outer
