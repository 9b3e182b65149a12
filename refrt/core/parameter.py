"""A tensor that is trained."""

from __future__ import annotations

from refrt.core.tensor import Tensor


class Parameter(Tensor):
    """A tensor that a Layer owns and an optimizer updates."""

    persistable = True
    block = None
    """Its place in a static graph, which Paddle code hands to initializers."""

    def __init__(self, value: Tensor, name: str = "", trainable: bool = True) -> None:
        super().__init__(value.detach()._current()._data)
        self._name = name
        self.stop_gradient = not trainable

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable
