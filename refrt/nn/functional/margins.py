"""Losses that ask for a margin between the right answer and the wrong ones."""

from __future__ import annotations

import functools
from typing import Any

from refrt.core import Tensor, composite
from refrt.nn.functional.activation import log_sigmoid, relu
from refrt.nn.functional.common import one_hot, pairwise_distance
from refrt.nn.functional.reduction import reduced
from refrt.tensor.arithmetic import sqrt, square, where
from refrt.tensor.sizes import (
    require_rank,
)


@composite
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    return reduced(relu((other - input) * label + margin), reduction)


@composite
def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    return reduced(where(label == 1, input, where(label == -1, relu(margin - input), 0)), reduction)


@composite
def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    return reduced(-log_sigmoid(input * label.astype(input.dtype)), reduction)


@composite
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean"
) -> Tensor:
    cosine = (input1 * input2).sum(-1) / sqrt(
        (square(input1).sum(-1) + 1e-11) * (square(input2).sum(-1) + 1e-11)
    )
    return reduced(where(label == 1, 1 - cosine, where(label == -1, relu(cosine - margin), 0)), reduction)


@composite
def triplet_margin_loss(
    input: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2,
    epsilon: float = 1e-06, swap: bool = False, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    distance = functools.partial(pairwise_distance, p=p, epsilon=epsilon)
    return triplet_margin_with_distance_loss(input, positive, negative, distance, margin, swap, reduction)


def triplet_margin_with_distance_loss(
    input: Tensor, positive: Tensor, negative: Tensor, distance_function: Any = None, margin: float = 1.0,
    swap: bool = False, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(input, positive), distance(input, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduced(relu(near - far + margin), reduction)


@composite
def multi_margin_loss(
    input: Tensor, label: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    require_rank(input, 2, "the input of multi_margin_loss")
    is_right = one_hot(label.flatten(), input.shape[1]) == 1
    right = where(is_right, input, 0).sum(1, keepdim=True)
    losses = where(is_right, 0, relu(margin - right + input) ** p).mean(1)
    return reduced(losses if weight is None else losses * weight[label.flatten()], reduction)
