"""One family of operators per case, forward and gradient."""

import refrt as paddle
import refrt.nn.functional as F
from casekit import case, f32, i64, ids
from refrt import nn

A, B = f32(2, 3, seed=11), f32(2, 3, seed=12)
C, D = f32(3, 3, seed=13), f32(3, 3, seed=14)


def unary_math(x):
    p = x.abs() + 0.5
    return (
        paddle.exp(x) + paddle.expm1(x) + paddle.erf(x),
        paddle.log(p) + paddle.log1p(p) + paddle.log2(p),
        paddle.sqrt(p) + paddle.rsqrt(p) + paddle.reciprocal(p) + paddle.square(x),
        paddle.sin(x) * paddle.cos(x) + paddle.atan(x),
    )


case(unary_math, (A,), (C,))


def rounding_and_clipping(x):
    y = x * 3
    return paddle.floor(y), paddle.ceil(y), paddle.round(y), paddle.sign(y), y.clip(-1, 2), y.astype("int32")


case(rounding_and_clipping, (A,), (C,))


def binary_math(a, b):
    p = a.abs() + 0.5
    return a / (b * b + 1), p**b, 2**a, 1 / p, paddle.maximum(a, b), paddle.minimum(a, b), paddle.atan2(a, b)


case(binary_math, (A, B), (C, D))


def broadcasting(a, b, c):
    return a * b + c, (a - c) / (b.abs() + 1), paddle.broadcast_to(b, [2, 3, 2]), c.expand_as(a)


case(
    broadcasting,
    (f32(2, 1, 2), f32(3, 1, seed=1), f32(2, seed=2)),
    (f32(1, 1, 2), f32(3, 1, seed=3), f32(2, seed=4)),
)


def comparisons_and_logic(a, b):
    less, big = a < b, a.abs() >= 0.5
    return (
        less & big,
        less | ~big,
        paddle.logical_xor(less, big),
        less != big,
        less.any(axis=1),
        big.all(),
        less.sum(),
        paddle.allclose(a, b),
    )


case(comparisons_and_logic, (A, B), (C, D))


def promotion_with_python_scalars(x, n):
    small = n.astype("int32")
    return n * 2, n * 0.5, n / 2, small + 1, 1.5 - small, n**2, x * 2, x + True, n > 1.5


case(promotion_with_python_scalars, (A, i64([1, -3, 4])), (C, i64([7, 0])))


def promotion_between_tensors(x, wide, n):
    return (
        x + wide,
        x * wide.sum(),
        x * n.sum(),
        n / (n * n + 1),
        x.astype("float64").mean(),
        n.astype("int32").sum(),
    )


case(promotion_between_tensors, (A, B.astype("float64"), i64([1, 2])), (C, D.astype("float64"), i64([-5, 3])))


def floor_division_and_modulo(a, b, x):
    return a // b, a % b, a // -2, a % 3, -7 // b, x % 0.75


case(
    floor_division_and_modulo,
    (i64([7, -7, 7, -7, 6]), i64([2, 2, -2, -2, -3]), A),
    (i64([0, -1, 1]), i64([5, 5, -5]), C),
)


def reductions(x):
    return x.sum([0, 2]), x.mean(-1, keepdim=True), x.max(1), x.min(), x.prod(2), paddle.amax(x, axis=[1, 2])


case(reductions, (f32(2, 3, 2, seed=5),), (f32(1, 2, 2, seed=6),))


def statistics_and_norms(x):
    return (
        x.var(1),
        x.std(0, unbiased=False),
        paddle.logsumexp(x, axis=1),
        paddle.linalg.norm(x),
        paddle.linalg.norm(x, p=1, axis=1),
        F.normalize(x, axis=1),
    )


case(statistics_and_norms, (A,), (C,))


def cumulative(x, n):
    return paddle.cumsum(x, axis=1), paddle.cumsum(x), paddle.cumprod(x, dim=0), paddle.diff(x), n.cumsum(0)


case(cumulative, (A, i64([1, 2, 3])), (C, i64([-4, 9])))


def sorting(x):
    top, where = paddle.topk(x, 2)
    low, _ = paddle.topk(x, 1, axis=0, largest=False)
    return (
        paddle.sort(x, descending=True),
        paddle.argsort(x, axis=0),
        top,
        where,
        low,
        x.argmax(),
        x.argmin(1),
    )


case(sorting, (A,), (C,))


def counting_and_searching(n, x):
    values, counts = paddle.unique(n, return_counts=True)
    edges = paddle.linspace(-1, 1, 4)
    return values, counts, paddle.bincount(n, minlength=5), F.one_hot(n, 5), paddle.searchsorted(edges, x)


case(counting_and_searching, (i64([3, 1, 3, 0]), f32(4)), (i64([2, 2]), f32(3, seed=1)))


