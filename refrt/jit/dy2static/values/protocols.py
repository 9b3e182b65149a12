"""Special methods. Python would call them itself, unconverted, so converted code calls them first."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from types import MethodType
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.jit.dy2static.errors import ESCAPES, refuse
from refrt.jit.dy2static.state.contents import CONTAINERS
from refrt.jit.dy2static.state.kinds import is_atom, is_users_function
from refrt.jit.dy2static.state.markers import UNBOUND, Maybe, Text
from refrt.jit.dy2static.state.reading import consume, expose, is_grown, is_symbolic, settle, snapshot, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.effects import catching
from refrt.jit.dy2static.values.functions import convert_function
from refrt.jit.dy2static.values.sequences import Counted, counted
from refrt.jit.dy2static.values.tensor_list import TensorList, extend


def class_member(cls: type, name: str, after: type | None = None) -> Any:
    """The raw entry of the first class that defines `name`, or UNBOUND. The user's classes are guarded."""
    order = cls.__mro__
    for base in order[order.index(after) + 1 :] if after else order:
        if name in vars(base):
            member, guards = vars(base)[name], current_trace().guards
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if base.__module__.startswith("refrt.") and is_users_function(function):
                guards.pin(function)
            elif is_users_function(function) or hasattr(function, "__wrapped__"):
                holder = f"vars({guards.pin(base).variable})[{guards.code.constant(name)}]"
                part = "" if function is member else ".fget" if hasattr(member, "fget") else ".__func__"
                guards.note(function, holder + part, f"{base.__name__}.{name}")
            return member
    return UNBOUND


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
    return method() if method else len(_looked_at(x))


def truth_of_object(x: Any) -> Any:
    """A bool, or something else whose truth is the answer."""
    x = settle(x)
    if method := special(x, "__bool__") or special(x, "__len__"):
        return method()
    if isinstance(x, Tensor):
        return x
    if isinstance(x, Counted) or is_grown(x):
        return length(x)
    return bool(_looked_at(x)) if hasattr(x, "__len__") or hasattr(x, "__bool__") else True


def iterable(x: Any) -> Any:
    x = settle(x)
    if method := special(x, "__iter__"):
        return method()
    if isinstance(x, Iterator):
        consume(x)
        return x
    return x if isinstance(x, Counted) else _looked_at(x)


def mapping(x: Any) -> Any:
    return _looked_at(settle(x))


def _looked_at(x: Any) -> Any:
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
        stack.push(lambda kind, error, where: leave(kind, error, where) and not isinstance(error, ESCAPES))
        yield entered


def binary(name: str, a: Any, b: Any) -> Any:
    """`a + b`, `a < b` and the like."""
    if not (isinstance(a, Tensor | int | float) and isinstance(b, Tensor | int | float)):
        a, b = _stretched(a, b), _stretched(b, a)
        if name == "add" and type(a) is list is type(b) and is_grown(a):
            return _grown_copy(a, b)
        if _makes_text(name, a, b):
            return Text(getattr(operator, name), a, snapshot(b))
        for method, other in (special(a, f"__{name}__"), b), (special(b, f"__r{name}__"), a):
            if method and (result := method(other)) is not NotImplemented:
                return result
        a, b = (use(x) if type(x) in (list, tuple) and name in ("add", "mul") else expose(x) for x in (a, b))
    try:
        return getattr(operator, f"__{name}__")(a, b)
    except TypeError as error:
        return explain_failure(error, a, b)


def _makes_text(name: str, a: Any, b: Any) -> bool:
    if name == "mod":
        return isinstance(a, str | Text) and is_symbolic((a, b))
    return name == "add" and Text in (type(a), type(b))


def _stretched(x: Any, other: Any) -> Any:
    """Beside a tensor of its shape, `total = 0` is as good as a tensor of zeros."""
    is_number_or_tensor = type(x) is Maybe and isinstance(x.otherwise, int | float)
    return (
        x.value
        if is_number_or_tensor and isinstance(other, Tensor) and x.value.type == other.type
        else settle(x)
    )


def _grown_copy(a: list[Any], b: list[Any]) -> list[Any]:
    trace, copy = current_trace(), list(a)
    trace.journal.override(copy, trace.journal.overrides[id(a)])
    extend(copy, b)
    return copy


def augment(name: str, a: Any, b: Any) -> Any:
    """`a += b` and the like."""
    if isinstance(a, Tensor | Maybe) or is_atom(a) or not hasattr(a, f"__i{name}__"):
        return binary(name, a, b)
    if method := special(a, f"__i{name}__"):
        return method(b)
    if type(a) is list and name == "add":
        extend(a if is_grown(a) else use(a), list(iterable(b)))
        return a
    current_trace().will_write(use(a)) if isinstance(a, CONTAINERS) else consume(a)
    return getattr(operator, f"__i{name}__")(a, expose(b))


def is_(a: Any, b: Any) -> Any:
    for x, other in ((a, b), (b, a)):
        if type(x) is Maybe and x.otherwise is None and other is None:
            current_trace().doubts_read.add(id(x))
            return x.present ^ True
    a, b = settle(a), settle(b)
    for x, other in ((a, b), (b, a)):
        if isinstance(other, bool) and isinstance(x, Scalar):
            return x.python_type is bool and x == other
    trace = current_trace()
    a, b = (
        trace.handle(x) if isinstance(x, Tensor) and a is not None and b is not None else x for x in (a, b)
    )
    if any(twin is b for twin in trace.twins.others(a)):
        refuse(
            "An earlier branch or loop on a tensor decides whether these are one object.",
            "keep a flag instead",
        )
    return a is b


def in_(x: Any, items: Any) -> Any:
    x, items = settle(x), settle(items)
    if method := special(items, "__contains__"):
        return method(x)
    if (
        isinstance(x, Tensor)
        and isinstance(items, list | tuple | range | set | frozenset)
        and is_atom(tuple(use(items)))
    ):
        found: Any = False
        for item in items if isinstance(x, Scalar) or not isinstance(items, set | frozenset) else ():
            found = found | (x == item).item() if isinstance(item, int | float) else found
        return found
    return (x if isinstance(items, dict | set) else expose(x)) in _looked_at(items)


def explain_failure(error: Exception, *operands: Any) -> Any:
    """Where a real number or string would have worked, the fault is the converter's and not the user's."""
    if any(isinstance(x, Scalar | Text | TensorList | Counted) for x in operands):
        refuse(
            f"This needs a Python value that is not known until the program runs ({error}).",
            "use tensor operations, or compute it outside the converted function",
        )
    raise error
