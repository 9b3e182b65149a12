"""Working on all of a model's parameters at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.core.control import require
from refrt.core.grad_mode import GradMode
from refrt.nn.reparametrize import remove_weight_norm, spectral_norm, weight_norm
from refrt.tensor.publishing import missing_names


def _listed(parameters: Any) -> list[Tensor]:
    listed = (
        list(parameters)
        if isinstance(parameters, Iterable) and not isinstance(parameters, Tensor)
        else [parameters]
    )
    for parameter in listed:
        if not isinstance(parameter, Tensor):
            raise TypeError(
                f"parameters must be tensors, as from model.parameters(), not {type(parameter).__name__}"
            )
    return listed


def clip_grad_norm_(
    parameters: Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients in place, and return the norm that they had together."""
    gradients = [p.grad for p in _listed(parameters) if p.grad is not None]
    if not gradients:
        return tensor.zeros([])
    with GradMode(False):
        total = tensor.stack([gradient.norm(norm_type) for gradient in gradients]).norm(norm_type)
        if error_if_nonfinite:
            require(total.isfinite(), RuntimeError("the gradients' norm is not finite"))
        factor = (max_norm / (total + 1e-6)).clip(max=1.0)
        for gradient in gradients:
            gradient.multiply_(factor)
    return total


def clip_grad_value_(parameters: Iterable[Tensor], clip_value: float) -> None:
    with GradMode(False):
        for parameter in _listed(parameters):
            if parameter.grad is not None:
                parameter.grad.clip_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    return tensor.concat([parameter.flatten() for parameter in _listed(parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor], name: str | None = None) -> None:
    listed = _listed(parameters)
    for parameter, piece in zip(listed, tensor.split(vec, [parameter.size for parameter in listed])):
        parameter.set_value(piece.reshape(parameter.shape))


__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
__getattr__ = missing_names(__name__)
