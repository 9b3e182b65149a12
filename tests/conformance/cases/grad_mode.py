"""Switching gradients on and off, and taking them, inside converted code."""

import numpy as np

import refrt as paddle
from casekit import case, f32, i64
from refrt import nn


def vec(*values):
    return np.array(values, dtype=np.float32)


POS, NEG, MIXED = vec(0.7, 1.9, 0.4), vec(-1.2, -0.3, -2.1), vec(1.3, -0.6, 0.2)


def no_grad_block(x):
    y = x * x
    with paddle.no_grad():
        scale = y.sum() + x.max()
    return y * scale, scale


case(no_grad_block, (POS,), (NEG,))


@paddle.no_grad()
def spread(x):
    if x.min() > 0:
        return x.max() / x.min()
    return x.max() - x.min()


def no_grad_decorated_callee(x):
    return x * spread(x) + x * x


case(no_grad_decorated_callee, (POS,), (MIXED,))


@paddle.no_grad()
def no_grad_decorated_entry(x):
    return x * x if x.sum() > 0 else x * 3


case(no_grad_decorated_entry, (POS,), (NEG,))


def no_grad_on_one_branch(x):
    if x.sum() > 0:
        with paddle.no_grad():
            y = x * x
    else:
        y = x * x
    return y * x


case(no_grad_on_one_branch, (POS,), (NEG,))


def loop_under_no_grad_then_one_tracked_step(x, n):
    z = paddle.zeros_like(x)
    with paddle.no_grad():
        for _ in range(n):
            z = paddle.tanh(0.5 * z + x)
    return paddle.tanh(0.5 * z + x)


case(loop_under_no_grad_then_one_tracked_step, (MIXED, i64(4)), (MIXED, i64(0)))


def zero_trips_under_no_grad_keep_the_gradient(x, n):
    y = x * 2
    with paddle.no_grad():
        for _ in range(n):
            y = y * 0.5
    return y * x


case(zero_trips_under_no_grad_keep_the_gradient, (POS, i64(2)), (POS, i64(0)))


def no_grad_inside_loop_body(x, n):
    for _ in range(n):
        with paddle.no_grad():
            norm = x.abs().max()
        x = paddle.sin(x / norm)
    return x


case(no_grad_inside_loop_body, (MIXED, i64(3)), (MIXED, i64(0)), (POS, i64(1)))


def pick(x):
    with paddle.no_grad():
        if x.sum() > 0:
            return x * 4
    return x * 5


def return_leaves_no_grad(x):
    return pick(x) * paddle.exp(x)


case(return_leaves_no_grad, (POS,), (NEG,))


def enable_grad_nested_in_no_grad(x):
    with paddle.no_grad():
        a = x * x
        with paddle.enable_grad():
            b = paddle.sin(x) * a
        c = b * 2
    return a + b + c


case(enable_grad_nested_in_no_grad, (POS,), (NEG,))


def set_grad_enabled_from_argument(x, track):
    with paddle.set_grad_enabled(track):
        y = paddle.exp(x)
        inside = paddle.is_grad_enabled()
    return y * x, inside, paddle.is_grad_enabled()


case(set_grad_enabled_from_argument, (POS, True), (POS, False), (NEG, True), modes="eager static")


def by_mode(x):
    return x * 2 if paddle.is_grad_enabled() else x * 10


def callee_asks_is_grad_enabled(x):
    with paddle.no_grad():
        quiet = by_mode(x)
    return by_mode(x) + quiet


case(callee_asks_is_grad_enabled, (POS,), (NEG,), modes="eager static")


def detach_every_other_step(x, w, n):
    h = x
    for t in range(n):
        if t % 2 == 1:
            h = h.detach()
        h = paddle.tanh(h * w + x)
    return h


case(detach_every_other_step, (MIXED, POS, i64(3)), (MIXED, POS, i64(1)), (MIXED, POS, i64(0)))


def stop_gradient_assigned_on_intermediate(x):
    y = x * x
    y.stop_gradient = True
    z = paddle.sin(x)
    if x.sum() > 0:
        z = z * y
    return z + y


case(stop_gradient_assigned_on_intermediate, (POS,), (NEG,))


def stop_gradient_read_as_value(x, n):
    tracked = x * 2
    with paddle.no_grad():
        untracked = x * 2
    values = [
        x,
        tracked,
        untracked,
        tracked.detach(),
        tracked + untracked,
        n + 1,
        paddle.ones([2]),
        x.argmax(),
    ]
    return tracked, [value.stop_gradient for value in values]


case(stop_gradient_read_as_value, (POS, i64(1)), (f32(2), i64(0)), modes="eager static")


class FrozenBackbone(nn.Layer):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(3, 3)
        self.head = nn.Linear(3, 2, bias_attr=paddle.ParamAttr(trainable=False))
        for parameter in self.backbone.parameters():
            parameter.stop_gradient = True

    def forward(self, x, n):
        for _ in range(n):
            x = paddle.tanh(self.backbone(x))
        return self.head(x)


case(FrozenBackbone, (f32(2, 3), i64(2)), (f32(2, 3), i64(0)), train=True)


class SameLayerWithAndWithoutGrad(nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(3, 3)

    def forward(self, x, following):
        with paddle.no_grad():
            target = self.net(following).max(axis=1)
        return ((self.net(x)[:, 0] - 0.9 * target) ** 2).mean()


case(
    SameLayerWithAndWithoutGrad,
    (f32(2, 3), f32(2, 3, seed=1)),
    (f32(3, 3, seed=2), f32(3, 3, seed=3)),
    train=True,
)


def grad_as_a_constant(x):
    energy = (paddle.sin(x) * x).sum()
    (force,) = paddle.grad(energy, x)
    return x * x - 0.1 * force


case(grad_as_a_constant, (POS,), (NEG,), modes="eager static")


def gradient_penalty(x, w):
    score = paddle.tanh(x * w).sum()
    (slope,) = paddle.grad(score, x, create_graph=True)
    return score + (slope * slope).sum()


case(gradient_penalty, (MIXED, POS), (NEG, MIXED), modes="eager static")


def second_derivative(x):
    y = paddle.sin(x) * x * x
    (first,) = paddle.grad(y, x, create_graph=True)
    (second,) = paddle.grad(first, x)
    return first, second


case(second_derivative, (POS,), (NEG,), modes="eager static")


def grad_through_branch_and_loop(x, n):
    y = x
    for _ in range(n):
        y = paddle.sin(y) * 2 if y.sum() > 0 else y * y
    (slope,) = paddle.grad((y * x).sum(), x)
    return slope


case(grad_through_branch_and_loop, (POS, i64(2)), (NEG, i64(2)), (POS, i64(0)), modes="eager static")


def grad_inside_loop(x, n):
    point = x.detach()
    for _ in range(n):
        point.stop_gradient = False
        (slope,) = paddle.grad(paddle.cos(point).sum(), point)
        point = (point - 0.5 * slope).detach()
    return point


case(grad_inside_loop, (MIXED, i64(3)), (MIXED, i64(0)), grad=False)


def hook_rescales_gradient(x):
    y = x * x
    y.register_hook(lambda grad: paddle.clip(grad, -0.5, 0.5) * 3)
    z = y * 2 if x.sum() > 0 else y * -0.1
    return z + x


case(hook_rescales_gradient, (POS,), (NEG,), modes="eager static")
