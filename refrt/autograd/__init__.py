"""Paddle's automatic differentiation API."""

from refrt.autograd.gradients import backward, grad
from refrt.autograd.pylayer import PyLayer, PyLayerContext
from refrt.core.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "PyLayer", "PyLayerContext", "backward", "enable_grad", "grad", "is_grad_enabled", "no_grad",
    "set_grad_enabled",
]  # fmt: skip
