"""`str`, `repr`, `format` and f-strings, which may show numbers that only the running program knows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.markers import Text
from refrt.jit.dy2static.state.reading import is_symbolic, snapshot
from refrt.jit.dy2static.values.protocols import special


def _as_text(builtin: Any, *args: Any, **kwargs: Any) -> Any:
    """The user's `__str__` and its kin are converted, because they may show numbers that a tensor decides."""
    if args and not isinstance(args[0], str):
        x, *rest = args
        if builtin is format and (method := special(x, "__format__")):
            return method(*rest or [""])
        if builtin is repr and (method := special(x, "__repr__")):
            return method()
        if builtin in (str, format) and type(x).__format__ is object.__format__:
            args = (own_text(x), *rest)
    return text(builtin, *args, **kwargs)


def own_text(x: Any) -> Any:
    """What the user's class makes of `str(x)`, or else `x`."""
    method = special(x, "__repr__" if type(x).__str__ is object.__str__ else "__str__")
    return method() if method else x


def text(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a function that makes a string: now if possible, else when the program runs."""
    if any(map(is_symbolic, (args, kwargs))):
        return Text(lambda args, kwargs: function(*args, **kwargs), snapshot(args), snapshot(kwargs))
    return function(*map(expose, args), **{key: expose(x) for key, x in kwargs.items()})


def formatted(x: Any, conversion: int, spec: Any) -> Any:
    """One `{x!r:spec}` of an f-string."""
    converter = {-1: None, ord("s"): str, ord("r"): repr, ord("a"): ascii}[conversion]
    return _as_text(format, _as_text(converter, x) if converter else x, spec)


def joined_text(*parts: Any) -> Any:
    return text(_concatenated, *parts)


def _concatenated(*parts: str) -> str:
    return "".join(parts)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {each: partial(_as_text, each) for each in (str, repr, format)}
