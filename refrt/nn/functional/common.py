"""Linear maps, embeddings, dropout, attention and distances."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Size, Tensor, apply, assign, composite
from refrt.core.control import require
from refrt.core.dtypes import as_dtype
from refrt.core.grad_mode import GradMode
from refrt.ir import FLOAT32
from refrt.nn.functional.activation import softmax
from refrt.nn.functional.layouts import channel_axis
from refrt.ops.indexing import Take
from refrt.tensor import random
from refrt.tensor.arithmetic import masked_fill, sqrt, where
from refrt.tensor.products import einsum, matmul
from refrt.tensor.sizes import (
    Axes,
    as_axes,
    as_count,
    as_number,
    is_known,
    never_negative,
    one_of,
    positions,
    require_rank,
    shown,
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
    return label * (1 - epsilon) + epsilon * (1 / label.shape[-1] if prior_dist is None else prior_dist)


def sequence_mask(x: Tensor, maxlen: Size | None = None, dtype: Any = "int64") -> Tensor:
    length = as_count(x.max() if maxlen is None else maxlen, "maxlen")
    return (positions(length) < x.unsqueeze(-1)).astype(as_dtype(dtype))


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Axes = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Tensor:
    """With `axis`, the mask varies only along those axes."""
    p, upscale = as_number(p), one_of(mode, ("upscale_in_train", "downscale_in_infer"), "mode")[0] == "u"
    if (is_probability := (p >= 0) & (p <= 1)) is not True:
        require(
            is_probability, ValueError("a dropout probability must be from 0 to 1" + shown(", got {}", p))
        )
    if is_known(p, 0):
        return x
    if training:
        sizes = x.shape
        if axis is not None:
            sizes = [size if each in as_axes(axis, x.ndim) else 1 for each, size in enumerate(sizes)]
        y = _dropout(x, random.rand(sizes, FLOAT32), p, upscale)
    else:
        y = x.clone() if upscale else x * (1 - p)
    return assign(x, y) if inplace else y


@composite
def _dropout(x: Tensor, noise: Tensor, p: float, upscale: bool) -> Tensor:
    return where(noise >= p, x * (1 / (1 - p + (p == 1))) if upscale else x, 0)


def dropout2d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW") -> Tensor:
    require_rank(x, 4, "the input of dropout2d")
    return dropout(x, p, [0, channel_axis(x, data_format)], training)


def dropout3d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW") -> Tensor:
    require_rank(x, 5, "the input of dropout3d")
    return dropout(x, p, [0, channel_axis(x, data_format)], training)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    *,
    scale: float | None = None,
) -> Tensor:
    """Operands are [batch, length, heads, width]. Groups of heads may share keys and values."""
    for operand in (query, key, value):
        require_rank(operand, (3, 4), "each operand of attention")
    if query.ndim == 3:
        batched = query[None], key[None], value[None]
        return scaled_dot_product_attention(*batched, attn_mask, dropout_p, is_causal, training, scale=scale)[
            0
        ]
    noise = None
    if training and not is_known(dropout_p, 0):
        batch, length, heads, _ = query.shape
        noise = random.rand([batch, heads, length, key.shape[1]], FLOAT32)
    return _scaled_dot_product_attention(query, key, value, attn_mask, noise, dropout_p, is_causal, scale)


@composite
def _scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    noise: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    heads, shared = query.type.shape[2], key.type.shape[2]
    if heads and shared and heads != shared != 1:
        key, value = (x.repeat_interleave(heads // shared, 2) for x in (key, value))
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    scores = matmul(q, k, transpose_y=True) * (q.shape[3] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = masked_fill(scores, positions(q.shape[2], 0, 2) < positions(k.shape[2]), -math.inf)
    if attn_mask is not None:
        scores = where(attn_mask, scores, -math.inf) if attn_mask.dtype.kind == "b" else scores + attn_mask
    weights = softmax(scores)
    if noise is not None:
        weights = _dropout(weights, noise, dropout_p, True)
    return matmul(weights, v).transpose([0, 2, 1, 3])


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
