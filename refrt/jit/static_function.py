"""What `to_static` returns."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

from refrt.core import Tensor, state
from refrt.jit.dy2static.python.calls import call
from refrt.jit.dy2static.state.kinds import is_atom
from refrt.jit.dy2static.tracing import Tracing, trace_function
from refrt.jit.input_spec import InputSpec, declared_types, in_spec_order, map_leaves, with_stand_ins
from refrt.jit.lowered import Lowered, converted_source
from refrt.jit.partial_program import AUTOMATIC
from refrt.jit.program_cache import ProgramCache
from refrt.jit.run_hook import hooks
from refrt.runtime import get_backend


@dataclass(slots=True)
class Switch:
    is_on: bool = True


conversion = Switch()
"""`enable_to_static` sets it."""


class StaticFunction:
    has_eager_form = True

    def __init__(
        self, function: Any, input_spec: Sequence[Any] | None = None, backend: str | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.input_spec, self.backend = function, input_spec, backend
        self.cache = ProgramCache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.function
        if state.trace is not None:
            return call(function)(*args, **kwargs)
        if not conversion.is_on and self.has_eager_form:
            return function(*args, **kwargs)
        if self.input_spec is not None:
            args, kwargs = in_spec_order(function, args, kwargs)
        backend, entries = self.backend or get_backend(), self.cache.entries
        found: Any = None
        if entries:  # Most calls fit the program that served the last one.
            entry = entries[0]
            found = entry.program.backend is backend and entry.check(function, args, kwargs)
        if type(found) is not tuple:
            entry, found = self._find(args, kwargs, backend)
        inputs, parameters, objects = found
        if hooks.innermost is None:
            return entry.finish(entry.program.run_impl(inputs, parameters, AUTOMATIC), objects)
        return entry.finish(entry.program.run_hooked(hooks.innermost, inputs, parameters), objects)

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any], backend: str) -> Any:
        def declared() -> Any:
            types = declared_types(self.input_spec, args)
            self.cache.last_signature = _as_specs(args, types), _as_specs(kwargs, types)
            return types

        return self.cache.get(self.function, args, kwargs, backend, declared)

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        """A converted method. Guards remember paths and not objects, so all instances share the programs."""
        if instance is None:
            return self
        bound = object.__new__(StaticFunction)
        vars(bound).update(vars(self), function=MethodType(self.function, instance))
        vars(bound)["__wrapped__"] = bound.function
        return bound

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return StaticFunction(copy.deepcopy(self.function, memo), self.input_spec, self.backend)

    def __reduce__(self) -> Any:
        if not isinstance(self.function, MethodType):
            return self.function.__qualname__
        return _bound, (self.function.__self__, self.function.__name__, self.input_spec, self.backend)

    def trace(self, /, *args: Any, **kwargs: Any) -> Tracing:
        """Trace afresh and keep nothing. Arguments may be `InputSpec`s.

        With no arguments, it uses `input_spec`, or else the signature of the last trace.
        """
        declared = {}
        if args or kwargs:
            if self.input_spec is not None and not any(isinstance(x, InputSpec) for x in args):
                args, kwargs = in_spec_order(self.function, args, kwargs)
                declared = declared_types(self.input_spec, args)
        elif self.input_spec is not None:
            args = tuple(self.input_spec)
        else:
            args, kwargs = self.cache.last_signature
        args, kwargs = with_stand_ins((args, kwargs), declared)
        return trace_function(self.function, args, kwargs, declared)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace and run the passes, but compile and run nothing. The arguments are as for `trace`."""
        tracing = self.trace(*args, **kwargs)
        return Lowered(tracing.traced.program, self.function, tracing.inputs)

    @property
    def code(self) -> str:
        """The function with its control flow rewritten."""
        return converted_source(self.function)

    @property
    def dygraph_function(self) -> Any:
        return self.function

    @property
    def retrace_reasons(self) -> list[str]:
        """For each trace after the first, the guard that failed."""
        return list(self.cache.reasons)

    def get_traced_count(self) -> int:
        return self.cache.trace_count

    def rollback(self) -> Any:
        """The eager function. A converted Layer gets its own `forward` back."""
        owner = getattr(self.function, "__self__", None)
        if owner is not None and vars(owner).get("forward") is self:
            del owner.forward
            if has_our_lower(owner):
                del owner.lower
        return self.function


def has_our_lower(layer: Any) -> bool:
    return isinstance(getattr(vars(layer).get("lower"), "__self__", None), StaticFunction)


def _bound(instance: Any, name: str, input_spec: Any, backend: str | None) -> StaticFunction:
    return StaticFunction(MethodType(getattr(type(instance), name), instance), input_spec, backend)


def _as_specs(tree: Any, declared: Any) -> Any:
    """A call's arguments, without anything that a cache should not keep alive."""

    def spec(x: Any) -> Any:
        if isinstance(x, Tensor):
            type, name = declared.get(id(x), (x.type, None))
            return InputSpec(type.shape, type.dtype, name or None, x.stop_gradient)
        return x if is_atom(x) else UnknownArgument()

    return map_leaves(spec, tree)


class UnknownArgument:
    """An object that an earlier call passed, and that has not been kept."""

    def __getattr__(self, name: str) -> Any:
        raise ValueError(
            "the last call had an argument that is neither a tensor nor a constant; give input_spec"
        )
