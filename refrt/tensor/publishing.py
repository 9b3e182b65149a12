"""What all public functions have in common, so that each is written without it.

That is Paddle's universal keywords, its second spellings of parameters, and a plain message for an
argument of the wrong type. A good call pays for none of them.
"""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from refrt.core import Tensor, assign
from refrt.core.dtypes import NAMES as DTYPE_NAMES
from refrt.tensor.places import moved

Function = Callable[..., Any]

SPELLINGS = {
    "input": ("x", "arr"), "tensors": ("x",), "other": ("y",), "exponent": ("y",), "mat2": ("y",),
    "dim": ("axis",), "dims": ("axis", "perm", "repeat_times"), "size": ("shape",), "index": ("indices",),
    "start_dim": ("start_axis",), "end_dim": ("stop_axis",), "eps": ("epsilon",), "target": ("label",),
}  # fmt: skip
"""Paddle also takes PyTorch's names for its parameters."""

_INTEGER = numbers.Integral, Tensor
_ANNOTATIONS: dict[str, tuple[str, Any]] = {
    "Tensor": ("a Tensor", Tensor),
    "Sequence[Tensor]": ("a list of Tensors", Tensor),
    "Operand": ("a Tensor or a number", (Tensor, numbers.Real, np.ndarray)),
    "float": ("a number", (Tensor, numbers.Real)),
    "int": ("an int", _INTEGER),
    "Size": ("an int", _INTEGER),
    "Sizes": ("an int or a list of ints", (*_INTEGER, np.ndarray)),
    "Axes": ("an axis or a list of axes", _INTEGER),
    "str": ("a string", str),
    "bool": ("a bool", (Tensor, numbers.Integral, np.bool_, type(None))),
}
_LISTS = ("Sequence[Tensor]", "Sizes", "Axes")


def publish(namespace: dict[str, Any], *modules: ModuleType) -> list[str]:
    """Put the functions that `modules` define into a package, unless their names start with `_`."""
    published = {
        name: public(value, name)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, FunctionType) and value.__module__ == module.__name__ and name[0] != "_"
    }
    namespace.update(published)
    return sorted(published)


def public(function: Function, name: str) -> Function:
    code = inspect.unwrap(function).__code__
    own = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs and not own.issuperset(kwargs):
                return _with_universal_keywords(function, args, _respelled(kwargs, own), own)
            return function(*args, **kwargs)
        except (TypeError, AttributeError, ValueError):
            if (
                len(args) == code.co_argcount + 1
                and not code.co_flags & inspect.CO_VARARGS
                and _is_name(args[-1])
            ):
                return call(*args[:-1], **kwargs)
            _blame_an_argument(name, function, args, _respelled(kwargs, own))
            raise

    call.__name__ = call.__qualname__ = name
    return call


def _is_name(argument: Any) -> bool:
    """In Paddle, `name` follows a function's own parameters."""
    return argument is None or (isinstance(argument, str) and argument not in DTYPE_NAMES)


def _respelled(kwargs: dict[str, Any], own: frozenset[str]) -> dict[str, Any]:
    def spelling(key: str) -> str:
        return next((name for name in (key, *SPELLINGS.get(key, ())) if name in own), key)

    respelled = {spelling(key): value for key, value in kwargs.items()}
    return respelled if len(respelled) == len(kwargs) else kwargs


def _with_universal_keywords(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], own: frozenset[str]
) -> Any:
    """`name` only labels static graphs in Paddle, so there is nothing to do for it."""
    _, out, device, requires_grad = (
        None if key in own else kwargs.pop(key, None) for key in ("name", "out", "device", "requires_grad")
    )
    result = function(*args, **kwargs)
    if device is not None:
        result = moved(result, device)
    if isinstance(out, list | tuple):
        result = tuple(assign(target, new) for target, new in zip(out, result, strict=True))
    elif out is not None:
        result = assign(out, result)
    if requires_grad:
        result.stop_gradient = False
    return result


def _blame_an_argument(name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """After a failure: raise about the first argument that does not fit its annotation, if there is one."""
    parameters = inspect.signature(function).parameters
    positional = [key for key, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    for key, value in (dict(zip(positional, args)) | kwargs).items():
        annotation = str(parameters[key].annotation) if key in parameters else ""
        kind = annotation.removesuffix(" | None")
        if (
            kind not in _ANNOTATIONS
            or (value is None and (kind != annotation or kind == "Axes"))
            or hasattr(value, "joined")
        ):
            continue
        expected, types = _ANNOTATIONS[kind]
        is_list = kind in _LISTS and isinstance(value, list | tuple | range)
        for item in value if is_list else [value]:
            if not isinstance(item, types):
                got = f"a list holding {type(item).__name__}" if is_list else type(item).__name__
                raise TypeError(f"{name}(): `{key}` must be {expected}, not {got}") from None


def missing_names(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(
            f"`{module}.{name}` does not exist. refrt has only a part of Paddle's API, listed in docs/api.md"
        )

    return missing


def in_place(function: Function) -> Function:
    """`add_` from `add`."""

    @functools.wraps(function)
    def changed(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return assign(x, function(x, *args, **kwargs))

    changed.__name__ = changed.__qualname__ = f"{function.__name__}_"
    return changed
