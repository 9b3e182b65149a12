"""Sorting Python objects into the few kinds that the converter treats differently."""

from __future__ import annotations

import datetime
import decimal
import fractions
import functools
import io
import logging
import os
import pathlib
import re
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

import numpy as np

from refrt.ir.location import PACKAGE_FOLDER, is_users

_ATOMS = (
    type(None), int, float, complex, str, bytes, type(...), range, Enum, np.dtype, np.generic, frozenset,
    pathlib.PurePath, re.Pattern, decimal.Decimal, fractions.Fraction, datetime.date, datetime.timedelta,
)  # fmt: skip
_FIXED = (
    ModuleType,
    type,
    np.ufunc,
    type(np.sum),
    MethodDescriptorType,
    WrapperDescriptorType,
    logging.Logger,
    io.IOBase,
)

IGNORED_FILES: set[str] = set()
"""Files and folders of the modules that were given to `ignore_module`."""


def is_atom(x: Any) -> bool:
    """Is it immutable, so that an equal one would do just as well?"""
    if type(x) is tuple:
        return all(map(is_atom, x))
    return is_atom((x.start, x.stop, x.step)) if type(x) is slice else isinstance(x, _ATOMS)


def same_atom(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 from True, and 0.0 from -0.0, and has NaN equal to itself."""
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same_atom, a, b))
    return repr(a) == repr(b) if isinstance(a, float | complex | np.inexact | slice) else bool(a == b)


def same_array(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


def is_fixed(x: Any) -> bool:
    """Is it part of the program's surroundings, so that only its identity matters?"""
    if type(x) is BuiltinFunctionType:
        return x.__self__ is None or isinstance(x.__self__, _FIXED)
    if type(x) is FunctionType:
        return not is_convertible_file(x.__code__.co_filename) and is_fixed(getattr(x, "__wrapped__", print))
    return isinstance(x, _FIXED)


_LOADED = os.path.join("jit", "translated_layer.py")
_STATEFUL = tuple(os.path.join(PACKAGE_FOLDER, folder) for folder in ("nn", "optimizer", _LOADED))
_STATELESS = tuple(
    os.path.join(PACKAGE_FOLDER, "nn", part) for part in ("functional", "initializer", "parameters")
)


@functools.lru_cache(maxsize=4096)
def is_convertible_file(file: str) -> bool:
    """The user's code is converted, and so are refrt's Layers and optimizers, because they hold state.

    The rest of refrt, NumPy and the standard library only look at their arguments, and run as they are.
    """
    return is_users(file) or (file.startswith(_STATEFUL) and not file.startswith(_STATELESS))


def is_users_function(x: Any) -> bool:
    """Is it a function whose reads and writes the converter has to follow?"""
    return type(x) is FunctionType and is_convertible_file(x.__code__.co_filename)


def is_library_class(cls: type) -> bool:
    """Nobody changes these."""
    return str(cls.__module__).partition(".")[0] in ("builtins", "collections", "refrt", "numpy")


def may_be_rewritten(function: FunctionType) -> bool:
    is_marked = getattr(function, "_not_to_static", None) is function
    return not is_marked and not function.__code__.co_filename.startswith(tuple(IGNORED_FILES))


def is_static_function(x: Any) -> bool:
    """Is it what `to_static` returns? That class is in a higher layer."""
    return hasattr(type(x), "dygraph_function")
