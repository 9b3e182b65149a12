"""`f(x)` becomes `call(f)(x)`. What `call` returns depends on what kind of callable `f` is."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from refrt.autograd import PyLayer, PyLayerContext
from refrt.core import Scalar, Tensor, control
from refrt.core.thread import suspended
from refrt.ir.location import PACKAGE_FOLDER
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.flow.branches import casewise, is_picked
from refrt.jit.dy2static.python import access
from refrt.jit.dy2static.python.list_methods import METHODS as LIST_METHODS
from refrt.jit.dy2static.python.list_methods import comprehend, unzipped
from refrt.jit.dy2static.python.python_builtins import REPLACEMENTS
from refrt.jit.dy2static.python.strings import own_text, text
from refrt.jit.dy2static.python.targets import looked_up
from refrt.jit.dy2static.rewriting.convert import rewritten
from refrt.jit.dy2static.state.contents import CONTAINERS, WINDOWS
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.host import is_generator, is_output, is_unseeded_generator, require_repeatable
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed, is_static_function, is_users_function
from refrt.jit.dy2static.state.markers import UNBOUND
from refrt.jit.dy2static.state.reading import consume, is_grown, is_symbolic, settle, snapshot, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.effects import call_later
from refrt.jit.dy2static.values.functions import call_unconverted, convert_function
from refrt.jit.dy2static.values.protocols import class_member, explain_failure, iterable, special
from refrt.jit.dy2static.values.sequences import is_counted

Function = Callable[..., Any]

_ONLY_HOLD: set[Any] = {super, partial, slice, callable, issubclass, staticmethod, classmethod}
"""They keep or classify their arguments, or hand them back to the trace, and do not look inside."""
_ONLY_HOLD |= {functools.wraps, control.cond, control.while_loop, control.in_layer, Tensor.register_hook}
_ONLY_HOLD |= {vars(PyLayer)["apply"].__func__, PyLayerContext.save_for_backward, PyLayerContext.saved_tensor}
_CALL_BACK = (map, filter, functools.reduce, itertools.starmap, itertools.accumulate, sorted, max, min)
"""They call a function that they are given."""
_READING_METHODS = {"get", "keys", "values", "items", "index", "count", "copy"}
_READING_METHODS |= {"__getitem__", "__len__", "__iter__"}


def call(function: Any) -> Function:
    if is_picked(function):
        return partial(casewise(lambda case, /, *args, **kwargs: call(case)(*args, **kwargs)), function)
    function = settle(function)
    if is_output(function):
        return partial(_output, function)
    if is_fixed(function):
        if function in _ONLY_HOLD:
            return function
        if function in _CALL_BACK:
            return partial(_with_callbacks, function)
        if function in REPLACEMENTS:
            return casewise(REPLACEMENTS[function])
    if isinstance(function, type):
        return partial(_construct, function)
    if type(function) is FunctionType:
        if is_fixed(function) and not function.__code__.co_filename.startswith(PACKAGE_FOLDER):
            return partial(_unconverted, function)  # It is NumPy's, or the standard library's.
        converted = convert_function(function)
        return converted if type(converted) is FunctionType else casewise(converted)
    if type(function) is MethodType:
        require_repeatable(function)
        if is_generator(function.__self__):  # Its state is hidden from the journal.
            return partial(_builtin_method, function, function.__self__)
        return partial(call(function.__func__), function.__self__)
    if type(function) is partial:
        inner, args, kwargs = (access.get(function, name) for name in ("func", "args", "keywords"))
        return partial(call(inner), *use(args), **use(kwargs))
    if type(function) in (WrapperDescriptorType, MethodDescriptorType):  # Such as `object.__setattr__`.
        return lambda owner, *args, **kwargs: call(function.__get__(owner))(*args, **kwargs)
    if type(function) in (BuiltinFunctionType, MethodWrapperType) and not is_fixed(function):
        return partial(_builtin_method, function, function.__self__)
    if is_static_function(function):  # A converted function inside another is just inlined.
        return call(access.get(function, "function"))
    if isinstance(function, weakref.ref):
        return partial(_dereference, function)
    if hasattr(type(function), "cache_clear"):
        return partial(_remembering, function)
    return special(function, "__call__") or partial(_unconverted, expose(function))


def call_zip(function: Any, rows: Any) -> Any:
    """`zip(*rows)`, where `function` is whatever the name `zip` means there."""
    return unzipped(rows) if function is zip and is_grown(rows) else call(function)(*iterable(rows))


@casewise
def _unconverted(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if is_unseeded_generator(function, args, kwargs):
        refuse(
            "An unseeded host random generator would be frozen into the program.",
            "use `paddle.rand` and its kin",
        )
    try:
        return call_unconverted(function, *args, **kwargs)
    except TypeError as error:
        return explain_failure(error, args, kwargs)


def _dereference(reference: weakref.ref[Any]) -> Any:
    guards, referent = current_trace().guards, reference()
    if source := guards.sources.get(id(reference)):
        guards.note(referent, f"{source.variable}()", f"{source.path}()")
    return referent


def _remembering(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An `lru_cache` must not keep a traced tensor, so the function runs eagerly or without its cache."""
    guards = current_trace().guards
    if not is_atom((*args, *kwargs.values())):
        return call(function.__wrapped__)(*args, **kwargs)
    lookup = partial(function, *args, **kwargs)
    with suspended():
        result = lookup()
    guards.note(result, f"{guards.code.constant(lookup)}()", function.__name__)
    return result


