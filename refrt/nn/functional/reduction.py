"""The `reduction` that every loss takes."""

from __future__ import annotations

from refrt.core import Tensor
from refrt.tensor.sizes import (
    one_of,
)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if one_of(reduction, ("mean", "sum", "none"), "reduction") == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()
