"""What must happen before a value is used: settle its doubts, and guard what will be looked at."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from refrt.core import Scalar, Tensor
from refrt.ir import Value, user_location
from refrt.ir.location import is_users
from refrt.jit.dy2static.errors import refusal, refuse
from refrt.jit.dy2static.state.contents import CONTAINERS, WINDOWS, Contents, contents, seen_through
from refrt.jit.dy2static.state.guards import Miss
from refrt.jit.dy2static.state.journal import OVERRIDE
from refrt.jit.dy2static.state.markers import UNBOUND, Grown, Maybe, Picked, Poison, Text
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
    while type(x) is Maybe:
        x = present_value(x)
    if type(x) is Picked:
        x.refuse()
    current_trace().require_sound(x)
    return x


def present_value(x: Maybe) -> Any:
    """The runs on which it is only a placeholder are refused."""
    trace = current_trace()
    trace.doubts_read.add(id(x))
    held = "unbound" if x.otherwise is UNBOUND else repr(x.otherwise)
    problem = f"This value is {held} on the path that this call took, and something else on other paths."
    remedy = (
        "test it with `is None` first" if x.otherwise is None else "start it as a tensor of its final shape"
    )
    trace.check(x.present, refusal(problem, remedy))
    return x.value


def is_grown(x: Any) -> bool:
    return type(current_trace().journal.overrides.get(id(x))) is Grown


def original_contents(trace: Trace, owner: Any) -> Contents:
    """What an object from outside held before the trace wrote to it."""
    entry = trace.journal.originals.get(id(owner))
    return {key: x for key, x in entry.snapshot.items() if key is not OVERRIDE} if entry else contents(owner)


def guard_entry(trace: Trace, owner: Any, key: Any, x: Any) -> Any:
    """The code has read `x` from `owner`."""
    entry = trace.journal.originals.get(id(owner))
    if type(key) is str and trace.is_outsider(owner) and (entry is None or entry.snapshot.get(key) is x):
        trace.names_read.add((id(owner), key))
    return rely_on_entry(trace, owner, key, x)


def rely_on_entry(trace: Trace, owner: Any, key: Any, x: Any) -> Any:
    """The program is right only while `owner` holds `x`. What the trace wrote there itself needs no guard."""
    if not trace.is_outsider(owner) or key in trace.journal.written.get(id(owner), ()):
        return x
    entry = trace.journal.originals.get(id(owner))
    is_known = entry and (key in entry.snapshot or (id(owner), key) in trace.journal.declared)
    if entry and is_known and entry.snapshot.get(key, UNBOUND) is not x:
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
    elif isinstance(x, WINDOWS):
        trace.guards.note_window(x, shown := seen_through(x))
        for item in shown:
            guard_contents(trace, item)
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
    if isinstance(x, np.ndarray) and x.base is not None:
        consume(x.base)


def is_symbolic(x: Any) -> bool:
    """Does the value, or anything in these containers, have to wait until the program runs?"""
    if isinstance(x, Tensor | Maybe | Picked | Text) or is_grown(x):
        return True
    return isinstance(x, CONTAINERS) and any(map(is_symbolic, contents(x).values()))


def snapshot(x: Any) -> Any:
    """A copy that later in-place writes do not reach."""
    if isinstance(x, Tensor):
        return x if "_kind" in vars(x) or isinstance(x, Scalar) else Tensor(current_trace().value(x))
    if type(x) in (list, tuple) and not is_grown(x):
        return type(x)(map(snapshot, use(x)))
    return {key: snapshot(item) for key, item in use(x).items()} if type(x) is dict else x
