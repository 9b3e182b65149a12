"""Time single operations, converted by refrt, beside PyTorch's hand-written kernels.

The race has a few whole programs. This has many small ones, on odd shapes, to show where a kernel
falls far behind. A name that ends in ' times the gradients too.
"""

from __future__ import annotations

import argparse
import statistics
import time

import numpy as np
import torch

import refrt

IMAGES = (16, 24, 45, 45)


def conv(channels, outputs, window, side, stride=1, groups=1):
    shapes = (16, channels, side, side), (outputs, channels // groups, window, window)
    return lambda T, F, x, w: F.conv2d(x, w, None, stride, window // 2, 1, groups), *shapes


def matmul(m, k, n, flip_a=False, flip_b=False):
    shapes = (k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n)
    return lambda T, F, a, b: (a.T if flip_a else a) @ (b.T if flip_b else b), *shapes


def attention(T, F, q, k, v):
    return F.softmax(q @ T.moveaxis(k, 2, 3) * 0.125, -1) @ v


def dense(x):
    """A transpose or a slice is only a view in PyTorch, until this."""
    return x.contiguous()


# An operand is the shape of random floats, or (bound, shape) for random integers.
CASES = {
    "add": (lambda T, F, x, y: x + y, (300, 1001), (300, 1001)),
    "add, short rows": (lambda T, F, x, y: x + y, (100_000, 3), (3,)),
    "add, a column": (lambda T, F, x, y: x + y, (30_000, 10), (30_000, 1)),
    "add, transposed": (lambda T, F, x, y: x + y.T, (700, 900), (900, 700)),
    "add, one image": (lambda T, F, x, y: x * y, (2, 3, 500, 500), (3, 1, 1)),
    "gelu'": (lambda T, F, x: F.gelu(x), (300, 1001)),
    "softplus": (lambda T, F, x: F.softplus(x), (300, 1001)),
    "elu": (lambda T, F, x: F.elu(x), (300, 1001)),
    "sin and cos": (lambda T, F, x: T.sin(x) + T.cos(x), (300, 1001)),
    "power": (lambda T, F, x: x.abs() ** 1.7, (300, 1001)),
    "where": (lambda T, F, x, y: T.where(x > y, x, y * 2), (300, 1001), (300, 1001)),
    "transpose": (lambda T, F, x: dense(x.T), (1000, 1024)),
    "channels last": (lambda T, F, x: dense(T.moveaxis(x, 1, 3)), IMAGES),
    "every other": (lambda T, F, x: dense(x[:, ::2]), (1000, 1000)),
    "concat": (lambda T, F, x, y: T.concat([x, y], 1), (5000, 70), (5000, 30)),
    "stack": (lambda T, F, x, y: T.stack([x, y], -1), (500, 700), (500, 700)),
    "pad": (lambda T, F, x: F.pad(x, [1, 2, 2, 1]), IMAGES),
    "upsample'": (lambda T, F, x: F.interpolate(x, scale_factor=2, mode="nearest"), IMAGES),
    "bilinear": (lambda T, F, x: F.interpolate(x, scale_factor=2, mode="bilinear"), IMAGES),
    "sum": (lambda T, F, x: x.sum(), (1000, 1001)),
    "sum, rows": (lambda T, F, x: x.sum(1), (1000, 1001)),
    "sum, short rows": (lambda T, F, x: x.sum(1), (50_000, 20)),
    "sum, columns": (lambda T, F, x: x.sum(0), (1000, 1001)),
    "sum, few columns": (lambda T, F, x: x.sum(0), (200_000, 5)),
    "max": (lambda T, F, x: T.amax(x, 1), (1000, 1001)),
    "argmax": (lambda T, F, x: T.argmax(x, 1), (1000, 1001)),
    "cumsum": (lambda T, F, x: T.cumsum(x, 1), (1000, 1001)),
    "argsort": (lambda T, F, x: x.argsort(stable=True), (100, 1001)),
    "topk": (lambda T, F, x: T.topk(x, 5)[0], (16, 30_000)),
    "softmax'": (lambda T, F, x: F.softmax(x, -1), (3000, 77)),
    "softmax, short rows": (lambda T, F, x: F.softmax(x, -1), (20_000, 10)),
    "softmax, channels": (lambda T, F, x: F.softmax(x, 1), IMAGES),
    "cross entropy'": (lambda T, F, x, y: F.cross_entropy(x, y), (200, 5003), (5003, (200,))),
    "layer norm'": (lambda T, F, x, g, b: F.layer_norm(x, [200], g, b), (30, 50, 200), (200,), (200,)),
    "batch norm'": (lambda T, F, x: F.batch_norm(x, T.zeros([24]), T.ones([24]), training=True), IMAGES),
    "embedding'": (lambda T, F, w, i: w[i], (5000, 100), (5000, (40, 50))),
    "pick columns": (lambda T, F, x, i: x[:, i], (1000, 1000), (1000, (300,))),
    "mask": (lambda T, F, x: x[x > 0], (300, 1001)),
    "max pool'": (lambda T, F, x: F.max_pool2d(x, 3, 2, 1), IMAGES),
    "mean pool'": (lambda T, F, x: F.avg_pool2d(x, 2), IMAGES),
    "matmul": matmul(333, 777, 555),
    "matmul, a transposed": matmul(1024, 2048, 512, flip_a=True),
    "matmul, b transposed": matmul(512, 2048, 1024, flip_b=True),
    "matmul, few rows": matmul(3, 1000, 2000),
    "matmul, few rows, b transposed": matmul(3, 1000, 2000, flip_b=True),
    "matmul, few columns": matmul(2000, 1000, 3),
    "matmul, deep": matmul(20, 50_000, 20),
    "vector times matrix": matmul(1, 1500, 1500),
    "matrix times vector": matmul(1500, 1500, 1),
    "small matrices": (lambda T, F, a, b: a @ b, (20_000, 4, 4), (20_000, 4, 4)),
    "attention'": (attention, *[(4, 6, 197, 64)] * 3),
    "conv, first'": conv(3, 20, 5, 64),
    "conv 3x3'": conv(48, 80, 3, 27),
    "conv 1x1'": conv(96, 40, 1, 27),
    "conv, strided'": conv(48, 80, 3, 27, stride=2),
    "conv, grouped'": conv(64, 64, 3, 27, groups=8),
    "conv, depthwise'": conv(72, 72, 3, 27, groups=72),
    "conv, one output'": conv(32, 1, 3, 64),
    "conv, transposed": (lambda T, F, x, w: conv_transpose(F)(x, w, None, 2, 1), IMAGES, (24, 16, 4, 4)),
    "solve": (lambda T, F, a, b: T.linalg.solve(a + 30 * T.eye(200), b), (200, 200), (200, 20)),
}


def conv_transpose(F):
    return getattr(F, "conv2d_transpose", None) or F.conv_transpose2d


def operand(rng, spec):
    is_integer = isinstance(spec[-1], tuple)
    return rng.integers(0, *spec) if is_integer else rng.standard_normal(spec, np.float32)


def runner(T, function, arrays, has_gradients):
    tensors = [refrt.to_tensor(x) if T is refrt else torch.tensor(x) for x in arrays]
    leaves = [x for x, array in zip(tensors, arrays) if has_gradients and array.dtype.kind == "f"]
    for leaf in leaves:
        setattr(leaf, *(("stop_gradient", False) if T is refrt else ("requires_grad", True)))

    def step(*operands):
        y = function(T, T.nn.functional, *operands)
        return T.autograd.grad([y], operands[: len(leaves)], [y.detach().abs()]) if leaves else [y]

    step = refrt.jit.to_static(step) if T is refrt else step
    return lambda: step(*tensors)


def seconds(run):
    time.sleep(0.02)  # The other library's spinning threads go to sleep.
    times, end = [], time.perf_counter() + 0.1
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only the cases whose names have one of these")
    words, rng, ratios = parser.parse_args().words, np.random.default_rng(0), []
    print(f"{'microseconds':32}{'PyTorch':>9}{'refrt':>9}{'ratio':>7}")
    for name, (function, *specs) in CASES.items():
        if any(word in name for word in words):
            arrays = [operand(rng, spec) for spec in specs]
            runs = [runner(T, function, arrays, name.endswith("'")) for T in (torch, refrt)]
            for theirs, ours in zip(*(run() for run in runs), strict=True):
                expected = theirs.detach().numpy()
                np.testing.assert_allclose(
                    ours.numpy(), expected, atol=1e-3 * abs(expected).max(), err_msg=name
                )
            theirs, ours = map(seconds, runs)
            ratios.append(theirs / ours)
            print(f"{name:32}{theirs * 1e6:9.0f}{ours * 1e6:9.0f}{ratios[-1]:7.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
