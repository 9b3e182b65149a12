"""`if`, `and`, `or` and `not`: Python's own when the test is known, a node when it is a tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from refrt.core import Scalar, Tensor, apply
from refrt.ir import Region, Value
from refrt.jit.dy2static.errors import Unreachable
from refrt.jit.dy2static.flow.arms import Arm, trace_arm
from refrt.jit.dy2static.flow.outcome import Outcome
from refrt.jit.dy2static.state.markers import Maybe, Picked
from refrt.jit.dy2static.state.reading import present_value
from refrt.jit.dy2static.state.tracer import Trace, current_trace
from refrt.jit.dy2static.values.protocols import truth_of_object
from refrt.ops.effects import Check
from refrt.ops.pointwise import NOT
from refrt.passes.structure import emit_if

Thunk = Callable[[], Any]


def truth(x: Any) -> bool | Scalar:
    """What `bool(x)` is, or will be when the program runs."""
    if type(x) is bool:
        return x
    if type(x) is Maybe and not x.otherwise:
        return both(x.present, lambda: x.value)
    if not isinstance(x, Tensor):
        answer = casewise(truth_of_object)(x)
        return answer if type(answer) is bool else truth(answer)
    if x.ndim or x.dtype != bool:
        x = Scalar.of(x != 0 if x.dtype != bool else x)
    return Scalar(current_trace().value(x))


def if_(test: Any, then: Thunk, otherwise: Thunk = lambda: None) -> Any:
    holds = truth(test)
    if isinstance(holds, bool):
        return then() if holds else otherwise()
    trace = current_trace()
    condition = trace.value(holds)
    first, second = trace_arm(trace, then), trace_arm(trace, otherwise)
    if first.error or second.error:
        return _after_raising(trace, condition, first, second)
    outcome = Outcome(trace, (first, second), [then, otherwise])
    first.region.results, second.region.results = outcome.merger.sides
    outcome.commit(emit_if(trace.at_user(), condition, first.region, second.region))
    return outcome.result


def _after_raising(trace: Trace, condition: Value, first: Arm, second: Arm) -> Any:
    """If one arm always raises, getting past the `if` means that the other ran. So that needs no region."""
    builder = trace.at_user()
    if first.error and second.error:
        emit_if(builder, condition, first.region, second.region)
        raise Unreachable
    failing, survivor = (first, second) if first.error else (second, first)
    passes = builder.apply(NOT, condition) if first.error else condition
    *leading, last = failing.region.nodes
    if (
        isinstance(last.op, Check)
        and all(node.op.is_constant for node in leading)
        and len(last.operands) == 1
    ):
        builder.follow(last)
        builder.emit(last.op, [passes])
    else:
        emit_if(builder, passes, Region(), failing.region)
    for node in survivor.region.nodes:
        builder.region.nodes.append(node)
        for result in node.results:
            result.region = builder.region
    trace.journal.apply(survivor.changes.values())
    return survivor.result


def casewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for arguments that a tensor may have picked: each option gets a branch."""

    def distributed(*args: Any, **kwargs: Any) -> Any:
        given = next((x for x in (*args, *kwargs.values()) if is_picked(x)), None)
        if given is None:
            return function(*args, **kwargs)

        def case(option: Any) -> Any:
            keywords = {key: option if x is given else x for key, x in kwargs.items()}
            return distributed(*(option if x is given else x for x in args), **keywords)

        if type(given) is Maybe:
            return case(present_value(given))
        return _bisect(given, list(given.options), case)

    return distributed


def is_picked(x: Any) -> bool:
    return type(x.value if type(x) is Maybe else x) is Picked


def _bisect(picked: Picked, codes: list[int], case: Callable[[Any], Any]) -> Any:
    if len(codes) == 1:
        return case(picked.options[codes[0]])
    middle = len(codes) // 2
    halves = (functools.partial(_bisect, picked, half, case) for half in (codes[:middle], codes[middle:]))
    return if_(picked.code < codes[middle], *halves)


def not_(x: Any) -> bool | Scalar:
    holds = truth(x)
    return not holds if isinstance(holds, bool) else Scalar(apply(NOT, holds)._data)


def and_(left: Any, right: Thunk) -> Any:
    return if_(left, right, lambda: left)


def or_(left: Any, right: Thunk) -> Any:
    return if_(left, lambda: left.value if type(left) is Maybe and not left.otherwise else left, right)


def both(left: Any, right: Thunk) -> Any:
    return if_(left, lambda: truth(right()), lambda: False)


def either(left: Any, right: Thunk) -> Any:
    return if_(left, lambda: True, lambda: truth(right()))
