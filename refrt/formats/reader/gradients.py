"""Paddle's gradient ops, which a program has if it called `paddle.grad`.

Most take the forward op's operands. So the forward op is recorded once more, and refrt's own
backward pass does the rest. The copy goes later, as dead or as common code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from refrt import tensor
from refrt.core import Tensor, apply, state
from refrt.core.grad_mode import GradMode
from refrt.formats.reader import arithmetic, indexing, network, shapes  # noqa: F401  (Their rules come first.)
from refrt.formats.reader.table import RULES, reads
from refrt.ops.marks import DETACH, IDENTITY
from refrt.passes.backward import reverse
from refrt.passes.cotangents import Cotangent


def gradients(function: Callable[..., Any], operands: list[Any], dy: Tensor) -> list[Any]:
    """The gradient of each operand. A vector of tensors gets a vector, and an absent operand None."""
    trace = state.trace
    assert trace is not None
    tensors = [
        x for group in operands for x in (group if isinstance(group, list) else [group]) if x is not None
    ]
    is_tracked = state.grad_enabled and not all(x.stop_gradient for x in (*tensors, dy))

    def each(change: Callable[[Tensor], Tensor], groups: list[Any]) -> list[Any]:
        return [each(change, x) if isinstance(x, list) else x if x is None else change(x) for x in groups]

    def leaf(x: Tensor) -> Tensor:
        sources.append(trace.value(apply(IDENTITY, x)))
        sources[-1].stop_gradient = not x.type.is_float
        return Tensor(sources[-1])

    def gradient(x: Tensor) -> Tensor:
        found = totals.get(trace.value(x))
        result = tensor.zeros_like(x) if found is None else Tensor(found.value)
        return result if is_tracked else apply(DETACH, result)

    sources: list[Any] = []
    with GradMode(True):
        leaves, start = each(leaf, operands), len(trace.builder.region.nodes)
        y = function(*leaves)
        seed = trace.value(y[0] if isinstance(y, tuple) else y), Cotangent(trace.value(dy))
        totals = reverse(trace.at_user(), trace.builder.region.nodes[start:], [seed], sources)
    return each(gradient, leaves)


def _by_differentiating(names: str, layout: str) -> None:
    """In `layout`, `x` is an operand that gets a gradient, `_` is not needed, and the rest are settings."""
    for name in names.split():
        forward, roles = RULES[name], layout.split()

        def rule(*arguments: Any, forward: Any = forward, roles: list[str] = roles) -> tuple[Any, ...]:
            given = [(role, x) for role, x in zip(roles, arguments) if role not in ("dy", "_")]

            def function(*leaves: Any) -> Any:
                remaining = iter(leaves)
                operands = [next(remaining) if role == "x" else x for role, x in given]
                return forward.function(*operands, *arguments[len(roles) :])

            return tuple(
                gradients(function, [x for role, x in given if role == "x"], arguments[roles.index("dy")])
            )

        reads(f"{name}_grad", f"{layout.replace('_', '_!')} | {' '.join(forward.attributes)}")(rule)


for _names, _layout in {
    "abs acos asin atan cos cosh erf gelu hardswish leaky_relu log log1p log2 logsigmoid mean_all "
    "mish pow sin sinh softplus square stack tan": "x dy",
    "add atan2 bmm dot elementwise_pow matmul maximum minimum multiply subtract": "x x dy",
    "conv2d depthwise_conv2d": "x x dy",
    "elu silu": "x _ dy",
    "divide": "x x _ dy",
    "mean expand squeeze tile unsqueeze": "x dy sizes*",
    "max min prod pool2d": "x _ dy sizes*",
    "concat": "x dy axis#",
    "slice": "x dy starts* ends*",
    "clip": "x dy min~ max~",
    "where": "condition x x dy",
    "masked_fill": "x mask x dy",
    "index_select": "x index dy",
    "gather": "x index dy axis#",
    "embedding": "ids x dy",
    "layer_norm": "x x x _ _ dy",
}.items():
    _by_differentiating(_names, _layout)

reads("reshape_grad flatten_grad", "x dy")(lambda x, dy: dy.reshape(x.shape))
reads("transpose_grad", "dy | perm")(lambda dy, perm: dy.moveaxis(list(range(len(perm))), perm))
reads("relu_grad", "y dy")(lambda y, dy: tensor.where(y > 0, dy, 0))
reads("sigmoid_grad", "y dy")(lambda y, dy: dy * y * (1 - y))
reads("tanh_grad", "y dy")(lambda y, dy: dy * (1 - y * y))
reads("exp_grad", "y dy")(lambda y, dy: dy * y)
reads("sqrt_grad", "y dy")(lambda y, dy: dy * 0.5 / y)
reads("rsqrt_grad", "y dy")(lambda y, dy: dy * -0.5 * y * y * y)
reads("softmax_grad", "y dy | axis")(lambda y, dy, axis: y * (dy - (dy * y).sum(axis, keepdim=True)))
reads("log_softmax_grad", "y dy | axis")(lambda y, dy, axis: dy - y.exp() * dy.sum(axis, keepdim=True))


@reads("sum_grad", "x dy axis* | keepdim")
def sum_grad(x: Tensor, dy: Tensor, axis: list[int], keepdim: bool) -> Tensor:
    return gradients(lambda x: tensor.sum(x, axis, dy.dtype, keepdim), [x], dy)[0]


@reads("dropout_grad", "mask dy p# | is_test mode")
def dropout_grad(mask: Tensor, dy: Tensor, p: float, is_test: bool, mode: str) -> Tensor:
    if is_test:
        return network.dropout(dy, None, p, is_test, mode)[0]
    return tensor.where(mask != 0, dy / (1 - p) if mode == "upscale_in_train" and p != 1 else dy, 0)


@reads(
    "batch_norm_grad", f"x scale bias mean variance _! _! _! dy | {' '.join(RULES['batch_norm'].attributes)}"
)
def batch_norm_grad(x: Tensor, scale: Any, bias: Any, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
    dy, *settings = rest[3:]
    return tuple(
        gradients(
            lambda x, *affine: network.batch_norm(x, mean, variance, *affine, *settings), [x, scale, bias], dy
        )
    )


@reads("cross_entropy_with_softmax_grad", "label softmax dy | soft_label use_softmax ignore_index axis")
def cross_entropy_grad(
    label: Tensor, softmax: Tensor, dy: Tensor, soft_label: bool, use_softmax: bool, *more: Any
) -> Any:
    """The logarithms of the probabilities serve as logits, since they give the same probabilities."""
    x = softmax.log().clip(min=-1e4) if use_softmax else softmax
    return gradients(lambda x: network.cross_entropy(x, label, soft_label, use_softmax, *more)[1], [x], dy)[0]
