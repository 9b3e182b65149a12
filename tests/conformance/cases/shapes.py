"""Sizes that vary between calls (dynamic when saved) or that depend on the data."""

import numpy as np

import refrt as paddle
import refrt.nn.functional as F
from casekit import case, f32, i64, ids
from refrt import nn


def vec(*values):
    return np.array(values, dtype=np.float32)


def unpack_shape_and_split_heads(x):
    batch, length, width = x.shape
    heads = x.reshape([batch, length, 2, width // 2]).transpose([0, 2, 1, 3])
    return heads.reshape([batch * 2, length, -1]) / (batch * length)


case(unpack_shape_and_split_heads, (f32(2, 3, 4),), (f32(1, 2, 4, seed=1),), (f32(3, 1, 4, seed=2),))


def reshape_with_zero_and_minus_one(x):
    return x.reshape([0, -1]), x.reshape([-1, 2]), x.reshape([0, 0, 2, 1]), x.flatten(0, 1)


case(reshape_with_zero_and_minus_one, (f32(2, 3, 2),), (f32(1, 2, 2, seed=1),))


def shape_as_a_tensor(x):
    shape = paddle.shape(x)
    filler = paddle.full([shape[1], shape[0]], 2.0)
    return x.T * filler + paddle.ones(shape).sum(), shape, x.numel()


case(shape_as_a_tensor, (f32(2, 3),), (f32(4, 1, seed=1),))


def branch_on_dynamic_dimension(x):
    if x.shape[0] > 3:
        x = x[-3:]
    elif x.shape[0] == 1:
        x = paddle.tile(x, [3, 1])
    return x * x.shape[0]


case(branch_on_dynamic_dimension, (f32(5, 2),), (f32(1, 2),), (f32(2, 2),))


def pad_to_multiple(x):
    extra = -x.shape[0] % 4
    padded = paddle.concat([x, paddle.zeros([extra], x.dtype)])
    return padded.reshape([-1, 4]).sum(1), x[: x.shape[0] // 2]


case(pad_to_multiple, (f32(5),), (f32(8),), (f32(1),))


def length_mask_from_arange(x, lengths):
    mask = paddle.arange(x.shape[1]).unsqueeze(0) < lengths.unsqueeze(1)
    total = (x * mask.astype(x.dtype)).sum(1)
    return total / paddle.clip(lengths, min=1).astype(x.dtype), mask


case(length_mask_from_arange, (f32(2, 4), i64([4, 1])), (f32(3, 2, seed=1), i64([0, 2, 1])))


def causal_mask_and_scale_from_sizes(x):
    length = x.shape[0]
    scores = x @ x.T * x.shape[-1] ** -0.5
    allowed = paddle.tril(paddle.ones([length, length])) > 0
    scores = paddle.where(allowed, scores, paddle.full_like(scores, -1e4))
    return F.softmax(scores) + paddle.eye(length)


case(causal_mask_and_scale_from_sizes, (f32(3, 2, seed=1),), (f32(1, 4),), (f32(2, 3, seed=3),))


def dynamic_dimension_broadcasts_when_one(a, b):
    return a * b + a


case(
    dynamic_dimension_broadcasts_when_one,
    (f32(3, 2), f32(3, 2, seed=1)),
    (f32(1, 2), f32(4, 2)),
    (f32(2, 2), f32(1, 2)),
)


def chunks_over_dynamic_length(x):
    peaks = paddle.zeros([])
    for start in range(0, x.shape[0], 2):
        peaks = peaks + x[start : start + 2].max()
    return peaks


case(chunks_over_dynamic_length, (f32(5),), (f32(2, seed=1),), (f32(0),))


def zero_dimensional_tensors(s, x):
    total = x.sum()
    return s * total, paddle.stack([s, total]), s.unsqueeze(0), x[0], s.reshape([1, 1]).squeeze(), s.sum()


case(zero_dimensional_tensors, (f32(), f32(3)), (f32(seed=2), f32(1)))


def zero_size_batch(x, w):
    y = paddle.tanh(x @ w)
    return y, y.sum(0), paddle.concat([y, w])


case(zero_size_batch, (f32(2, 3), f32(3, 2, seed=1)), (f32(0, 3), f32(3, 2, seed=1)))


def boolean_mask_then_branch_on_count(x):
    chosen = x[x > 0]
    if chosen.shape[0] == 0:
        return chosen, x.sum()
    return chosen * 2, chosen.mean()


case(boolean_mask_then_branch_on_count, (vec(1, -2, 3, 4),), (vec(-1, -2, -3, -4),), (vec(-1, 2, -3, -4),))


def nonzero_selects_rows(x):
    rows = paddle.nonzero(x[:, 0] > 0).flatten()
    return paddle.index_select(x, rows) * 2, rows, paddle.masked_select(x, x < -1)


case(nonzero_selects_rows, (f32(4, 2, seed=1),), (f32(3, 2, seed=2) + vec(2, 0),))


def sizes_from_tensor_values(x, k):
    values, _ = paddle.topk(x, k)
    return values, x[:k], paddle.arange(k), paddle.zeros([k, 2]) + x[0]


case(sizes_from_tensor_values, (f32(5), i64(3)), (f32(5), i64(1)), (f32(5, seed=1), i64(5)))


def length_differs_between_branches(x):
    if x.sum() > 0:
        y = paddle.concat([x, x * 2])
    else:
        y = x[:2]
    return y / y.shape[0]


case(length_differs_between_branches, (f32(3),), (f32(3, mean=-3),))


class PositionsForAnyLength(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(6, 3)
        self.positions = self.create_parameter([6, 3])
        self.start = self.create_parameter([1, 1, 3])

    def forward(self, tokens):
        x = self.words(tokens)
        x = paddle.concat([self.start.expand([tokens.shape[0], -1, -1]), x], axis=1)
        return x + self.positions[: x.shape[1]]


case(
    PositionsForAnyLength,
    (ids(2, 3, high=6),),
    (ids(1, 5, high=6, seed=1),),
    (ids(3, 1, high=6, seed=2),),
    train=True,
)
