"""Functions that drop values at random while they train: dropout, and attention."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor, assign, composite
from refrt.core.control import require
from refrt.ir import FLOAT32
from refrt.nn.functional.activation import softmax
from refrt.nn.functional.layouts import channel_axis
from refrt.tensor import random
from refrt.tensor.arithmetic import masked_fill, where
from refrt.tensor.products import matmul
from refrt.tensor.sizes import (
    Axes,
    as_axes,
    as_number,
    is_known,
    one_of,
    positions,
    require_rank,
    shown,
)

_SELU_FLOOR = -1.7580993408473766


def _probability(p: Any) -> Any:
    p = as_number(p)
    if (is_valid := (p >= 0) & (p <= 1)) is not True:
        require(is_valid, ValueError("a dropout probability must be from 0 to 1" + shown(", got {}", p)))
    return p


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Axes = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Tensor:
    """With `axis`, the mask varies only along those axes."""
    p, upscale = _probability(p), one_of(mode, ("upscale_in_train", "downscale_in_infer"), "mode")[0] == "u"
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


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    require_rank(input, (2, 3), "the input of dropout1d")
    return dropout(input, p, list(range(input.ndim - 1)), training, inplace)


def dropout2d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW") -> Tensor:
    require_rank(x, 4, "the input of dropout2d")
    return dropout(x, p, [0, channel_axis(x, data_format)], training)


def dropout3d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW") -> Tensor:
    require_rank(x, 5, "the input of dropout3d")
    return dropout(x, p, [0, channel_axis(x, data_format)], training)


def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """For SELU: dropped values go to its floor, and the mean and variance stay 0 and 1."""
    p = _probability(p)
    if not training:
        return x
    kept = where(random.rand(x.shape, FLOAT32) >= p, x, _SELU_FLOOR)
    return (kept - _SELU_FLOOR * p) * ((1 - p) * (1 + p * _SELU_FLOOR**2) + (p == 1)) ** -0.5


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
        y = scaled_dot_product_attention(*batched, attn_mask, dropout_p, is_causal, training, scale=scale)
        return y[0]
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