def matmul_variants(a, m, v):
    batch = paddle.stack([a, a * 2])
    return (
        a @ m,
        a @ v,
        v @ m,
        paddle.dot(v, v),
        paddle.matmul(a, a, transpose_x=True),
        paddle.matmul(batch, m, transpose_y=True),
        paddle.bmm(batch, batch.transpose([0, 2, 1])),
        paddle.outer(v, a[0]),
    )


case(matmul_variants, (A, C, f32(3)), (f32(1, 3), D, f32(3, seed=1)))


def einsum_patterns(a, b):
    return (
        paddle.einsum("bij,bjk->bik", a, b),
        paddle.einsum("bij,bji->b", a, b),
        paddle.einsum("...j->...", a),
        paddle.einsum("bij->jb", a),
    )


case(einsum_patterns, (f32(2, 2, 3), f32(2, 3, 2, seed=1)), (f32(1, 2, 3, seed=2), f32(1, 3, 2, seed=3)))


def linear_algebra(m, b):
    spd = m @ m.T + 3 * paddle.eye(3)
    return (
        paddle.linalg.solve(spd, b),
        paddle.linalg.inv(spd),
        paddle.linalg.det(spd),
        paddle.linalg.cholesky(spd),
    )


case(linear_algebra, (C, f32(3, 1)), (D, f32(3, 2)))


def triangles_and_diagonals(m):
    return paddle.triu(m, 1), paddle.tril(m), paddle.trace(m), paddle.diagonal(m, offset=1), paddle.diag(m[0])


case(triangles_and_diagonals, (C,), (f32(2, 3),))


def basic_indexing(x):
    return x[-1], x[:, ::2], x[..., None, 1], x[:, ::-1, 0], x[1:100, -2:], x[0, 1, 1]


case(basic_indexing, (f32(2, 3, 2),), (f32(3, 3, 2, seed=1),))


def advanced_indexing(x, rows, columns):
    return x[rows], x[:, columns], x[rows, columns], x[rows.unsqueeze(1), columns], x[[0, 0, 2], 1:]


case(advanced_indexing, (C, i64([2, 0, 2]), i64([1, 1, 0])), (D, i64([1]), i64([-1])))


def gather_family(x, index):
    pairs = paddle.stack([index, index.flip([0])], axis=1)
    return (
        paddle.gather(x, index, axis=1),
        paddle.gather_nd(x, pairs),
        paddle.take_along_axis(x, index.unsqueeze(1), axis=1),
        paddle.index_select(x, index),
    )


case(gather_family, (C, i64([2, 0, 2])), (D, i64([1, 1, 0])))


def scatter_family(x, index, updates):
    return (
        paddle.scatter(x, index, updates),
        paddle.scatter_nd_add(x, (index * 0).unsqueeze(1), updates),
        paddle.index_add(x, index, 0, updates),
        paddle.put_along_axis(x, index.unsqueeze(0).tile([3, 1]), updates.T, axis=1, broadcast=False),
    )


case(scatter_family, (C, i64([2, 0]), A), (D, i64([0, 1]), B))


def where_and_masked_fill(a, b):
    return paddle.where(a > b, a, b * 2), paddle.where(a > 0, a, 0.0), a.masked_fill(b[:1] > 0, -5.0)


case(where_and_masked_fill, (A, B), (C, D))


def joining_and_splitting(x):
    left, middle, right = paddle.split(x, [1, -1, 2], axis=1)
    first, second = paddle.chunk(x, 2, axis=1)
    columns = paddle.unbind(middle, axis=1)
    return paddle.concat([right, left], axis=-1), first * second, paddle.stack(columns[::-1])


case(joining_and_splitting, (f32(2, 6),), (f32(1, 6, seed=1),))


def repeating_and_moving(x):
    return (
        paddle.tile(x, [2, 1]),
        paddle.repeat_interleave(x, 2, axis=1),
        paddle.roll(x, 1, axis=1),
        paddle.flip(x, [0, 1]),
        x.unsqueeze([0, -1]).squeeze(0),
    )


case(repeating_and_moving, (A,), (C,))


def padding_modes(x):
    return (
        F.pad(x, [1, 0, 0, 2], value=0.5),
        F.pad(x, [1, 1, 1, 0], mode="reflect"),
        F.pad(x, [0, 2, 0, 0], mode="replicate"),
        F.pad(x[0, 0], [1, 0, 0, 2]),  # a full-length list starts at the first axis
    )


case(padding_modes, (f32(1, 1, 2, 3),), (f32(1, 1, 3, 3, seed=1),))


def convolution_2d(x, w, b):
    return (
        F.conv2d(x, w, b, stride=2, padding=1),
        F.conv2d(x, w, dilation=2),
        F.conv2d(x, w[:, :1], groups=2, padding="SAME"),
    )


case(
    convolution_2d,
    (f32(1, 2, 4, 4), f32(2, 2, 2, 2, seed=1), f32(2, seed=2)),
    (f32(1, 2, 3, 5, seed=3), f32(2, 2, 2, 2, seed=4), f32(2, seed=5)),
)


