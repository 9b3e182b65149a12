"""One trace from start to end: a function and its arguments in, a program and its two companions out."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from refrt.core import Tensor, state
from refrt.core.settings import settings
from refrt.core.signatures import signature_of
from refrt.ir import Location, Program, Role, TensorType
from refrt.ir.collector import collector_paused
from refrt.jit.dy2static.errors import ESCAPES, RAISED, Unreachable, refusal, refuse
from refrt.jit.dy2static.python.access import guard_unchanged_variables
from refrt.jit.dy2static.python.calls import call
from refrt.jit.dy2static.recorder import FullTrace
from refrt.jit.dy2static.results import Finisher
from refrt.jit.dy2static.state.contents import CONTAINERS, contents
from refrt.jit.dy2static.state.guards import Miss
from refrt.jit.dy2static.state.reading import guard_contents, is_symbolic
from refrt.jit.dy2static.values.effects import raise_unless
from refrt.passes import remove_dead_code
from refrt.passes.structure import literal

TRACING = threading.RLock()
"""A trace really writes to the user's objects before it undoes that, so only one may run at a time."""


class Traced(NamedTuple):
    program: Program
    check: Callable[..., Any]
    """`check(function, args, kwargs)` gives a `Miss`, or the inputs, the parameters and the objects."""
    finish: Callable[..., Any]
    """`finish(outputs, objects)` makes the function's writes, and builds its result."""
    counters: frozenset[str]
    """The paths of the outside numbers that the function changes."""
    tensor_count: int
    """`finish` takes so many of the outputs as tensors, and the rest as buffers."""


class Tracing(NamedTuple):
    """A trace, with the parts that a cache must not keep."""

    traced: Traced
    inputs: list[Tensor]
    """The tensor behind each argument of the program."""
    result: Any
    """What the function returned, frozen."""


def trace_function(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    declared: Mapping[int, tuple[TensorType, str]] | None = None,
    varying: frozenset[str] = frozenset(),
    finisher: Callable[[FullTrace, Location], Finisher] = Finisher,
) -> Tracing:
    """`declared` has, by id, the tensor arguments that an `InputSpec` gives a looser type or a name."""
    trace = FullTrace()
    trace.varying = set(varying)
    outer, grad_enabled = state.trace, state.grad_enabled
    with TRACING, collector_paused(), _deeper_stack():
        state.trace = trace
        try:
            return _run(trace, function, args, kwargs, declared or {}, finisher)
        except RecursionError:
            raise refusal(
                "The calls here nest too deeply to be traced.", "use a loop", definition_of(function)
            ) from None
        finally:
            state.trace, state.grad_enabled = outer, grad_enabled
            for owner, snapshot in trace.journal.originals.values():
                trace.journal.restore(owner, snapshot)


@contextmanager
def _deeper_stack() -> Iterator[None]:
    """Each call and each `if` of the user's takes several frames once it is converted."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 5000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _run(
    trace: FullTrace, function: Any, args: Any, kwargs: Any, declared: Mapping[int, Any], make_finisher: Any
) -> Tracing:
    switches = _switches()
    args, kwargs = _guard_call(trace, function, args, kwargs, declared)
    count, result = len(trace.inputs), None
    try:
        result = call(function)(*args, **kwargs)
    except Unreachable:
        pass
    except ESCAPES:
        raise
    except RAISED as error:
        if not is_symbolic(error.args) and not any(node.has_effects for node in trace.builder.region.nodes):
            raise
        # Its text, or what comes first, needs a run.
        raise_unless(trace, literal(trace.builder, False), error)
    guard_unchanged_variables()
    at = definition_of(function)
    if _switches() != switches:
        refuse(
            "This function leaves the grad mode, device or default dtype changed.", "use a `with` block", at
        )

    finisher = make_finisher(trace, at)
    finish = finisher.function(result)
    body = trace.builder.region
    body.results = finisher.values
    for (tensor, _), argument in zip(trace.inputs, body.arguments):
        argument.name = trace.paths.get(id(tensor), argument.name)
    roles: list[Role] = ["input" if k < count else "parameter" for k in range(len(body.arguments))]
    program = remove_dead_code(Program(at.function, body, tuple(roles), finisher.roles))
    getters = [getter for _, getter in trace.inputs]
    check = trace.guards.function(getters[:count], getters[count:], list(finisher.objects))
    traced = Traced(program, check, finish, frozenset(finisher.counters), finisher.tensor_count)
    return Tracing(traced, [tensor for tensor, _ in trace.inputs], finisher.freeze(result))


def _switches() -> dict[str, Any]:
    return {
        "state.grad_enabled": state.grad_enabled, "state.priority": state.priority,
        "settings.device": settings.device, "settings.default_dtype": settings.default_dtype,
    }  # fmt: skip


def _guard_call(trace: FullTrace, function: Any, args: Any, kwargs: Any, declared: Mapping[int, Any]) -> Any:
    """Guard the call itself. Its tensors become the first arguments of the program, in order."""
    guards = trace.guards
    guards.require(f"len(args) == {len(args)}", Miss("the number of arguments", str(len(args))))
    keywords = f"tuple(kwargs) == {guards.code.constant(tuple(kwargs))}" if kwargs else "not kwargs"
    guards.require(keywords, Miss("the set of keyword arguments", str(list(kwargs))))

    def argument(x: Any, expression: str, name: str) -> Any:
        if type(x) in (int, float) and name in trace.varying:
            return trace.lift_number(x, expression, name)
        guards.note(x, expression, name)
        _lift_tensors(trace, x, declared, set())
        return x

    names = parameter_names(function, len(args))
    args = [argument(x, f"args[{k}]", names[k]) for k, x in enumerate(args)]
    kwargs = {key: argument(x, f"kwargs[{guards.code.constant(key)}]", key) for key, x in kwargs.items()}
    for expression, value in _switches().items():
        name = guards.code.constant(value)
        guards.require(
            f"{expression} is {name} or {expression} == {name}",
            Miss(expression.partition(".")[2], str(value)),
        )
    guards.note(function, "function", "self.forward" if inspect.ismethod(function) else "function")
    if hasattr(owner := getattr(function, "__self__", None), "named_sublayers"):
        trace.name_parts(owner, "")
    return args, kwargs


def _lift_tensors(trace: FullTrace, x: Any, declared: Mapping[int, Any], seen: set[int]) -> None:
    if isinstance(x, Tensor) and id(x) not in trace.stand_ins:
        type, name = declared.get(id(x), (None, None))
        value = trace.lift(x, type)._data
        value.name = name or value.name
    elif isinstance(x, CONTAINERS) and id(x) not in seen and is_symbolic(x):
        seen.add(id(x))
        guard_contents(trace, x)
        for item in contents(x).values():
            _lift_tensors(trace, item, declared, seen)


def parameter_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(signature_of(function).parameters.values())
    except ValueError:
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[k] if k < len(names) else f"args[{k - len(names)}]" for k in range(count)]


def underlying(function: Any) -> Any:
    """The plain function behind a method, a partial or a decorator of ours."""
    while True:
        inner = getattr(function, "__func__", None) or getattr(function, "func", None)
        inner = inner or getattr(function, "__wrapped__", None)
        if inner is None:
            return function if hasattr(function, "__code__") else type(function).__call__
        function = inner


def definition_of(function: Any) -> Location:
    code = getattr(underlying(function), "__code__", None)
    return (
        Location(code.co_filename, code.co_firstlineno, code.co_name)
        if code
        else Location(function="function")
    )
