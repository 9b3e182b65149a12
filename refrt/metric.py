"""Measuring a classifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt import tensor
from refrt.core import Tensor
from refrt.core.checks import require_type
from refrt.tensor.publishing import missing_names, public
from refrt.tensor.sizes import require_shape


def _hits(scores: Tensor, label: Tensor, k: int) -> Tensor:
    """For each of the `k` best guesses, 1 if it is right."""
    label = label if label.ndim == scores.ndim else label.unsqueeze(-1)
    require_shape(label.shape[:-1], scores.shape[:-1], "the batch of labels")
    return (scores.topk(k)[1] == label).astype("float32")


def _accuracy(input: Tensor, label: Tensor, k: int = 1) -> Tensor:
    return _hits(input, label, k).sum(-1).mean()


accuracy = public(_accuracy, "accuracy")


class Metric:
    """A subclass adds `update`, `accumulate`, `reset` and `name`."""

    def compute(self, *args: Any) -> Any:
        """The part that works on tensors. `update` gets its result."""
        return args


class Accuracy(Metric):
    total: np.ndarray
    count: int

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        require_type(topk, Sequence, "topk", "a list of ints, such as (1, 5)")
        self.topk, self._name = topk, name or "acc"
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        require_type(pred, Tensor, "pred", "a Tensor")
        is_one_hot = label.ndim == pred.ndim and label.shape[-1] != 1
        return _hits(
            pred, tensor.argmax(label, -1) if is_one_hot else label, min(max(self.topk), pred.shape[-1])
        )

    def update(self, correct: Any, *args: Any) -> Any:
        """Returns the accuracy of this batch alone."""
        hits = np.asarray(correct)
        right, count = np.array([hits[..., :k].sum() for k in self.topk]), hits[..., 0].size
        self.total, self.count = self.total + right, self.count + count
        return _plain(right / max(count, 1))

    def accumulate(self) -> Any:
        return _plain(self.total / max(self.count, 1))

    def reset(self) -> None:
        self.total, self.count = np.zeros(len(self.topk)), 0

    def name(self) -> list[str]:
        return [self._name] if max(self.topk) == 1 else [f"{self._name}_top{k}" for k in self.topk]


def _plain(values: np.ndarray) -> Any:
    return values.item() if values.size == 1 else values.tolist()


__all__ = ["Accuracy", "Metric", "accuracy"]
__getattr__ = missing_names(__name__)