class OtherConvolutions(nn.Layer):
    def __init__(self):
        super().__init__()
        self.line = nn.Conv1D(2, 2, 3, padding=1)
        self.up = nn.Conv2DTranspose(2, 1, 3, stride=2, padding=1, output_padding=1)

    def forward(self, x):
        return self.line(x.flatten(2)), self.up(x)


case(OtherConvolutions, (f32(1, 2, 2, 2),), (f32(2, 2, 1, 3, seed=1),), train=True)


def pooling(x):
    return (
        F.max_pool2d(x, 2),
        F.max_pool2d(x, 2, ceil_mode=True),
        F.avg_pool2d(x, 3, stride=2, padding=1),  # padding is left out of the count
        F.adaptive_avg_pool2d(x, [2, 3]),
    )


case(pooling, (f32(1, 1, 5, 5),), (f32(1, 1, 4, 6, seed=1),))


def interpolation(x):
    return (
        F.interpolate(x, scale_factor=2, mode="nearest"),
        F.interpolate(x, size=[3, 5], mode="bilinear"),
        F.interpolate(x, size=[4, 2], mode="bilinear", align_corners=True),
    )


case(interpolation, (f32(1, 1, 2, 3),), (f32(1, 1, 3, 2, seed=1),))


class Normalisations(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layer = nn.LayerNorm([2, 2])
        self.group = nn.GroupNorm(2, 4)
        self.instance = nn.InstanceNorm2D(4)
        self.register_buffer("mean", paddle.to_tensor([0.1, -0.2, 0.3, 0.0]))
        self.register_buffer("variance", paddle.to_tensor([0.5, 1.5, 2.0, 1.0]))

    def forward(self, x):
        frozen = F.batch_norm(x, self.mean, self.variance, self.group.weight, self.group.bias, training=False)
        return self.layer(x), self.group(x), self.instance(x), frozen


case(Normalisations, (f32(1, 4, 2, 2, seed=8),), (f32(2, 4, 2, 2, seed=9),), train=True)


def activations(x):
    x = x * 3
    return (
        F.relu(x) + F.relu6(x * 2) + F.leaky_relu(x),
        F.gelu(x),
        F.gelu(x, approximate=True),
        F.silu(x) + F.elu(x) + F.mish(x),
        F.softplus(x) + F.log_sigmoid(x) + F.sigmoid(x),
        F.hardswish(x) + F.hardsigmoid(x),
        F.dropout(x, 0.5, training=False),
    )


case(activations, (A,), (C,))


def softmax_with_large_logits(x):
    masked = x + paddle.to_tensor([0.0, 0.0, -1e4])
    large = paddle.round(x * 4) / 4 + 200  # exp overflows unless the maximum is subtracted
    return F.softmax(x, axis=0), F.softmax(masked), F.softmax(large), F.log_softmax(x * 5)


case(softmax_with_large_logits, (A,), (C,))


def cross_entropy_variants(logits, labels):
    weight = paddle.to_tensor([0.5, 2.0, 1.0])
    clean = labels.clip(0, 2)
    return (
        F.cross_entropy(logits, clean, ignore_index=2),
        F.cross_entropy(logits, labels, reduction="none"),
        F.cross_entropy(logits, clean, weight=weight),
        F.cross_entropy(logits, clean, label_smoothing=0.1),
        F.nll_loss(F.log_softmax(logits), labels, reduction="sum"),
    )


case(cross_entropy_variants, (C, i64([2, -100, 0])), (A, i64([1, 1])))


def regression_and_binary_losses(a, b):
    target = (b > 0).astype("float32")
    return (
        F.mse_loss(a, b),
        F.l1_loss(a, b, reduction="sum"),
        F.smooth_l1_loss(a, b),
        F.binary_cross_entropy_with_logits(a, target),
        F.binary_cross_entropy(F.sigmoid(a), target, reduction="none"),
        F.kl_div(F.log_softmax(a), F.softmax(b).detach(), reduction="batchmean"),
        F.cosine_similarity(a, b),
    )


case(regression_and_binary_losses, (A, B), (C, D))


class EmbeddingWithPadding(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 2, padding_idx=0)

    def forward(self, tokens):
        # The padding row reads as zeros whatever the weight holds, and gets no gradient.
        return self.table(tokens), F.embedding(tokens, self.table.weight).sum(1)


case(EmbeddingWithPadding, (i64([[1, 0, 1], [4, 2, 0]]),), (ids(1, 4, high=5, seed=1),), train=True)


def fused_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v), F.scaled_dot_product_attention(q, k, v, is_causal=True)


case(
    fused_attention,
    (f32(1, 3, 2, 2, seed=1), f32(1, 3, 2, 2, seed=2), f32(1, 3, 2, 2, seed=3)),
    (f32(2, 2, 2, 2, seed=4), f32(2, 2, 2, 2, seed=5), f32(2, 2, 2, 2, seed=6)),
)
