"""`backward` and `grad`: checking their arguments, and choosing the seeds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from refrt.core import Tensor, apply, constant
from refrt.core.backprop import backpropagate
from refrt.ops import split_sizes
from refrt.ops.layout import Expand

Tensors = Tensor | Sequence[Tensor]


def backward(tensors: Tensors, grad_tensors: Any = None, retain_graph: bool = False) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf that they depend on."""
    outputs = _listed(tensors)
    backpropagate(outputs, _seeds(outputs, grad_tensors), retain_graph=retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
) -> list[Any]:
    """The gradient of `outputs` for each of `inputs`. No `.grad` changes.

    As in Paddle, the graph is kept whatever `retain_graph` says. It goes when the outputs do.
    """
    if not only_inputs or no_grad_vars:
        raise NotImplementedError("grad() supports neither only_inputs=False nor no_grad_vars; use detach()")
    roots = _listed(outputs)
    gradients = backpropagate(roots, _seeds(roots, grad_outputs), _listed(inputs), True, create_graph)
    for position, gradient in enumerate(gradients):
        if gradient is None and not allow_unused:
            raise ValueError(
                f"input {position} has stop_gradient=True, or the outputs do not depend on it; "
                "pass allow_unused=True to get None for it"
            )
    return gradients


def _listed(tensors: Any) -> list[Any]:
    listed = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected a tensor or a list of tensors, got {type(tensor).__name__}")
    return listed


def _seeds(outputs: list[Tensor], given: Any) -> list[Tensor]:
    """The gradients of the outputs themselves: ones, unless others are given."""
    seeds = [None] * len(outputs) if given is None else given if isinstance(given, list | tuple) else [given]
    if len(seeds) != len(outputs):
        raise ValueError(f"got {len(seeds)} gradients for {len(outputs)} outputs")
    return [_seed(output, seed) for output, seed in zip(outputs, seeds)]


def _seed(output: Tensor, seed: Tensor | None) -> Tensor:
    if seed is None:
        shape, unknown = split_sizes(output.shape)
        return apply(Expand.of(shape), constant(1, output.dtype), *unknown)
    if not isinstance(seed, Tensor):
        raise TypeError(f"an output's gradient must be a Tensor or None, not {type(seed).__name__}")
    if not (output.type.admits(seed.type) or seed.type.admits(output.type)):
        raise ValueError(f"a {output.type} output cannot have a {seed.type} gradient")
    return seed


def _tensor_backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    backward(self, grad_tensor, retain_graph)


Tensor.backward = _tensor_backward  # type: ignore[attr-defined]
