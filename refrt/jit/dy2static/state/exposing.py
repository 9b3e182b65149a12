"""The reads and writes of unconverted code cannot be followed one by one, but they can be bounded.

So everything that it could reach is guarded, and watched by the journal.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from refrt.core import Tensor
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.rewriting.source import nested_code
from refrt.jit.dy2static.state.contents import CONTAINERS, WINDOWS, contents, seen_through
from refrt.jit.dy2static.state.host import require_repeatable
from refrt.jit.dy2static.state.kinds import (
    is_atom,
    is_fixed,
    is_library_class,
    is_static_function,
    is_users_function,
)
from refrt.jit.dy2static.state.markers import UNBOUND, Maybe, Text
from refrt.jit.dy2static.state.reading import (
    guard_attributes,
    guard_entry,
    module_globals,
    original_contents,
    settle,
    use,
)
from refrt.jit.dy2static.state.tracer import Trace, current_trace

DEFAULTS = ("__defaults__", "__kwdefaults__")


def expose(x: Any) -> Any:
    """`x`, for code that is not converted. That code may read or write anything that `x` leads to."""
    if isinstance(x, Tensor) or is_atom(x):
        return x
    x, trace = use(x), current_trace()
    if type(x) in (tuple, list) and any(type(item) is Maybe for item in x):
        x = type(x)(map(settle, x))
    seen, pending = {id(x): x}, [x]
    while pending:
        for found in _exposed_through(trace, pending.pop()):
            if id(found) not in seen and not is_atom(found):
                seen[id(found)] = found
                pending.append(found)
    return x


def _exposed_through(trace: Trace, x: Any) -> Iterator[Any]:
    """Guard and watch one object, and give those that it leads to."""
    if isinstance(x, Tensor) or type(x) is Text:
        return
    if use(x) is not x:
        refuse(
            "Code that is not converted is given a value that is None on some runs.",
            "test it with `is None` first",
        )
    require_repeatable(x, is_outsider=trace.is_outsider(x))
    if type(x) in (MethodType, BuiltinFunctionType):
        yield from (getattr(x, "__func__", None), x.__self__)
    elif type(x) is partial:
        yield from (guard_entry(trace, x, name, getattr(x, name)) for name in ("func", "args", "keywords"))
    elif type(x) is FunctionType and not is_fixed(x):
        yield from _variables_of(trace, x)
    elif isinstance(x, type):
        for cls in x.__mro__:
            yield from _members_of(trace, cls)
    elif isinstance(x, WINDOWS):
        yield from seen_through(x)
    elif not is_fixed(x) and not isinstance(x, np.ndarray):
        yield from _entries_of(trace, x)


def _members_of(trace: Trace, cls: type) -> Iterator[Any]:
    """The methods and the constants that a class itself defines."""
    for name, member in vars(cls).items():
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if is_users_function(function):
            trace.guards.note(member, f"vars({trace.guards.pin(cls).variable})[{name!r}]", name)
            yield trace.guards.pin(function).held
        elif not name.startswith("_") and not is_library_class(cls) and not hasattr(member, "__get__"):
            yield guard_entry(trace, trace.guards.pin(cls).held, name, member)


def _entries_of(trace: Trace, x: Any) -> Iterator[Any]:
    if is_static_function(x):  # Its cache is none of the program's business.
        yield guard_entry(trace, x, "function", x.function)
        return
    if not isinstance(x, tuple):
        trace.journal.watch(x)
    if not isinstance(x, CONTAINERS):
        guard_attributes(trace, x)
    yield from contents(x).values()
    if not is_library_class(type(x)):
        yield type(x)


def _variables_of(trace: Trace, function: FunctionType) -> Iterator[Any]:
    """The cells, defaults and globals of a function that will run as it is."""
    if trace.is_outsider(function):
        for cell in function.__closure__ or ():
            trace.guards.pin(cell)
    yield from function.__closure__ or ()
    if not is_users_function(function):
        return
    yield from (guard_entry(trace, function, name, getattr(function, name)) for name in DEFAULTS)
    names = {name for code in nested_code(function.__code__) for name in code.co_names}
    for name in sorted(names & vars(builtins).keys() - function.__globals__.keys()):
        guard_entry(trace, module_globals(trace, function.__globals__), name, UNBOUND)
    pending, seen = [function.__globals__], set()
    while pending:  # `np.random.rand` is three names, and we cannot tell which goes with which.
        scope = module_globals(trace, pending.pop())
        trace.journal.watch(scope)
        for name in sorted(names & scope.keys()):
            found = scope[name]
            if not trace.journal.written.get(id(scope), {}).keys() & {name}:
                trace.guards.note_entry(scope, name, original_contents(trace, scope).get(name, UNBOUND))
            if not isinstance(found, ModuleType):
                yield found
            elif found not in seen:
                seen.add(found)
                pending.append(vars(found))
