"""Loss functions."""

from __future__ import annotations

from refrt.core import Tensor, apply, composite
from refrt.nn.functional.activation import log_sigmoid, log_softmax, relu, sigmoid
from refrt.nn.functional.common import pairwise_distance
from refrt.ops.indexing import TakeAlong
from refrt.tensor.arithmetic import exp, log, sqrt, square, where
from refrt.tensor.sizes import (
    along,
    as_axis,
    as_index,
    is_known,
    never_negative,
    one_of,
    replaced,
    require_shape,
)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if one_of(reduction, ("mean", "sum", "none"), "reduction") == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def _weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    total = weights.sum()
    return losses.sum() / where(total == 0, 1, total)


def _picked(
    scores: Tensor, label: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, axis: int,
    smoothing: float = 0,
) -> Tensor:  # fmt: skip
    """Minus the score of each row's class. `label` has size 1 along `axis`, or lacks that axis."""
    has_axis = label.ndim == scores.ndim
    classes = as_index(label if has_axis else label.unsqueeze(axis))
    require_shape(classes.shape, replaced(scores.shape, axis, 1), "the label, with an axis for its class,")
    counts = classes != ignore_index
    classes = never_negative(where(counts, classes, 0), scores.shape[axis])
    picked = apply(TakeAlong.of(axis), scores, classes)
    weights = counts.astype(scores.dtype) if weight is None else where(counts, weight[classes], 0)
    if not is_known(smoothing, 0):
        picked = picked * (1 - smoothing) + scores.mean(axis, keepdim=True) * smoothing
        if weight is not None:
            weights = where(counts, weights * (1 - smoothing) + weight.mean() * smoothing, 0)
    losses = where(counts, -picked if weight is None else -picked * weights, 0)
    if reduction == "mean":
        return _weighted_mean(losses, weights)
    return _reduced(losses if has_axis or not is_known(smoothing, 0) else losses.squeeze(axis), reduction)


@composite
def cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, ignore_index: int = -100,
    reduction: str = "mean", soft_label: bool = False, axis: int = -1, use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    axis = as_axis(axis, input.ndim)
    scores = log_softmax(input, axis) if use_softmax else log(input)
    if not soft_label and label.dtype.kind != "f":
        return _picked(scores, label, weight, ignore_index, reduction, axis, label_smoothing)
    require_shape(label.shape, input.shape, "a soft label")
    if not is_known(label_smoothing, 0):
        label = label * (1 - label_smoothing) + label_smoothing / input.shape[axis]
    losses = -(label * scores).sum(axis, keepdim=True)
    if weight is None:
        return _reduced(losses, reduction)
    weights = (label * along(weight, axis, label.ndim)).sum(axis, keepdim=True)
    return (
        _weighted_mean(losses * weights, weights)
        if reduction == "mean"
        else _reduced(losses * weights, reduction)
    )


@composite
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    return _picked(input, label, weight, ignore_index, reduction, as_axis(1, input.ndim))


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return square(input - label)


@composite
def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(square(input - label), reduction)


@composite
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(abs(input - label), reduction)


@composite
def smooth_l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True
) -> Tensor:
    error = abs(input - label)
    if is_known(delta, 0) and not is_huber:
        return _reduced(error, reduction)
    losses = where(error <= delta, error * error * 0.5, (error - delta * 0.5) * delta)
    return _reduced(losses if is_huber else losses / delta, reduction)


def _floored_log(x: Tensor) -> Tensor:
    """At least -100, as in Paddle, so that a certain mistake has a finite loss."""
    is_zero = x == 0
    return where(is_zero, -100, log(where(is_zero, 1, x)).clip(min=-100))


@composite
def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    losses = (label - 1) * _floored_log(1 - input) - label * _floored_log(input)
    return _reduced(losses if weight is None else losses * weight, reduction)


@composite
def binary_cross_entropy_with_logits(
    logit: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    scores = log_sigmoid(logit)
    losses = (1 - label) * logit - (scores if pos_weight is None else scores * (label * (pos_weight - 1) + 1))
    return _reduced(losses if weight is None else losses * weight, reduction)


@composite
def sigmoid_focal_loss(
    logit: Tensor, label: Tensor, normalizer: Tensor | None = None, alpha: float = 0.25, gamma: float = 2.0,
    reduction: str = "sum",
) -> Tensor:  # fmt: skip
    p = sigmoid(logit)
    focus = (alpha * label + (1 - alpha) * (1 - label)) * (label * (1 - p) + (1 - label) * p) ** gamma
    losses = binary_cross_entropy_with_logits(logit, label, focus, "none")
    return _reduced(losses if normalizer is None else losses / normalizer, reduction)


@composite
def log_loss(input: Tensor, label: Tensor, epsilon: float = 0.0001) -> Tensor:
    return (label - 1) * log(1 - input + epsilon) - label * log(input + epsilon)


@composite
def kl_div(input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`input` holds logarithms."""
    if log_target:
        losses = exp(label) * (label - input)
    else:
        losses = where(label <= 0, 0, label * (log(where(label <= 0, 1, label)) - input))
    if reduction == "batchmean":
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return _reduced(losses, reduction)


@composite
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    return _reduced(relu((other - input) * label + margin), reduction)


@composite
def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    return _reduced(where(label == 1, input, where(label == -1, relu(margin - input), 0)), reduction)


@composite
def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(-log_sigmoid(input * label.astype(input.dtype)), reduction)


@composite
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean"
) -> Tensor:
    cosine = (input1 * input2).sum(-1) / sqrt(
        (square(input1).sum(-1) + 1e-11) * (square(input2).sum(-1) + 1e-11)
    )
    return _reduced(where(label == 1, 1 - cosine, where(label == -1, relu(cosine - margin), 0)), reduction)


@composite
def triplet_margin_loss(
    input: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2,
    epsilon: float = 1e-06, swap: bool = False, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    near, far = (pairwise_distance(input, other, p, epsilon) for other in (positive, negative))
    far = far.minimum(pairwise_distance(positive, negative, p, epsilon)) if swap else far
    return _reduced(relu(near - far + margin), reduction)
