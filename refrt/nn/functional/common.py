"""Linear maps, embeddings and distances."""

from __future__ import annotations

from refrt.core import Size, Tensor, apply, composite
from refrt.core.control import require
from refrt.core.grad_mode import GradMode
from refrt.ir import FLOAT32
from refrt.ops.indexing import Take
from refrt.tensor.arithmetic import sqrt, where
from refrt.tensor.products import einsum, matmul
from refrt.tensor.sizes import (
    as_count,
    existing_axis,
    is_known,
    never_negative,
    positions,
    require_rank,
)


@composite
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`weight` is [inputs, outputs]."""
    y = matmul(x, weight)
    return y if bias is None else y + bias


@composite
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = einsum("bi,oij,bj->bo", x1, weight, x2)
    return y if bias is None else y + bias


def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """Gradients are always dense, which changes no result, so `sparse` needs nothing."""
    require_rank(weight, 2, "an embedding table")
    if scale_grad_by_freq:
        raise NotImplementedError("embedding() does not support scale_grad_by_freq")
    if padding_idx is not None:
        rows = weight.shape[0]
        require(
            (-rows <= padding_idx) & (padding_idx < rows), ValueError(f"the table has no row {padding_idx}")
        )
        padding_idx = padding_idx + rows if padding_idx < 0 else padding_idx
    if max_norm:
        with GradMode(False):
            used = weight[x]
            lengths = used.norm(norm_type, -1, keepdim=True)
            weight[x] = where(lengths > max_norm, used * (max_norm / (lengths + 1e-7)), used)
    return _embedding(x, weight, padding_idx)


@composite
def _embedding(x: Tensor, weight: Tensor, padding_idx: int | None) -> Tensor:
    rows = apply(Take.of(0), weight, never_negative(x, weight.shape[0]))
    return rows if padding_idx is None else where((x == padding_idx).unsqueeze(-1), 0, rows)


def one_hot(x: Tensor, num_classes: Size = -1) -> Tensor:
    count = x.max().item() + 1 if is_known(num_classes, -1) else as_count(num_classes, "num_classes")
    return _one_hot(x, count)


@composite
def _one_hot(x: Tensor, num_classes: Size) -> Tensor:
    classes = positions(num_classes)
    checked = apply(Take.of(0), classes, never_negative(x, num_classes))
    return (checked.unsqueeze(-1) == classes).astype(FLOAT32)


def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1) -> Tensor:
    return label * (1 - epsilon) + epsilon * (
        1 / label.shape[existing_axis(-1, label)] if prior_dist is None else prior_dist
    )


@composite
def normalize(x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12) -> Tensor:
    return x / x.norm(p, axis, keepdim=True).clip(min=epsilon)


@composite
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-08) -> Tensor:
    x1, x2 = x1.broadcast_to(sizes := (x1 * x2).shape), x2.broadcast_to(sizes)
    return (x1 * x2).sum(axis) / sqrt(((x1 * x1).sum(axis) * (x2 * x2).sum(axis)).clip(min=eps * eps))


@composite
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-06, keepdim: bool = False
) -> Tensor:
    return (x - y + epsilon).norm(p, -1, keepdim)
