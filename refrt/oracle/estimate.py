"""A true value, and how far from it a correct backend may be.

Worst-case bounds multiply from layer to layer, and soon allow anything. So errors are *sampled*:
beside the float64 run go a few twins, in which every op errs at random within its allowance. How far
the twins drift shows what this program, on these inputs, does to rounding errors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

SAFETY = 8
"""The tolerance for inherited error, in standard deviations of the twins."""


@dataclass(frozen=True, slots=True)
class Estimate:
    truth: Any
    twins: Sequence[Any] = ()
    """The value in each twin. None are kept for a value that every correct backend gets exactly."""
    inherited: Sequence[Any] = ()
    """The same, before the op that made the value added its own error."""
    allowance: np.ndarray | None = None
    """What that op may add."""
    is_moot: bool = False
    """Whether it comes after a branch or a size that was too close to call. Then it may be anything."""

    def twin(self, index: int) -> Any:
        return self.twins[index] if self.twins else self.truth

    @property
    def is_disputed(self) -> bool:
        """For a bool or an integer: did some twin get another answer?"""
        return any((twin != self.truth).any() for twin in self.twins)

    def reach(self) -> np.ndarray:
        """How far each element may move."""
        return SAFETY * spread(self.truth, self.twins)

    def tolerance(self) -> np.ndarray:
        """For an integer or a bool it is 0, or infinite where the twins disagree."""
        drift = spread(self.truth, self.inherited)
        if self.truth.dtype.kind != "f":
            return np.where(drift > 0, np.inf, 0.0)
        # Among many elements, some have twins that all stayed close by luck. The others vouch for them.
        sample = drift.reshape(-1)[:: 1 + drift.size // 4096]
        if (sample := sample[np.isfinite(sample) & (sample > 0)]).size:
            drift = np.maximum(drift, np.quantile(sample, 0.5, method="lower"))
        return np.asarray(SAFETY * drift + (0 if self.allowance is None else self.allowance))


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN is at no distance from NaN, and infinitely far from everything else."""
    if a.dtype.kind != "f":  # Large integers that differ may be equal as floats.
        return np.where(a == b, 0.0, np.maximum(abs(a.astype(float) - b), 1))
    with np.errstate(all="ignore"):
        gap = np.asarray(abs(np.subtract(a, b, dtype=float)))
    if (unknown := np.isnan(gap)).any():
        gap = np.where(unknown, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), gap)
    return gap


def spread(truth: np.ndarray, twins: Sequence[np.ndarray]) -> np.ndarray:
    """The root mean square of the twins' distances from the truth."""
    total = np.zeros(truth.shape)
    with np.errstate(over="ignore"):
        for twin in twins:
            total += distance(twin, truth) ** 2
    return np.sqrt(total / max(len(twins), 1))
