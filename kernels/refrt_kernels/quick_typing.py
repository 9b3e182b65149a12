"""Sparing Numba from typing the same call again and again.

For every `a + b`, Numba tries each of the dozens of things that `+` can mean, and does so several times
over. A generated kernel makes the same few calls hundreds of times, which is a quarter of its compiling.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.functions import BaseFunction


@contextmanager
def calls_typed_once() -> Iterator[None]:
    """It holds Numba's lock, so that no other thread's code is typed from these answers."""
    type_call, signatures = BaseFunction.get_call_type, {}

    def remembered(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        key = id(function), context, tuple(arguments), tuple(dict(keywords).items())
        if key not in signatures:  # Keeping the function keeps its id from being used again.
            signatures[key] = function, type_call(function, context, arguments, keywords)
        return signatures[key][1]

    with global_compiler_lock, patch.object(BaseFunction, "get_call_type", remembered):
        yield
