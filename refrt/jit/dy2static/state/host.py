"""Calls that reach outside Python's own objects. Tracing would make them once, not on every call."""

from __future__ import annotations

import datetime
import io
import logging
import random
import sys
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from refrt.jit.dy2static.errors import refuse

_CLOCK, _RANDOM, _SYSTEM = "reads the clock", "is a host random generator", "asks the operating system"
_UNREPEATABLE_MODULES = {"time": _CLOCK, "secrets": _RANDOM, "uuid": _RANDOM} | dict.fromkeys(
    ("posix", "nt", "subprocess", "shutil"), _SYSTEM
)
_LOG_METHODS = {"debug", "info", "warning", "error", "critical", "log"}


def is_output(function: Any) -> bool:
    """Does it only show its arguments to somebody? Such a call can be made when the program runs."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, io.IOBase):
        return name in ("write", "flush")
    is_logger = isinstance(owner, logging.Logger) or getattr(function, "__module__", "") == "logging"
    return function is print or function is warnings.warn or (is_logger and name in _LOG_METHODS)


def require_repeatable(x: Any, is_outsider: bool = False) -> None:
    """Refuse a function or a generator whose next answer would be another."""
    if reason := _why_unrepeatable(x, is_outsider):
        name = getattr(x, "__name__", type(x).__name__)
        refuse(
            f"`{name}` {reason}, so its answer would be frozen into the program.",
            "call it outside the converted function and pass in the result, or use `paddle.rand` and its kin",
        )


def _why_unrepeatable(x: Any, is_outsider: bool) -> str | None:
    if not callable(x) or isinstance(x, type):
        return _RANDOM if is_outsider and is_generator(x) else None
    owner, name = getattr(x, "__self__", None), getattr(x, "__name__", "")
    if x is open or x is input or (isinstance(owner, io.IOBase) and not is_output(x)):
        return "reads or writes a file"
    if isinstance(owner, type) and issubclass(owner, datetime.date):
        return _CLOCK if name in ("now", "today", "utcnow") else None
    if name in ("default_rng", "fspath"):
        return None
    if any(getattr(sys.modules.get(module), name, None) is x for module in ("random", "numpy.random")):
        return _RANDOM
    is_method = owner is not None and not isinstance(owner, ModuleType)
    return None if is_method else _UNREPEATABLE_MODULES.get(getattr(x, "__module__", ""))


def is_generator(x: Any) -> bool:
    return isinstance(x, random.Random) or str(type(x).__module__).startswith("numpy.random")


def is_unseeded_generator(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A generator that the function seeds itself gives the same numbers on every call."""
    makers = (random.Random, random.SystemRandom, np.random.default_rng, np.random.RandomState)
    return any(function is maker for maker in makers) and all(x is None for x in (*args, *kwargs.values()))
