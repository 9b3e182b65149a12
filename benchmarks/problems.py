"""The benchmark problems as NumPy data: sizes, weights and inputs."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

RACE = {
    "call": {"n": 8},
    "mlp_train": {"b": 64, "i": 784, "h": 256, "c": 10},
    "gpt_train": {"b": 8, "t": 64, "d": 128, "heads": 4, "layers": 4, "v": 512},
    "lstm_loop": {"b": 16, "h": 128, "t": 100},
    "cg_solve": {"n": 256},
    "decode": {"h": 128, "v": 512, "t": 64},
    "pointwise": {"n": 1 << 22},
    "norm_softmax": {"r": 4096, "c": 1024},
}
MODELS = {
    "resnet@1": {"b": 1, "side": 224},
    "resnet@32": {"b": 32, "side": 224},
    "lcnet@1": {"b": 1, "height": 80, "width": 160},
    "lcnet@32": {"b": 32, "height": 80, "width": 160},
    "cnn_train": {"b": 64, "side": 28, "c": 10},
    "loop_train": {"b": 16, "h": 128, "t": 50},
    "matmul": {"n": 2048},
}
"""What follows an `@` only tells two sizes of one problem apart."""
ON_GPU = {"pointwise": {"n": 1 << 26}, "norm_softmax": {"r": 65536, "c": 1024}, "matmul": {"n": 4096}}

RESNET = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]
"""The channels and stride of each block of ResNet-18."""
LCNET = [(3, 8, 1), (3, 16, (2, 1)), (3, 16, 1), (3, 32, (2, 1)), (3, 32, 1), (3, 64, (2, 1)),
         *[(5, 64, 1)] * 5, (5, 128, (2, 1)), (5, 128, 1)]  # fmt: skip
"""The window, channels and stride of each block of PP-LCNet x0.25, as PaddleOCR uses it on lines of text."""
LCNET_GATED = 11
"""The blocks from this one on have a squeeze-and-excite gate."""

rng = np.random.default_rng(7)


def make(name, device, sizes_file=""):
    """Sizes, weights and inputs. A sizes file is JSON: {device: {problem: sizes}}."""
    sizes = RACE | MODELS | (ON_GPU if device == "gpu" else {})
    if sizes_file:
        sizes |= json.loads(Path(sizes_file).read_text())[device]
    return sizes[name], *globals()[name.partition("@")[0]](**sizes[name])


def normal(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def weight(rows, columns):
    return normal(rows, columns) / np.float32(rows**0.5)


def filters(count, depth, side):
    return normal(count, depth, side, side) / np.float32(side * depth**0.5)


def zeros(n):
    return np.zeros(n, np.float32)


def normalised(count, depth, side):
    """A convolution's filters, and the mean, variance, gain and bias of the batch norm after it."""
    return [
        filters(count, depth, side),
        normal(count) / 9,
        zeros(count) + 0.5,
        zeros(count) + 1,
        normal(count) / 9,
    ]


def call(n):
    return [], [normal(n), normal(n)]


pointwise = call


def norm_softmax(r, c):
    return [normal(c), normal(c)], [normal(r, c)]


def mlp_train(b, i, h, c):
    weights = [weight(i, h), zeros(h), weight(h, h), zeros(h), weight(h, c), zeros(c)]
    return weights, [normal(b, i), rng.integers(0, c, b)]


def gpt_train(b, t, d, heads, layers, v):
    weights = [normal(v, d), normal(t, d), weight(d, v)]
    for _ in range(layers):
        weights += [zeros(d) + 1, zeros(d), weight(d, 3 * d), weight(d, d)]
        weights += [zeros(d) + 1, zeros(d), weight(d, 4 * d), weight(4 * d, d)]
    mask = np.triu(np.full((t, t), -1e9, np.float32), 1)
    return weights, [rng.integers(0, v, (b, t)), rng.integers(0, v, b * t), mask]


def lstm_loop(b, h, t):
    return [weight(h, 4 * h), weight(h, 4 * h), zeros(4 * h)], [normal(t, b, h), np.asarray(t)]


loop_train = lstm_loop


def cg_solve(n):
    root = weight(n, n)
    return [], [root @ root.T + np.float32(0.05) * np.eye(n, dtype=np.float32), normal(n)]


def decode(h, v, t):
    return [normal(v, h), weight(h, h) / 2, weight(h, h) / 2, weight(h, v)], [np.asarray(3), np.asarray(t)]


def matmul(n):
    return [], [normal(n, n), weight(n, n)]


def resnet(b, side):
    weights, depth = normalised(64, 3, 7), 64
    for channels, stride in RESNET:
        weights += normalised(channels, depth, 3) + normalised(channels, channels, 3)
        weights += normalised(channels, depth, 1) if stride > 1 else []
        depth = channels
    return [*weights, weight(depth, 1000)], [normal(b, 3, side, side)]


def lcnet(b, height, width):
    weights, depth = normalised(8, 3, 3), 8
    for block, (window, channels, _) in enumerate(LCNET):
        weights += normalised(depth, 1, window)
        weights += (
            [filters(depth // 4, depth, 1), filters(depth, depth // 4, 1)] if block >= LCNET_GATED else []
        )
        weights += normalised(channels, depth, 1)
        depth = channels
    return [*weights, filters(1280, depth, 1), weight(1280, 2)], [normal(b, 3, height, width)]


def cnn_train(b, side, c):
    weights = [filters(32, 1, 3), zeros(32), filters(64, 32, 3), zeros(64), weight(64 * (side // 4) ** 2, c)]
    return weights, [normal(b, 1, side, side), rng.integers(0, c, b)]
