"""A loaded model. Like every Layer it holds state, so the converter rewrites the code in this file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from refrt.core import Tensor
from refrt.nn import Layer

Replay = Callable[[bool, list[Tensor], tuple[Any, ...], dict[str, Any]], Any]
"""`replay(training, tensors, args, kwargs)` records one method of a saved model in the running trace."""


class TranslatedLayer(Layer):
    """What `jit.load` returns. Its methods are converted functions that replay the saved programs."""

    forward: Any

    @property
    def _state(self) -> dict[str, Tensor]:
        """In the saved Layer's order, although its tree of sublayers is gone."""
        state = super()._state
        return {key: state[key] for key in vars(self) if key in state}

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """With no arguments, the sizes that the file leaves open stay unknown."""
        return self.forward.lower(*args, **kwargs)


def method_that_runs(replay: Replay, keys: Sequence[str]) -> Callable[..., Any]:
    """The parameters are read from the Layer on every call, so guards notice when one is replaced."""

    def forward(self: TranslatedLayer, /, *args: Any, **kwargs: Any) -> Any:
        return replay(self.training, [getattr(self, key) for key in keys], args, kwargs)

    return forward
