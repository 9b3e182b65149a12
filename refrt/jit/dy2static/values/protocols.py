"""Special methods. Python would call them itself, unconverted, so converted code calls them first."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.jit.dy2static.errors import ESCAPES, refuse
from refrt.jit.dy2static.rewriting.source import may_return_true
from refrt.jit.dy2static.state.contents import CONTAINERS, contents
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.kinds import is_library_class, is_static_function, is_users_function
from refrt.jit.dy2static.state.markers import UNBOUND, Text
from refrt.jit.dy2static.state.reading import consume, is_grown, settle, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.effects import catching
from refrt.jit.dy2static.values.functions import convert_function
from refrt.jit.dy2static.values.sequences import Counted, counted
from refrt.jit.dy2static.values.tensor_list import TensorList


def class_member(cls: type, name: str, after: type | None = None) -> Any:
    """The raw entry of the first class that defines `name`, or UNBOUND. The user's classes are guarded."""
    order = cls.__mro__
    for base in order[order.index(after) + 1 :] if after else order:
        if name in vars(base):
            _guard_member(base, name)
            return vars(base)[name]
        if not is_library_class(base):
            current_trace().guards.note_absent(base, name)
    return UNBOUND


_HOLDERS = {property: "fget", cached_property: "func", staticmethod: "__func__", classmethod: "__func__"}


def _guard_member(cls: type, name: str) -> None:
    """Guard the function behind a method, a property or a converted method."""
    guards, member = current_trace().guards, vars(cls)[name]
    part = next((part for kind, part in _HOLDERS.items() if isinstance(member, kind)), "")
    part = "function" if is_static_function(member) else part
    function = getattr(member, part) if part else member
    if type(function) is not FunctionType:
        return
    if is_library_class(cls):
        guards.pin(function)  # Nobody replaces these, and a Layer has many.
    else:
        holder = f"vars({guards.pin(cls).variable})[{guards.code.constant(name)}]"
        guards.note(function, f"{holder}.{part}" if part else holder, f"{cls.__name__}.{name}")


def special(x: Any, name: str) -> Any:
    """The user's special method `name`, converted and bound to `x`, or None."""
    member = UNBOUND if isinstance(x, Tensor) else class_member(type(x), name)
    is_users = is_users_function(member) or hasattr(member, "__wrapped__")
    return MethodType(convert_function(member), x) if is_users and callable(member) else None


def length(x: Any) -> Any:
    x = settle(x)
    if isinstance(x, Tensor) and x.ndim or isinstance(x, Counted) or is_grown(x):
        return counted(x).length()
    method = special(x, "__len__")
    return method() if method else len(looked_at(x))


def truth_of_object(x: Any) -> Any:
    """A bool, or something else whose truth is the answer."""
    x = settle(x)
    if method := special(x, "__bool__") or special(x, "__len__"):
        return method()
    if isinstance(x, Tensor):
        return x
    if isinstance(x, Counted) or is_grown(x):
        return length(x)
    return bool(looked_at(x)) if hasattr(x, "__len__") or hasattr(x, "__bool__") else True


def iterable(x: Any) -> Any:
    x = settle(x)
    if method := special(x, "__iter__"):
        return method()
    if isinstance(x, Iterator):
        consume(x)
        return x
    return x if isinstance(x, Counted) else looked_at(x)


def mapping(x: Any) -> Any:
    return looked_at(settle(x))


def looked_at(x: Any) -> Any:
    """A builtin container only looks at itself. Anything else may look anywhere."""
    return use(x) if isinstance(x, CONTAINERS) or type(x).__module__ == "builtins" else expose(x)


@contextlib.contextmanager
def context(manager: Any) -> Iterator[Any]:
    """`with manager:`, with the user's `__enter__` and `__exit__` converted."""
    manager = settle(manager)
    with contextlib.ExitStack() as stack:
        if isinstance(manager, contextlib.suppress):
            stack.enter_context(catching(lambda: manager._exceptions))  # type: ignore[attr-defined]
        if not hasattr(manager, "__enter__"):
            raise TypeError(
                f"'{type(manager).__name__}' object does not support the context manager protocol"
            )
        enter = special(manager, "__enter__") or manager.__enter__
        leave = special(manager, "__exit__") or manager.__exit__
        entered = enter()
        if special(manager, "__exit__") and may_return_true(type(manager).__exit__):
            stack.enter_context(catching(lambda: BaseException))
        stack.push(lambda kind, error, where: leave(kind, error, where) and not isinstance(error, ESCAPES))
        yield entered


def explain_failure(error: Exception, *operands: Any) -> Any:
    """Where a real number or string would have worked, the fault is the converter's and not the user's."""
    if _holds_stand_in(operands):
        refuse(
            f"This needs a Python value that is not known until the program runs ({error}).",
            "use tensor operations, or compute it outside the converted function",
        )
    raise error


def _holds_stand_in(x: Any) -> bool:
    if isinstance(x, CONTAINERS):
        return any(map(_holds_stand_in, contents(x).values()))
    return isinstance(x, Scalar | Text | TensorList | Counted)


def classified(subject: Any) -> Any:
    """The subject of a pattern that Python matches by class or by identity, which would see a stand-in."""
    if _holds_stand_in(subject := expose(subject)):
        refuse(
            "This pattern asks for the class of a value that is not known until the program runs.",
            "use `if` with `isinstance` or `==`",
        )
    return subject
