"""Tensors, the one dispatch function, the tape, grad mode, devices and random state."""

from refrt.core import operators
from refrt.core.composite import composite
from refrt.core.dispatch import apply, constant
from refrt.core.mutation import assign
from refrt.core.parameter import Parameter
from refrt.core.tensor import Scalar, Size, Tensor
from refrt.core.thread import state
from refrt.core.views import view

__all__ = [
    "Parameter", "Scalar", "Size", "Tensor", "apply", "assign", "composite", "constant", "operators", "state",
    "view",
]  # fmt: skip
