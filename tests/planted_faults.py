"""Backends with one fault each, and programs in which those faults have somewhere to hide."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import refrt as paddle
import refrt.nn.functional as F
from refrt import oracle
from refrt.ops import PRIMITIVES


def transformer(tokens, table, wq, wk, w1, w2, gain):
    x = F.embedding(tokens, table)
    h = F.layer_norm(x, [16], gain)
    scores = paddle.matmul(h @ wq, h @ wk, transpose_y=True) / 4
    mixed = F.softmax(scores) @ h
    hidden = F.gelu((x + mixed) @ w1)
    x = x + hidden @ w2
    return F.log_softmax(x @ table.T).mean(0)


def convnet(image, first, second, head):
    h = F.relu(F.conv2d(image, first, padding=1))
    h = F.max_pool2d(h, 2)
    h = F.hardswish(F.conv2d(h, second, padding=1, groups=2))
    features = h.transpose([0, 1, 3, 2]).reshape([2, -1])
    scores = F.leaky_relu(features @ head)
    return scores, scores.argmax(1)


def statistics(x, y, counts):
    spread = paddle.sqrt((x * x).sum(1) + 1)
    running = paddle.cumsum(y, 0)
    window = running[1:5]
    joined = paddle.concat([window, paddle.sin(y[:4])], 0)
    peak = joined.max(1)
    ordered = paddle.sort(paddle.log1p(y * y))
    halves = paddle.round(counts.astype("float32") * 0.5)
    buckets = counts // 4
    is_small = counts < 2
    return spread, paddle.exp(peak * 0.1), ordered, halves, buckets, is_small


def recurrent(x, w, steps):
    h = x * 0.5
    for _ in range(steps):
        h = paddle.tanh(h @ w)
        if h.sum() > 1000:
            h = h * 2
        else:
            gate = F.sigmoid(h)
            h = gate - paddle.cos(x)
        h = paddle.maximum(h, x)
    if x.abs().sum() > 0:
        h = paddle.atan(h) + x
    return F.softplus(h) * 3


class Gate(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return paddle.expm1(x)

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensor()
        return dy * paddle.atan(x)


def gated(x, w):
    return Gate.apply(paddle.tanh(x @ w)).sum(0) + 1


@functools.cache
def case_of(model):
    rng = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return (rng.standard_normal(shape) * scale).astype("float32")

    inputs = {
        transformer: lambda: (
            rng.integers(0, 20, 16),
            normal(20, 16),
            normal(16, 16, scale=0.25),
            normal(16, 16, scale=0.25),
            normal(16, 64, scale=0.25),
            normal(64, 16, scale=0.12),
            normal(16),
        ),
        convnet: lambda: (
            normal(2, 3, 8, 8),
            normal(4, 3, 3, 3, scale=0.2),
            normal(4, 2, 3, 3, scale=0.3),
            normal(64, 5, scale=0.2),
        ),
        statistics: lambda: (normal(6, 300), normal(6, 6), np.arange(-6, 7)),
        recurrent: lambda: (normal(3, 8), normal(8, 8, scale=0.35), np.array(9)),
        gated: lambda: (normal(5, 4), normal(4, 3)),
    }
    return oracle.Case.of(model, *inputs[model]())


@dataclass(frozen=True)
class Fault:
    model: Callable
    op: str
    line: str
    """Some of the text of the first line that the fault spoils."""
    wrong: Callable
    """`wrong(op, *operands)` is what the backend computes instead."""
    when: Callable = lambda backend, node: True
    stage: str = "forward"
    cause: str = "op"


class Planted(oracle.Stepwise):
    def __init__(self, fault):
        self.fault = fault

    def run(self, program, arrays):
        self.arm, self.iteration = None, None
        return super().run(program, arrays)

    def compute(self, node, operands):
        if node.name == "if":
            outer, self.arm = self.arm, "then" if operands[0] else "else"
            results, self.arm = super().compute(node, operands), outer
            return results
        if node.name == "while":
            again, *carried = operands[: 1 + len(node.results)]
            outer, self.iteration = self.iteration, 0
            while again:
                self.iteration += 1
                body = paddle.ir.Program.of("body", node.regions[0])
                again, *carried = super().run(body, carried + operands[1 + len(carried) :])
            self.iteration = outer
            return carried
        # A convolution is a composite around a primitive of the same name.
        if (
            node.name == self.fault.op
            and not (node.regions and node.name in PRIMITIVES)
            and self.fault.when(self, node)
        ):
            with np.errstate(all="ignore"):
                return [np.asarray(self.fault.wrong(node.op, *operands), node.results[0].type.dtype)]
        return super().compute(node, operands)


def altered(**changes):
    """The right op, with wrong attributes."""
    return lambda op, *operands: replace(op, **{k: f(getattr(op, k)) for k, f in changes.items()}).reference(
        *operands
    )


def spoiled(change):
    """The right result, changed afterwards."""
    return lambda op, *operands: change(op.reference(*operands))


def in_half(op, *operands):
    return op.reference(*(x.astype("float16").astype(x.dtype) for x in operands))


def half_accumulator(op, a, b):
    a, b = a.mT if op.transpose_x else a, b.mT if op.transpose_y else b
    return np.cumsum(a[..., None] * b[..., None, :, :], -2, "float16")[..., -1, :]


def unbiased(op, x):
    variance, count = x.var(op.axes, keepdims=True), x.shape[-1]
    return (x - x.mean(op.axes, keepdims=True)) / np.sqrt(variance * count / max(count - 1, 1) + op.epsilon)


def tanh_gelu(op, x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def without_last(x):
    x = x.copy()
    x.reshape(-1)[-1:] = 0
    return x


def in_arm(arm):
    return lambda backend, node: backend.arm == arm


def from_iteration(number):
    return lambda backend, node: (backend.iteration or 0) >= number


def fused_after(*names):
    """As in a compiler, two ops are fused only if nothing else wants the value between them."""

    def is_fused(backend, node, names=names):
        if not names:
            return True
        for value in node.operands:
            if value.producer and value.producer.name == names[-1]:
                users = [other for other in value.region.nodes if value in other.operands]
                if users == [node] and value not in value.region.results:
                    return is_fused(backend, value.producer, names[:-1])
        return False

    return is_fused


def square(backend, node):
    return len(set(node.operands[0].type.shape)) == 1


FAULTS = {
    # The wrong op.
    "cos for sin": Fault(statistics, "sin", "paddle.sin", lambda op, x: np.cos(x)),
    "minimum for maximum": Fault(recurrent, "maximum", "range(steps)", lambda op, a, b: np.minimum(a, b)),
    "abs for relu": Fault(convnet, "relu", "F.relu", lambda op, x: abs(x)),
    "log for log1p": Fault(statistics, "log1p", "log1p", lambda op, x: np.log(x)),
    "truncating division": Fault(statistics, "floor_divide", "// 4", lambda op, a, b: np.trunc(a / b)),
    "rounding half up": Fault(statistics, "round", "round", lambda op, x: np.floor(x + 0.5)),
    "<= for <": Fault(statistics, "less_than", "counts < 2", lambda op, a, b: a <= b),
    "argmin for argmax": Fault(convnet, "argmax", "argmax", lambda op, x: x.argmin(op.axis)),
    "unbiased variance": Fault(transformer, "standardize", "layer_norm", unbiased),
    "flipped filter": Fault(convnet, "conv2d", "first", lambda op, x, w: op.reference(x, w[..., ::-1, ::-1])),
    "steeper leak": Fault(convnet, "leaky_relu", "leaky_relu", lambda op, x: np.maximum(x, 0.02 * x)),
    "descending sort": Fault(statistics, "argsort", "paddle.sort", altered(descending=lambda d: not d)),
    # The wrong axis.
    "softmax down columns": Fault(transformer, "softmax", "F.softmax", altered(axis=lambda axis: 0)),
    "log_softmax down columns": Fault(
        transformer, "log_softmax", "log_softmax", altered(axis=lambda axis: 0)
    ),
    "cumsum along rows": Fault(statistics, "cumsum", "cumsum", altered(axis=lambda axis: 1), square),
    "max of the wrong shape": Fault(statistics, "max", "joined.max", altered(axes=lambda axes: (0,))),
    "transpose ignored": Fault(
        convnet, "transpose", "transpose", lambda op, x: x.reshape(op.reference(x).shape)
    ),
    "column-major reshape": Fault(
        convnet, "reshape", "reshape", lambda op, x: x.reshape(op.shape, order="F")
    ),
    "concat reversed": Fault(statistics, "concat", "concat", lambda op, *parts: op.reference(*parts[::-1])),
    # Off by one.
    "slice starts early": Fault(statistics, "slice", "[1:5]", altered(start=lambda start: max(start - 1, 0))),
    "exclusive cumsum": Fault(statistics, "cumsum", "cumsum", lambda op, x: op.reference(x) - x),
    "sum drops an element": Fault(statistics, "sum", "spread =", lambda op, x: op.reference(without_last(x))),
    "take is one short": Fault(
        transformer, "take", "embedding", lambda op, x, index: op.reference(x, index - 1)
    ),
    "lopsided padding": Fault(convnet, "conv2d", "first", altered(pads=lambda pads: ((0, 2), pads[1]))),
    "tail not written": Fault(statistics, "exp", "paddle.exp", spoiled(without_last)),
    "mean over n - 1": Fault(transformer, "mean", ".mean(0)", lambda op, x: x.sum(0) / max(len(x) - 1, 1)),
    # Too little precision.
    "half accumulator in matmul": Fault(transformer, "matmul", "scores =", half_accumulator),
    "half accumulator in sum": Fault(statistics, "sum", "spread =", lambda op, x: x.sum(op.axes, "float16")),
    "half operands in matmul": Fault(gated, "matmul", "x @ w", in_half),
    "half operands in conv2d": Fault(convnet, "conv2d", "first", in_half),
    "tanh-GELU for exact": Fault(transformer, "gelu", "gelu", tanh_gelu),
    "rough erf inside gelu": Fault(transformer, "erf", "gelu", spoiled(lambda y: y * (1 + 3e-5))),
    "rough square root": Fault(statistics, "sqrt", "sqrt", spoiled(lambda y: y * (1 + 1e-5))),
    "larger epsilon": Fault(transformer, "standardize", "layer_norm", altered(epsilon=lambda epsilon: 1e-3)),
    # Only in a gradient.
    "scatter overwrites": Fault(
        transformer, "put", "embedding", altered(accumulate=lambda _: False), stage="gradient"
    ),
    "filter gradient flipped": Fault(
        convnet, "conv2d_filter", "second", spoiled(lambda y: y[..., ::-1]), stage="gradient"
    ),
    "image gradient shifted": Fault(
        convnet, "conv2d_transpose", "second", spoiled(lambda y: np.roll(y, 1, 3)), stage="gradient"
    ),
    "pool gradient misplaced": Fault(
        convnet, "max_pool_index", "max_pool2d", lambda op, x: op.reference(-x), stage="gradient"
    ),
    "transpose_x in half": Fault(
        gated, "matmul", "x @ w", in_half, lambda backend, node: node.op.transpose_x, "gradient"
    ),
    "in a PyLayer's backward": Fault(
        gated, "atan", "dy * paddle.atan", lambda op, x: np.tanh(x), stage="gradient"
    ),
    # Only in a branch, or late in a loop.
    "in a then branch": Fault(
        recurrent, "atan", "atan", spoiled(np.negative), in_arm("then"), cause="control flow"
    ),
    "in an else branch": Fault(recurrent, "cos", "cos", spoiled(abs), in_arm("else"), cause="control flow"),
    "slightly, in a branch": Fault(
        recurrent, "sigmoid", "sigmoid", in_half, in_arm("else"), cause="control flow"
    ),
    "from iteration 2": Fault(
        recurrent, "matmul", "h @ w", spoiled(np.zeros_like), from_iteration(2), cause="control flow"
    ),
    "from iteration 7": Fault(
        recurrent, "tanh", "tanh", spoiled(lambda y: y * 1.01), from_iteration(7), cause="control flow"
    ),
    "in the last iteration": Fault(
        recurrent, "maximum", "maximum", lambda op, a, b: a, from_iteration(9), cause="control flow"
    ),
    # Only in a fusion.
    "matmul then add": Fault(
        transformer, "add", "x + mixed", lambda op, a, b: b, fused_after("matmul"), cause="fusion"
    ),
    "multiply then exp": Fault(
        statistics, "exp", "paddle.exp", in_half, fused_after("multiply"), cause="fusion"
    ),
    "multiply then sum": Fault(
        statistics, "sum", "spread =", spoiled(lambda y: y * 1.001), fused_after("multiply"), cause="fusion"
    ),
    "three in a row": Fault(
        statistics, "sqrt", "sqrt", lambda op, x: np.sqrt(x - 1), fused_after("sum", "add"), cause="fusion"
    ),
    "fused in a loop": Fault(
        recurrent, "tanh", "tanh", lambda op, x: x.clip(-1, 1), fused_after("matmul"), cause="fusion"
    ),
}
