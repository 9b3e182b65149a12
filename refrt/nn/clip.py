"""Gradient clipping, for an optimizer's `grad_clip`.

A rule first looks at all gradients and then changes each on its own. It builds no list of the gradients
that exist, because in converted code that may not be known until the program runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.tensor.sizes import require_numbers


class ClipRule:
    def survey(self, parameters: Sequence[Tensor]) -> Any:
        """Whatever `clipped` must know about the other gradients."""

    def clipped(self, gradient: Tensor, survey: Any) -> Tensor:
        raise NotImplementedError


class ClipGradByValue(ClipRule):
    def __init__(self, max: float, min: float | None = None) -> None:
        require_numbers(max=max, min=0 if min is None else min)
        self.max, self.min = float(max), -float(max) if min is None else float(min)
        if self.min > self.max:
            raise ValueError(f"min must not be above max, got {self.min} and {self.max}")

    def clipped(self, gradient: Tensor, survey: Any) -> Tensor:
        return gradient.clip(self.min, self.max)


class ClipGradByNorm(ClipRule):
    def __init__(self, clip_norm: float) -> None:
        require_numbers(clip_norm=clip_norm)
        self.clip_norm = float(clip_norm)

    def _factor(self, squares: Tensor) -> Tensor:
        return self.clip_norm / squares.sqrt().maximum(self.clip_norm)

    def clipped(self, gradient: Tensor, survey: Any) -> Tensor:
        return gradient * self._factor((gradient * gradient).sum())


class ClipGradByGlobalNorm(ClipGradByNorm):
    """Scale all gradients alike, so that together they are no longer than `clip_norm`."""

    def survey(self, parameters: Sequence[Tensor]) -> Any:
        dtype = "float64" if "float64" in [parameter.dtype.name for parameter in parameters] else "float32"
        squares = tensor.zeros([], dtype)
        for parameter in parameters:
            if parameter.grad is None:
                continue
            gradient = parameter.grad.astype(dtype)
            squares = squares + (gradient * gradient).sum()
        return self._factor(squares)

    def clipped(self, gradient: Tensor, survey: Any) -> Tensor:
        return gradient * survey
