"""Custom backward rules. Most are deliberately not the true derivative, so ignoring them shows."""

import numpy as np

import refrt as paddle
from casekit import case, f32, i64
from refrt import nn
from refrt.autograd import PyLayer


def vec(*values):
    return np.array(values, dtype=np.float32)


POS, NEG, MIXED = vec(0.7, 1.9, 0.4), vec(-1.2, -0.3, -2.1), vec(1.3, -0.6, 0.2)


class SkewedTanh(PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = paddle.tanh(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensor()
        return dy * (2 + y)


def saves_its_output(x):
    return SkewedTanh.apply(x * 2) * x


case(saves_its_output, (POS,), (f32(4),))


class RoundThrough(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return paddle.round(x)

    @staticmethod
    def backward(ctx, dy):
        return dy


def saves_nothing(x):
    return RoundThrough.apply(x * 3) ** 2


case(saves_nothing, (POS,), (NEG,))


class SumAndProduct(PyLayer):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a + b, a * b

    @staticmethod
    def backward(ctx, d_sum, d_product):
        a, b = ctx.saved_tensor()
        return 2 * d_sum + d_product * a, 3 * d_sum - d_product * b + 1


def two_inputs_two_outputs(a, b):
    total, product = SumAndProduct.apply(a, b)
    return total * 2, product


case(two_inputs_two_outputs, (POS, MIXED), (NEG, POS))


def unused_output_gets_zero_gradient(a, b):
    _, product = SumAndProduct.apply(a, b)
    return product


case(unused_output_gets_zero_gradient, (POS, MIXED), (NEG, POS))


def same_tensor_passed_twice(x):
    total, product = SumAndProduct.apply(x, x)
    return total + product


case(same_tensor_passed_twice, (POS,), (NEG,))


class Surrogate(PyLayer):
    @staticmethod
    def forward(ctx, value, proxy):
        return value * 2

    @staticmethod
    def backward(ctx, dy):
        return dy * 0.5, dy * 7


def input_unused_by_forward_gets_gradient(x, y):
    return Surrogate.apply(x, paddle.sin(y))


case(input_unused_by_forward_gets_gradient, (POS, MIXED), (NEG, POS))


class WeighGradient(PyLayer):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(weight)
        return x + 1

    @staticmethod
    def backward(ctx, dy):
        (weight,) = ctx.saved_tensor()
        return dy * weight, None


def input_used_only_in_backward(x, y):
    return WeighGradient.apply(x, paddle.exp(y).detach())


case(input_used_only_in_backward, (POS, MIXED), (NEG, POS))


class Lookup(PyLayer):
    @staticmethod
    def forward(ctx, table, index):
        ctx.save_for_backward(table, index)
        return paddle.gather(table, index)

    @staticmethod
    def backward(ctx, dy):
        table, index = ctx.saved_tensor()
        return paddle.ones_like(table) * dy.sum() + index.sum().astype("float32"), None


def none_gradient_for_integer_input(x, index):
    return Lookup.apply(x * 2, index)


case(none_gradient_for_integer_input, (POS, i64([2, 0])), (NEG, i64([1, 1, 1])))


class Configured(PyLayer):
    @staticmethod
    def forward(ctx, factor, x, activation, mode="flip"):
        ctx.factor, ctx.mode = factor, mode
        ctx.mask = (x > 0).astype("float32")
        return activation(x)

    @staticmethod
    def backward(ctx, dy):
        if ctx.mode == "flip":
            return -ctx.factor * dy
        return ctx.factor * dy * ctx.mask


def non_tensor_arguments_and_ctx_attributes(x):
    return Configured.apply(0.5, x, paddle.exp) + Configured.apply(3.0, x, paddle.sin, mode="mask")


case(non_tensor_arguments_and_ctx_attributes, (MIXED,), (NEG,))


class ValueAndScale(PyLayer):
    @staticmethod
    def forward(ctx, x):
        scale = x.abs() + 1
        ctx.mark_non_differentiable(scale)
        return x / scale, scale

    @staticmethod
    def backward(ctx, d_value, d_scale):
        return d_value * 4 + d_scale


def marked_non_differentiable(x):
    value, scale = ValueAndScale.apply(x)
    return value * scale, scale.stop_gradient


case(marked_non_differentiable, (POS,), (NEG,), modes="eager static")


class Outer(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return SkewedTanh.apply(x) * 2

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensor()
        return dy * RoundThrough.apply(x * 3)


def pylayer_calls_pylayer(x):
    return Outer.apply(x)


case(pylayer_calls_pylayer, (POS,), (NEG,))


def applied_in_one_branch(x):
    if x.sum() > 0:
        y = SkewedTanh.apply(x)
    else:
        y = paddle.tanh(x)
    return y * x


case(applied_in_one_branch, (POS,), (NEG,))


def applied_in_loop_keeps_each_context(x, n):
    for _ in range(n):
        x = SkewedTanh.apply(x - 0.4) * 0.8
    return x


case(applied_in_loop_keeps_each_context, (POS, i64(3)), (POS, i64(0)), (NEG, i64(1)))


class HalveUntilSmall(PyLayer):
    @staticmethod
    def forward(ctx, x):
        halvings = paddle.zeros([])
        y = x * 1.0
        while y.abs().max() > 1:
            y = y / 2
            halvings = halvings + 1
        ctx.save_for_backward(halvings)
        return y

    @staticmethod
    def backward(ctx, dy):
        (halvings,) = ctx.saved_tensor()
        return dy * (halvings + 0.5)


def loop_inside_forward(x):
    return HalveUntilSmall.apply(x)


case(loop_inside_forward, (POS * 3,), (POS * 0.2,), (MIXED,))


class LimitGradient(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 1.0

    @staticmethod
    def backward(ctx, dy):
        if dy.sum() < 0:
            return paddle.zeros_like(dy) - 1
        while dy.abs().max() > 1:
            dy = dy * 0.5
        return dy


def control_flow_inside_backward(x, gain):
    return LimitGradient.apply(x) * gain


case(control_flow_inside_backward, (MIXED, POS * 2), (MIXED, NEG), (MIXED, POS * 0.1))


class Recompute(PyLayer):
    @staticmethod
    def forward(ctx, function, x):
        ctx.function = function
        ctx.save_for_backward(x)
        return function(x)

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensor()
        x = x.detach()
        x.stop_gradient = False
        with paddle.enable_grad():
            y = ctx.function(x)
        (dx,) = paddle.grad(y, x, dy)
        return dx * 1.5


def recompute_in_backward(x):
    return Recompute.apply(lambda v: paddle.sin(v) * v, x * 2)


case(recompute_in_backward, (POS,), (NEG,))


class SignWeights(PyLayer):
    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return paddle.sign(weight)

    @staticmethod
    def backward(ctx, dy):
        (weight,) = ctx.saved_tensor()
        return dy * (weight.abs() < 0.3).astype("float32")


class BinaryLinear(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([3, 4])

    def forward(self, x):
        return x @ SignWeights.apply(self.weight)


case(BinaryLinear, (f32(2, 3),), (f32(1, 3, seed=1),), train=True)


def applied_under_no_grad(x):
    with paddle.no_grad():
        frozen = SkewedTanh.apply(x)
    return frozen * SkewedTanh.apply(x)


case(applied_under_no_grad, (POS,), (NEG,))


def paddle_grad_uses_custom_backward(x):
    (slope,) = paddle.grad(SkewedTanh.apply(x * 2).sum(), x)
    return slope + x


case(paddle_grad_uses_custom_backward, (POS,), (MIXED,), modes="eager static")
