"""Kinds of fault that users of graph converters have reported, each as one small program."""

import numpy as np

import refrt as paddle
import refrt.nn.functional as F
from casekit import case, f32, i64
from refrt import nn
from refrt.autograd import PyLayer


# Short circuit lost: the right side of `and` runs, with its side effect, though the left side is false.
def and_skips_side_effect(gate, x):
    tally = x * 1

    def count():
        tally[0] = tally[0] + 10
        return tally.sum() > 0

    if gate.sum() > 0 and count():
        x = x * 2
    return x, tally


case(and_skips_side_effect, (f32(2, mean=-3), f32(3)), (f32(2, mean=3), f32(3)), grad=False)


# Loop `else` dropped, or run although the loop ended with `break`.
def while_else_after_break(x, limit):
    tries = paddle.zeros([], "int64")
    while tries < limit:
        x = x * 0.5
        if x.abs().max() < 1:
            break
        tries = tries + 1
    else:
        x = x - 100
    return x, tries


case(while_else_after_break, (f32(3, mean=5), i64(8)), (f32(3, mean=50), i64(2)), (f32(3), i64(0)))


# Wrong trip count when the step of a range is negative or does not divide the span.
def range_with_uneven_step(x, n):
    up = x
    for i in range(1, n, 3):
        up = up + i
    down = x
    for j in range(n, 0, -2):
        down = down * 0.5 + j
    return up, down


case(range_with_uneven_step, (f32(2), i64(8)), (f32(2), i64(7)), (f32(2), i64(1)), (f32(2), i64(0)))


# Wrong loop gradient: the backward pass sees only the last iteration's values.
def loop_gradient_per_iteration(x, rate, steps):
    done = paddle.zeros([], "int64")
    while done < steps:
        x = paddle.sin(x) * rate
        rate = rate + x.mean()
        done = done + 1
    return x


case(loop_gradient_per_iteration, *[(f32(3), f32(3, seed=1), i64(n)) for n in (4, 1, 0)])


# Lost gradient: one output is computed from another, and a third carries no gradient.
def output_feeds_other_outputs(x):
    hidden = paddle.tanh(x)
    return hidden, (hidden * hidden).sum(axis=1), hidden.detach() + 1, hidden


case(output_feeds_other_outputs, (f32(2, 3),), (f32(4, 3, seed=1),))


# Right values but wrong gradient after a slice is overwritten with a function of itself.
def slice_write_keeps_gradient(x, gain):
    table = paddle.exp(x) + 1
    before = table.sum(axis=0)
    table[1:, 0] = paddle.sin(table[1:, 0] + 0) * gain
    return table, before


case(slice_write_keeps_gradient, (f32(3, 2), f32(1, mean=2)), (f32(5, 2, seed=1), f32(1, seed=2)))


# Aliasing: a write through a reshaped view does not reach the tensor it is a view of.
def write_through_view(x):
    grid = x + 1
    line = grid.reshape([-1])
    line[1] = -7.0
    return grid * 2


case(write_through_view, (f32(2, 3),), (f32(2, 3, seed=1),), grad=False, may_refuse=True)


# A tensor built inside the function is kept as a constant, so in-place updates pile up across calls.
def constant_updated_in_place(x):
    total = paddle.to_tensor([0.5, 1.5, 2.5])
    total.add_(x)
    return total


case(constant_updated_in_place, (f32(3),), (f32(3),), (f32(3, seed=1),), grad=False)


class Blend(PyLayer):
    @staticmethod
    def forward(ctx, left, right):
        ctx.save_for_backward(left, right)
        return paddle.sin(left) * right

    @staticmethod
    def backward(ctx, upstream):
        left, right = ctx.saved_tensor()
        return upstream * paddle.cos(left) * right, upstream * paddle.sin(left)


# Lost gradient: one tensor fills two arguments of a PyLayer and only one share comes back.
def pylayer_same_tensor_twice(x):
    y = x * 2
    return Blend.apply(y, y)


case(pylayer_same_tensor_twice, (f32(4),), (f32(4, seed=1),))


class Reverse(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, upstream):
        return upstream * -3


# Custom backward skipped because the PyLayer's forward hands back its input unchanged.
def pylayer_returns_its_input(x):
    return Reverse.apply(x + 1) * 2 + x


case(pylayer_returns_its_input, (f32(3),), (f32(3, seed=1),))


# Wrong parameter gradients when the loss contains a derivative taken inside the function.
class SlopePenalty(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(2, 4)
        self.outer = nn.Linear(4, 1)

    def forward(self, x):
        height = self.outer(paddle.tanh(self.inner(x)))
        (slope,) = paddle.grad(height.sum(), x, create_graph=True)
        return height + (slope * slope).sum(axis=1, keepdim=True)


case(SlopePenalty, (f32(3, 2),), (f32(3, 2, seed=1),), modes="eager static")


# State lost: a buffer rebound in forward starts from its first value on every call.
class RunningLevel(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", paddle.ones([3]))

    def forward(self, x):
        centred = x - self.level
        self.level = 0.5 * self.level + 0.5 * x.mean(axis=0).detach()
        return centred


case(RunningLevel, *[(f32(2, 3, seed=k),) for k in range(3)], train=True, modes="eager static")


# Dict arguments are reordered, or two orders of the same keys share one cached program.
def dict_order_is_kept(columns):
    return paddle.concat([column for column in columns.values()])


case(
    dict_order_is_kept,
    ({"width": f32(2), "depth": f32(2, seed=1)},),
    ({"depth": f32(2, seed=1), "width": f32(2)},),
    modes="eager static",
)


# Unsound simplification: `x * 0` and `x - x` are folded to zero and hide NaN and infinity.
def folding_keeps_nan(x):
    return paddle.isnan(x * 0), paddle.isnan(x - x)


case(folding_keeps_nan, (np.array([2, np.inf, np.nan, -np.inf], "float32"),), (f32(4),), grad=False)


# Export: an unknown dimension is used in arithmetic as if it were the number -1.
def arithmetic_on_dynamic_dims(x):
    batch, frames, width = x.shape
    rows = F.softmax(x.reshape([batch * frames, width]), axis=0)
    return rows.reshape([batch, frames * width]) / frames


case(arithmetic_on_dynamic_dims, (f32(2, 3, 2),), (f32(1, 4, 2, seed=1),), (f32(3, 1, 2, seed=2),))


# Export: weights of equal shape are swapped on load because "10" sorts before "2".
class TwelveEqualLayers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stages = nn.LayerList([nn.Linear(2, 2) for _ in range(12)])

    def forward(self, x):
        for stage in self.stages:
            x = x + paddle.tanh(stage(x))
        return x


case(TwelveEqualLayers, (f32(1, 2),), (f32(3, 2, seed=1),), grad=False)


def halve_input(layer, inputs):
    return (inputs[0] * 0.5,)


def shift_output(layer, inputs, output):
    return output + 3


# Export: forward hooks on the outermost layer are left out, or applied twice.
class HookedRoot(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(3, 2)
        self.register_forward_pre_hook(halve_input)
        self.register_forward_post_hook(shift_output)

    def forward(self, x):
        return self.body(x)


case(HookedRoot, (f32(2, 3),), (f32(4, 3, seed=1),))
