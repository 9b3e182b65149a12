"""Python's binary operators: `+`, `+=`, `<`, `is`, `in` and their kin."""

from __future__ import annotations

import errno
import math
import operator
import os
from functools import partial
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.core.control import require
from refrt.core.operators import is_natural
from refrt.jit.dy2static.errors import refusal, refuse
from refrt.jit.dy2static.flow.branches import casewise, either, is_picked, not_
from refrt.jit.dy2static.flow.loops import any_true
from refrt.jit.dy2static.python.list_methods import comprehend, extend, joined, tuple_of
from refrt.jit.dy2static.state.contents import CONTAINERS
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.kinds import is_atom
from refrt.jit.dy2static.state.markers import Maybe, Text
from refrt.jit.dy2static.state.reading import consume, is_grown, is_symbolic, settle, snapshot, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.number_kinds import after_operator
from refrt.jit.dy2static.values.protocols import explain_failure, length, looked_at, special
from refrt.jit.dy2static.values.sequences import counted_range, counted_zip


@casewise
def binary(name: str, a: Any, b: Any) -> Any:
    """`a + b`, `a < b` and the like."""
    if not (isinstance(a, Tensor | int | float) and isinstance(b, Tensor | int | float)):
        a, b = _stretched(a, b), _stretched(b, a)
        if (result := _on_sequences(name, a, b)) is not NotImplemented:
            return result
        if _makes_text(name, a, b):
            return Text(getattr(operator, name), a, snapshot(b))
        for method, other in (special(a, f"__{name}__"), b), (special(b, f"__r{name}__"), a):
            if method and (result := method(other)) is not NotImplemented:
                return result
        a, b = (use(x) if type(x) in (list, tuple) and name in ("add", "mul") else expose(x) for x in (a, b))
    if name in ("lshift", "rshift") and Scalar in (type(a), type(b)):
        require(b >= 0, ValueError("negative shift count"))
        return binary("mul" if name == "lshift" else "floordiv", a, binary("pow", 2, b))
    try:
        result = getattr(operator, f"__{name}__")(a, b)
    except (TypeError, OverflowError) as error:  # A constant may be an int of more than 64 bits.
        return explain_failure(error, a, b)
    if isinstance(result, Scalar) and (name == "pow" or not result.is_natural):
        if result.python_type is float and name == "pow":
            _require_real_power(a, b, result)
        elif result.python_type is int and name in ("add", "sub", "mul", "pow"):
            _require_small_int(name, a, b)
    return after_operator(name, result, a, b)


def _on_sequences(name: str, a: Any, b: Any) -> Any:
    """Operators on lists and tuples, where Python would need a length or an item that it cannot have."""
    if name == "mul" and isinstance(a, Scalar):
        a, b = b, a
    if type(a) not in (list, tuple):
        return NotImplemented
    if name in ("eq", "ne") and type(b) is type(a) and is_symbolic((a, b)):  # Shapes, mostly.
        pairs = counted_zip(a, b) if is_grown(a) or is_grown(b) else zip(use(a), use(b))
        differs = either(length(a) != length(b), lambda: any_true(pairs, lambda pair: not_(_equals(*pair))))
        return differs if name == "ne" else not_(differs)
    if name == "add" and type(b) is type(a) and (is_grown(a) or is_grown(b)):
        result = joined(a, b)
    elif name == "mul" and isinstance(b, Scalar):
        result = comprehend(counted_range(b), lambda _: a)
    else:
        return NotImplemented
    return result if type(a) is list else tuple_of(result)


def _require_small_int(name: str, a: Any, b: Any) -> None:
    """Python's ints grow without limit. Sizes and counting never get near ours, so they go unchecked."""
    is_counting = name in ("add", "sub") and not (isinstance(a, Scalar) and isinstance(b, Scalar))
    if not is_counting:
        problem = "This int has outgrown 64 bits, which is all that an int has if a tensor decides it."
        estimate = getattr(operator, name)(a * 1.0, b)
        require(abs(estimate) < 2.0**63, refusal(problem, "use a float, or keep it small with `%`"))


def _require_real_power(base: Any, exponent: Any, power: Scalar) -> None:
    """Where a tensor would hold inf or NaN, Python raises, or gives a complex number."""
    _forbid(base == 0, exponent < 0, pythons_error(pow, 0.0, -1))
    problem = "This power of a negative number is complex, and a program has no complex numbers."
    is_fraction = not is_natural(exponent) and exponent % 1 > 0
    _forbid(
        not is_natural(base) and base < 0, is_fraction, refusal(problem, "take `abs()` of the base first")
    )
    if isinstance(exponent, Scalar) or abs(exponent) > 1:
        require_no_overflow(power, [base, exponent], OverflowError(errno.ERANGE, os.strerror(errno.ERANGE)))


def pythons_error(function: Any, *operands: Any) -> Exception:
    """What this Python raises, since the words differ between versions. Only a run will know the number."""
    try:
        function(*operands)
    except (ArithmeticError, ValueError) as error:
        return type(error)(str(error).partition(", got ")[0])
    raise AssertionError(f"{function} takes {operands}")


def _forbid(first: Any, second: Any, error: Exception) -> None:
    """Raise if both hold. Usually one is a constant that does not, and the program needs no check."""
    if first is not False and second is not False:
        require(not_(first & second), error)


def require_no_overflow(result: Scalar, operands: list[Any], error: OverflowError) -> None:
    holds = abs(result) != math.inf
    for x in operands:
        holds |= abs(x) == math.inf
    require(holds, error)


def _makes_text(name: str, a: Any, b: Any) -> bool:
    if name == "mod":
        return isinstance(a, str | Text) and is_symbolic((a, b))
    if name == "mul":
        return any(isinstance(x, str | Text) for x in (a, b)) and is_symbolic((a, b))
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
    if is_picked(a):
        return casewise(augment)(name, a, b)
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
            return either(x.present ^ True, partial(is_, x.value, None)) if is_picked(x) else x.present ^ True
    return _is_same(a, b)


@casewise
def _is_same(a: Any, b: Any) -> Any:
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


@casewise
def in_(x: Any, items: Any) -> Any:
    x, items = settle(x), settle(items)
    if method := special(items, "__contains__"):
        return method(x)
    is_hashed = isinstance(items, set | frozenset | dict)  # A tensor's hash is its identity.
    if is_grown(items) or (
        isinstance(items, (*CONTAINERS, frozenset, range))
        and (isinstance(x, Scalar) if is_hashed else is_symbolic((x, use(items))))
    ):
        return any_true(items, partial(_equals, x))
    return (x if isinstance(items, dict | set) else expose(x)) in looked_at(items)


def _equals(x: Any, item: Any) -> Any:
    return x is item or binary("eq", item, x)
