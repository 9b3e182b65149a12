"""Switching gradients on and off. One per-thread flag serves eager and traced code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from refrt.core.checks import require_type
from refrt.core.thread import state


def is_grad_enabled() -> bool:
    return state.grad_enabled


class GradMode:
    """A context manager and a decorator. It may be entered again while it is active."""

    def __init__(self, mode: bool) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        state.outer_grad_modes.append(state.grad_enabled)
        state.grad_enabled = self.mode

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled = state.outer_grad_modes.pop()

    def __call__(self, function: Callable[..., Any]) -> Any:
        require_type(function, Callable, "func", "a function to decorate")
        return InGradMode(function, self.mode).as_function()


class InGradMode:
    """A decorated function, kept apart from its mode so that the converter can convert just the function."""

    def __init__(self, function: Callable[..., Any], mode: bool) -> None:
        self.function, self.mode = function, mode

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with GradMode(self.mode):
            result = function(*args, **kwargs)
        return self._stepped(result) if inspect.isgeneratorfunction(self.function) else result

    def _stepped(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The mode holds inside the generator, and not in its caller between two items."""
        sent = None
        while True:
            try:
                with GradMode(self.mode):
                    item = generator.send(sent)
            except StopIteration as end:
                return end.value
            sent = yield item

    def as_function(self) -> Any:
        @functools.wraps(self.function)
        def in_grad_mode(*args: Any, **kwargs: Any) -> Any:
            return self.run(self.function, *args, **kwargs)

        return in_grad_mode


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    return GradMode(False) if func is None else GradMode(False)(func)


def enable_grad(func: Callable[..., Any] | None = None) -> Any:
    return GradMode(True) if func is None else GradMode(True)(func)


class set_grad_enabled(GradMode):
    """As in Paddle, the mode changes at the call; a `with` block also puts the old one back."""

    def __init__(self, mode: bool) -> None:
        self.mode, self.outer = bool(mode), state.grad_enabled
        state.grad_enabled = self.mode

    def __enter__(self) -> None:
        state.grad_enabled = self.mode

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled = self.outer

    def __call__(self, function: Callable[..., Any]) -> Any:
        state.grad_enabled = self.outer
        return super().__call__(function)
