"""An unpickler for files from strangers.

A pickle may name only the globals below, and gets stand-ins for them. NumPy's own would build
arrays of pointers if asked, and allocate whatever size they were told.
"""

from __future__ import annotations

import io
import pickle
import re
import struct
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from refrt.formats.errors import LFS_POINTER, expect, refuse_lfs_pointer

ARRAY_KINDS = "biufc"


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(rf"[{ARRAY_KINDS}]\d\d?", code):
            raise ValueError(f"it has an array of {code!r:.20}, which is not a kind of number")
        self.value = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Array:
    value: np.ndarray

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.value = _numbers(dtype, data).reshape(shape, order="F" if is_fortran else "C")


def _numbers(dtype: _Dtype, data: bytes) -> np.ndarray:
    found = np.frombuffer(expect(data, bytes, "an array's data"), expect(dtype, _Dtype, "a dtype").value)
    return (
        found.view(np.uint8) != 0 if found.dtype.kind == "b" else found.astype(found.dtype.newbyteorder("="))
    )


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    """How pickle's protocol 5 holds an array. With `axes`, it lay in memory as some transpose."""
    numbers = _numbers(dtype, data)
    return numbers.reshape(shape).transpose(axes) if order == "K" else numbers.reshape(shape, order=order)


_ALLOWED: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _numbers(dtype, data)[0],
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": OrderedDict,
    "builtins.tuple": tuple,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
}


class _Bounded:
    """Never asks the file for more than it has, because `read` allocates first."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.readline, start = file, file.readline, file.tell()
        refuse_lfs_pointer(file.read(len(LFS_POINTER)))
        self.length = file.seek(0, io.SEEK_END)
        file.seek(start)

    def read(self, count: int) -> bytes:
        if count > self.length - self.file.tell():
            raise EOFError("it ends too soon")
        return self.file.read(count)


class _Unpickler(pickle._Unpickler):
    """The one written in Python. The one in C sizes its memo table by a number from the file."""

    # Its own step for a byte array would allocate first, too.
    dispatch = pickle._Unpickler.dispatch | {
        pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]]
    }

    def find_class(self, module: str, name: str) -> Any:
        known = _ALLOWED.get(f"{module.replace('._core', '.core').replace('__builtin__', 'builtins')}.{name}")
        if known is None:
            raise ValueError(
                f"it asks for `{module}.{name}`, and a checkpoint may hold only arrays and plain data"
            )
        # A pickle can set attributes on what it is given, so give it a copy.
        return lambda *args: known(*args)


def unpickle(file: IO[bytes]) -> Any:
    def finished(x: Any) -> Any:
        if callable(x):
            raise ValueError("it holds a function")
        return x.value if isinstance(x, _Array | _Dtype) else x

    try:
        loaded = _Unpickler(_Bounded(file)).load()
    except (pickle.UnpicklingError, EOFError, LookupError, struct.error, AssertionError) as error:
        raise ValueError(f"it is truncated, or is not a checkpoint ({error!s:.60})") from None
    return mapped(finished, loaded)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Replace whatever `function` changes, inside lists, tuples and dicts. What is shared is visited once."""
    done: dict[int, Any] = {}

    def visit(x: Any) -> Any:
        if id(x) not in done:
            new = function(x)
            if new is x and isinstance(x, dict):
                new = type(x)((key, visit(item)) for key, item in x.items())
            elif new is x and isinstance(x, list | tuple):
                new = type(x)(map(visit, x))
            done[id(x)] = new
        return done[id(x)]

    return visit(tree)