def _output(function: Function, /, *args: Any, **kwargs: Any) -> None:
    """Objects are shown as they are now. Only the numbers in tensors have to wait."""
    if function is print and "file" not in kwargs and sys.stdout is not current_trace().stdout:
        refuse(
            "This prints when the program runs, after `redirect_stdout` has ended.",
            "redirect around the call, or pass `file=`",
        )
    shown = [
        snapshot(x) if is_symbolic(x) or is_atom(x) or isinstance(x, type) else _Shown(expose(x))
        for x in (map(own_text, args) if function is print else args)
    ]
    call_later(function, *shown, **kwargs)


class _Shown(str):
    """Stands in for an object in a message."""

    representation: str

    def __new__(cls, x: Any) -> _Shown:
        shown = super().__new__(cls, x)
        shown.representation = repr(x)
        return shown

    def __repr__(self) -> str:
        return self.representation


def _with_callbacks(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    kwargs = {name: call(x) if name in ("key", "func") and x else x for name, x in kwargs.items()}
    if function in REPLACEMENTS:
        return REPLACEMENTS[function](*args, **kwargs)
    if function is map and len(args) == 2 and is_counted(args[1]):
        return comprehend(args[1], lambda some: list(map(call(args[0]), some)))
    sequences = range(len(args)) if function is map else [function not in (sorted, itertools.accumulate)]
    prepared = (
        call(x) if callable(x) and not hasattr(x, "__iter__") else iterable(x) if k in sequences else x
        for k, x in enumerate(args)
    )
    return function(*prepared, **kwargs)


def _construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    if constructor := special(cls, "__call__"):  # From a metaclass.
        return constructor(*args, **kwargs)
    initialiser, new = class_member(cls, "__init__"), class_member(cls, "__new__")
    only_holds = hasattr(cls, "_fields") or cls is SimpleNamespace or _is_plain_dataclass(cls, initialiser)
    if only_holds or (issubclass(cls, BaseException) and not is_users_function(initialiser)):
        return cls(*args, **kwargs)
    if not is_users_function(initialiser) or issubclass(cls, Tensor):
        return _unconverted(expose(cls), *args, **kwargs)
    allocate: Any = call(new.__func__) if isinstance(new, staticmethod) else cls.__new__
    instance = allocate(cls, *args, **kwargs)
    if isinstance(instance, cls):
        convert_function(initialiser)(instance, *args, **kwargs)
    return instance


def _is_plain_dataclass(cls: type, initialiser: Any) -> bool:
    is_generated = is_users_function(initialiser) and rewritten(initialiser) is None
    return is_generated and dataclasses.is_dataclass(cls) and not hasattr(cls, "__post_init__")


def _builtin_method(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    if name in ("get", "pop", "index", "count") and args and is_picked(args[0]):
        return casewise(lambda key: _builtin_method(method, owner, key, *args[1:], **kwargs))(args[0])
    if name == "get" and type(owner) is dict and isinstance(args[0], Scalar):
        return looked_up(owner, args[0], lambda: method(UNBOUND, *args[1:]))
    if name in ("__setattr__", "__delattr__"):
        return access.set_attribute(owner, args[0], args[1] if len(args) > 1 else UNBOUND, plainly=True)
    if name == "__getattribute__":
        return access.object_attribute(owner, *args)
    if name == "__init__" and not isinstance(owner, CONTAINERS):
        return method(*args, **kwargs)
    if isinstance(owner, str) and name in ("format", "join"):
        return text(method, *(list(iterable(x)) if name == "join" else x for x in args), **kwargs)
    if isinstance(owner, CONTAINERS):
        return _container_method(method, owner, args, kwargs)
    require_repeatable(method)
    only_reads = isinstance(owner, WINDOWS) and name in _READING_METHODS
    if not (only_reads or is_atom(owner) or is_fixed(owner) or isinstance(owner, np.ndarray)):
        consume(owner)
    expose(owner)
    return _unconverted(method, *args, **kwargs)


def _container_method(method: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, trace = method.__name__, current_trace()
    if type(owner) is list and (name in ("append", "extend") or (is_grown(owner) and name in LIST_METHODS)):
        return LIST_METHODS[name](owner, *args)
    use(owner)
    if name not in _READING_METHODS and not isinstance(owner, tuple):
        trace.will_write(owner)
    if name in ("extend", "update", "extendleft"):
        args = tuple(use(x) if isinstance(x, dict) else iterable(x) for x in args)
    if name == "sort" and kwargs.get("key"):
        kwargs["key"] = call(kwargs["key"])
    return method(*args, **kwargs)
