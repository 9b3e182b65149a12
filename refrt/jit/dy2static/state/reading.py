"""What must happen before a value is used: settle its doubts, and guard what will be looked at."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from refrt.core import Scalar, Tensor
from refrt.ir import Value, user_location
from refrt.ir.location import is_users
from refrt.jit.dy2static.errors import refusal, refuse
from refrt.jit.dy2static.rewriting.source import nested_code
from refrt.jit.dy2static.state.contents import CONTAINERS, Contents, contents
from refrt.jit.dy2static.state.guards import Miss
from refrt.jit.dy2static.state.host import require_repeatable
from refrt.jit.dy2static.state.journal import OVERRIDE
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed, is_users_function
from refrt.jit.dy2static.state.markers import UNBOUND, Grown, Maybe, Poison, Text
from refrt.jit.dy2static.state.tracer import Trace, current_trace


def read(x: Any, name: str) -> Any:
    """The value of the variable or attribute `name`. It may still be None on some runs."""
    if type(x) is Poison:
        current_trace().require_sound(x, name)
    elif type(x) is Maybe and x.otherwise is UNBOUND:
        error = UnboundLocalError(f"cannot access '{name}' where it is not associated with a value")
        current_trace().check(x.present, error)
        return read(x.value, name)
    elif isinstance(x, Tensor):
        if type(x._data) is Value and not x._data.name and _is_read_by_user():
            x._data.name = name
    elif current_trace().journal.overrides:
        current_trace().require_sound(x, name)
    return x


def _is_read_by_user() -> bool:
    """refrt's own Layers are converted too, but their variables would mean nothing in the user's program."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("refrt.jit."):
        frame = frame.f_back
    return is_users(frame.f_code.co_filename)


def settle(x: Any) -> Any:
    """`x` with no doubt left about what kind of thing it is."""
    trace = current_trace()
    while type(x) is Maybe:
        trace.doubts_read.add(id(x))
        if type(x.otherwise) is str:
            refuse("A tensor decides which string this is.", "only compare it, print it or return it")
        held = "unbound" if x.otherwise is UNBOUND else repr(x.otherwise)
        problem = f"This value is {held} on the path that this call took, and something else on other paths."
        remedy = (
            "test it with `is None` first"
            if x.otherwise is None
            else "start it as a tensor of its final shape"
        )
        trace.check(x.present, refusal(problem, remedy))
        x = x.value
    trace.require_sound(x)
    return x


def is_grown(x: Any) -> bool:
    return type(current_trace().journal.overrides.get(id(x))) is Grown


def original_contents(trace: Trace, owner: Any) -> Contents:
    """What an object from outside held before the trace wrote to it."""
    entry = trace.journal.originals.get(id(owner))
    return {key: x for key, x in entry.snapshot.items() if key is not OVERRIDE} if entry else contents(owner)


def guard_entry(trace: Trace, owner: Any, key: Any, x: Any) -> Any:
    """The trace has read `x` from `owner`. What it wrote there itself needs no guard."""
    if not trace.is_outsider(owner) or key in trace.journal.written.get(id(owner), ()):
        return x
    entry = trace.journal.originals.get(id(owner))
    if entry and key in entry.snapshot and entry.snapshot[key] is not x:
        return x
    if is_varying(trace, owner, key, x):
        return trace.lift_number(x, *trace.guards.entry(owner, key))
    trace.guards.note_entry(owner, key, x)
    return x


def is_varying(trace: Trace, owner: Any, key: Any, x: Any) -> bool:
    """Is this entry of an object from outside a number that the program takes as an input?"""
    if type(x) not in (int, float):
        return False
    is_declared = key in getattr(type(owner), "_run_time_attributes", ())
    return is_declared or trace.guards.entry(owner, key)[1] in trace.varying


