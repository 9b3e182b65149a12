"""The hook through which every run of a converted function or a loaded model passes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from refrt.core.checks import require_type


class _Hooks(threading.local):
    innermost: Callable[..., Any] | None = None


hooks = _Hooks()


@contextmanager
def replace_run_impl_guard(new_run_impl: Callable[..., Any]) -> Iterator[None]:
    """In this thread, each run becomes `new_run_impl(run_impl, inputs, parameters, attrs)`."""
    require_type(new_run_impl, Callable, "new_run_impl", "a function")
    outer, hooks.innermost = hooks.innermost, new_run_impl
    try:
        yield
    finally:
        hooks.innermost = outer
