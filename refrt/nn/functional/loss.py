"""Loss functions."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor, apply, composite
from refrt.core.control import require
from refrt.nn.functional.activation import log_sigmoid, log_softmax, sigmoid, softmax
from refrt.nn.functional.common import one_hot
from refrt.nn.functional.reduction import reduced
from refrt.ops.indexing import TakeAlong
from refrt.tensor.arithmetic import exp, log, square, where
from refrt.tensor.sizes import (
    along,
    as_axis,
    as_index,
    is_known,
    never_negative,
    replaced,
    require_shape,
)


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
    return reduced(losses if has_axis or not is_known(smoothing, 0) else losses.squeeze(axis), reduction)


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
        return reduced(losses, reduction)
    weights = (label * along(weight, axis, label.ndim)).sum(axis, keepdim=True)
    return (
        _weighted_mean(losses * weights, weights)
        if reduction == "mean"
        else reduced(losses * weights, reduction)
    )


def softmax_with_cross_entropy(
    logits: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100,
    numeric_stable_mode: bool = True, return_softmax: bool = False, axis: int = -1,
) -> Any:  # fmt: skip
    """Paddle's older spelling. It is always stable."""
    label = label if label.ndim == logits.ndim else label.unsqueeze(axis)
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (losses, softmax(logits, axis)) if return_softmax else losses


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
    return reduced(square(input - label), reduction)


@composite
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    return reduced(abs(input - label), reduction)


@composite
def smooth_l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True
) -> Tensor:
    error = abs(input - label)
    if is_known(delta, 0) and not is_huber:
        return reduced(error, reduction)
    losses = where(error <= delta, error * error * 0.5, (error - delta * 0.5) * delta)
    return reduced(losses if is_huber else losses / delta, reduction)


def _floored_log(x: Tensor) -> Tensor:
    """At least -100, as in Paddle, so that a certain mistake has a finite loss."""
    is_zero = x == 0
    return where(is_zero, -100, log(where(is_zero, 1, x)).clip(min=-100))


@composite
def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    losses = (label - 1) * _floored_log(1 - input) - label * _floored_log(input)
    return reduced(losses if weight is None else losses * weight, reduction)


@composite
def binary_cross_entropy_with_logits(
    logit: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    scores = log_sigmoid(logit)
    losses = (1 - label) * logit - (scores if pos_weight is None else scores * (label * (pos_weight - 1) + 1))
    return reduced(losses if weight is None else losses * weight, reduction)


@composite
def sigmoid_focal_loss(
    logit: Tensor, label: Tensor, normalizer: Tensor | None = None, alpha: float = 0.25, gamma: float = 2.0,
    reduction: str = "sum",
) -> Tensor:  # fmt: skip
    p = sigmoid(logit)
    focus = (alpha * label + (1 - alpha) * (1 - label)) * (label * (1 - p) + (1 - label) * p) ** gamma
    losses = binary_cross_entropy_with_logits(logit, label, focus, "none")
    return reduced(losses if normalizer is None else losses / normalizer, reduction)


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
    return reduced(losses, reduction)


@composite
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-05) -> Tensor:
    wanted = one_hot(label.squeeze(-1), input.shape[-1]).astype(input.dtype).flatten(1)
    given = input.flatten(1)
    return (1 - 2 * (given * wanted).sum(1) / (given.sum(1) + wanted.sum(1) + epsilon)).mean()


@composite
def poisson_nll_loss(
    input: Tensor, label: Tensor, log_input: bool = True, full: bool = False, epsilon: float = 1e-08,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    losses = exp(input) - label * input if log_input else input - label * log(input + epsilon)
    if full:  # Stirling's approximation of log(label!).
        k = where(label > 1, label, 1)
        losses = losses + where(label > 1, k * log(k) - k + log(k * math.tau) / 2, 0)
    return reduced(losses, reduction)


@composite
def gaussian_nll_loss(
    input: Tensor, label: Tensor, variance: Tensor, full: bool = False, epsilon: float = 1e-06,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    require((variance >= 0).all(), ValueError("a variance cannot be negative"))
    variance = variance if variance.ndim == input.ndim else variance.unsqueeze(-1)
    variance = variance + (variance.clip(min=epsilon) - variance).detach()
    losses = (log(variance) + square(input - label) / variance) / 2
    return reduced(losses + math.log(math.tau) / 2 if full else losses, reduction)


@composite
def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    losses = binary_cross_entropy_with_logits(input, label.astype(input.dtype), weight, "none")
    return reduced(losses.mean(-1), reduction)