def guard_contents(trace: Trace, x: Any) -> None:
    """Guard all of a container or an array from outside, and of the containers in it."""
    if not trace.is_outsider(x) or trace.guards.has_contents(x):
        return
    if isinstance(x, np.ndarray):
        trace.guards.note_array(x)
    elif isinstance(x, CONTAINERS):
        items = original_contents(trace, x)
        trace.guards.note_contents(x, items)
        for item in items.values():
            guard_contents(trace, item)


def use(x: Any) -> Any:
    """`x`, for Python to unpack, count or search. It does not look inside the objects that `x` holds."""
    if type(x) is Maybe or not isinstance(x, Tensor):
        x = settle(x)
        if is_grown(x):
            refuse(
                "The length of this list is not known until the program runs.",
                "use only `append`, `pop`, indexing, `len`, `for`, `sum`, `stack` and `concat` on it",
            )
        guard_contents(current_trace(), x)
    return x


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
            for name, member in vars(cls).items():
                if is_users_function(
                    function := getattr(member, "fget", getattr(member, "__func__", member))
                ):
                    trace.guards.note(member, f"vars({trace.guards.pin(cls).variable})[{name!r}]", name)
                    yield trace.guards.pin(function).held
                elif not name.startswith("_") and is_atom(member) and not is_fixed_class(cls):
                    guard_entry(trace, trace.guards.pin(cls).held, name, member)
    elif not is_fixed(x) and not isinstance(x, np.ndarray):
        yield from _entries_of(trace, x)


def is_fixed_class(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] in ("builtins", "collections", "refrt", "numpy")


def _entries_of(trace: Trace, x: Any) -> Iterator[Any]:
    if hasattr(
        type(x), "dygraph_function"
    ):  # A converted function's cache is none of the program's business.
        yield guard_entry(trace, x, "function", x.function)
        return
    if not isinstance(x, tuple):
        trace.journal.watch(x)
    if not isinstance(x, CONTAINERS):
        guard_attributes(trace, x)
    yield from contents(x).values()
    if not is_fixed_class(type(x)) and type(x) is not CellType:
        yield type(x)


def guard_attributes(trace: Trace, x: Any) -> None:
    """Guard every attribute of an object from outside, and that it gains no others."""
    if not trace.is_outsider(x):
        return
    items = original_contents(trace, x)
    for key, item in items.items():
        trace.guards.note_entry(x, key, item)
    if hasattr(x, "__dict__"):
        variable, path, _ = trace.guards.sources[id(x)]
        count = len(vars(x).keys() & items.keys())
        trace.guards.require(f"len(vars({variable})) == {count}", Miss(path, "without new attributes"))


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


DEFAULTS = ("__defaults__", "__kwdefaults__")


def module_globals(trace: Trace, scope: dict[str, Any]) -> dict[str, Any]:
    """Declare a module's globals to be outside the trace. Their entries go by their bare names."""
    if not trace.is_outsider(scope):
        trace.guards.sources[id(scope)] = trace.guards.pin(scope)._replace(path="")
    return scope


def consume(x: Any) -> None:
    """`x` is about to change in a way that cannot be undone, as an iterator does."""
    trace = current_trace()
    trace.require_sound(x)
    if trace.is_outsider(x):
        path = trace.guards.sources[id(x)].path
        refuse(
            f"This would change `{path}` while the function is converted, and not on later calls.",
            "do it outside the converted function, and pass in the result",
        )
    trace.journal.consumed.append((x, user_location()))


def is_symbolic(x: Any) -> bool:
    """Does the value, or anything in these containers, have to wait until the program runs?"""
    if isinstance(x, Tensor | Maybe | Text) or is_grown(x):
        return True
    return isinstance(x, CONTAINERS) and any(map(is_symbolic, contents(x).values()))


def snapshot(x: Any) -> Any:
    """A copy that later in-place writes do not reach."""
    if isinstance(x, Tensor):
        return (Scalar if isinstance(x, Scalar) else Tensor)(current_trace().value(x))
    if type(x) in (list, tuple) and not is_grown(x):
        return type(x)(map(snapshot, use(x)))
    return {key: snapshot(item) for key, item in use(x).items()} if type(x) is dict else x
