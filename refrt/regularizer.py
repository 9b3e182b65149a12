"""Penalties on the size of parameters. Each gives the term that it adds to a gradient."""

from __future__ import annotations

from refrt.core import Tensor
from refrt.tensor.sizes import require_numbers


class L2Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        require_numbers(coeff=coeff)
        self._coeff = coeff

    def __call__(self, param: Tensor) -> Tensor:
        return param * self._coeff


class L1Decay(L2Decay):
    def __call__(self, param: Tensor) -> Tensor:
        return param.sign() * self._coeff


__all__ = ["L1Decay", "L2Decay"]
