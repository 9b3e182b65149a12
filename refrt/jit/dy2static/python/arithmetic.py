"""Python's binary operators: `+`, `+=`, `<`, `is`, `in` and their kin."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.flow.branches import if_
from refrt.jit.dy2static.python.list_methods import extend, joined
from refrt.jit.dy2static.state.contents import CONTAINERS
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.kinds import is_atom
from refrt.jit.dy2static.state.markers import Maybe, Text
from refrt.jit.dy2static.state.reading import consume, is_grown, is_symbolic, settle, snapshot, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.protocols import explain_failure, looked_at, special


def binary(name: str, a: Any, b: Any) -> Any:
    """`a + b`, `a < b` and the like."""
    if not (isinstance(a, Tensor | int | float) and isinstance(b, Tensor | int | float)):
        for x, other in (a, b), (b, a):
            if name in ("eq", "ne") and type(x) is Maybe and type(x.otherwise) is str:
                return if_(
                    x.present, *(partial(binary, name, each, other) for each in (x.value, x.otherwise))
                )
        a, b = _stretched(a, b), _stretched(b, a)
        if name == "add" and type(a) is list is type(b) and (is_grown(a) or is_grown(b)):
            return joined(a, b)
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


def augment(name: str, a: Any, b: Any) -> Any:
    """`a += b` and the like."""
    if isinstance(a, Tensor | Maybe) or is_atom(a) or not hasattr(a, f"__i{name}__"):
        return binary(name, a, b)
    if method := special(a, f"__i{name}__"):
        return method(b)
    if type(a) is list and name == "add":
        extend(a, b)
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
    return (x if isinstance(items, dict | set) else expose(x)) in looked_at(items)
