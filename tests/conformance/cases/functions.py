"""Calls, scopes, Python protocols and builtins around tensor control flow."""

import contextlib
import functools

import numpy as np

import refrt as paddle
from casekit import case, f32, i64
from refrt import nn


def vec(*values):
    return np.array(values, dtype=np.float32)


POS, NEG = vec(0.7, 1.9, 0.4), vec(-1.2, -0.3, -2.1)
BIG, MIXED = vec(4.5, 3.2, 6.1), vec(1.3, -0.6, 0.2)


def shrink(x, limit=1.0):
    while x.abs().max() > limit:
        x = x * 0.6
    return x


def fold(x):
    if x.sum() < 0:
        return -x
    return shrink(x, limit=2.0)


def callees_have_control_flow(x, y):
    return fold(x) + shrink(fold(y * 2))


case(callees_have_control_flow, (BIG, NEG), (NEG, POS), (POS, MIXED * 0.1))


def closure_sees_later_rebinding(x):
    scale = x.mean()

    def apply(value):
        return value * scale

    before = apply(x)
    if scale < 0:
        scale = scale * scale
    return before, apply(x)


case(closure_sees_later_rebinding, (POS,), (NEG,))


def nonlocal_written_from_loop(x, n):
    total, calls = paddle.zeros_like(x), 0

    def add(value):
        nonlocal total, calls
        total = total + value
        calls += 1

    add(x)
    for i in range(n):
        if i % 2 == 0:
            add(x * total)
    return total / calls


case(nonlocal_written_from_loop, (MIXED, i64(3)), (MIXED, i64(0)), (POS, i64(2)))


PENALTY = None


def charge(x):
    global PENALTY
    if x.max() > 1.5:
        PENALTY = PENALTY + x.max()


def global_written_in_callee(x):
    global PENALTY
    PENALTY = paddle.zeros([])
    charge(x)
    charge(x * 2)
    return x + PENALTY


case(global_written_in_callee, (POS,), (MIXED,), (NEG,))


def lambdas_with_conditions(x):
    steps = [lambda v, k=k: v * k if v.sum() > 0 else v + k for k in (2, 3)]
    return functools.reduce(lambda value, step: step(value), steps, x)


case(lambdas_with_conditions, (POS,), (NEG,), (NEG * 3,))


def capped(limit):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            result = function(*args, **kwargs)
            if result.max() > limit:
                result = result / result.max()
            return result

        return wrapper

    return decorate


@capped(5.0)
def square_if_positive(x):
    return x * x if x.min() > 0 else x


@capped(2.0)
def decorated_entry_and_callee(x):
    return square_if_positive(x) + 0.3


case(decorated_entry_and_callee, (BIG,), (POS,), (NEG,))


def leaky(x, slope, *, offset):
    if x.mean() > offset:
        return x - offset
    return x * slope


def partial_application(x):
    gentle = functools.partial(leaky, slope=0.1, offset=0.5)
    on_x = functools.partial(leaky, x, offset=2.0)
    return gentle(x) + on_x(3.0)


case(partial_application, (BIG,), (POS,), (NEG,))


def descend(x, depth):
    if depth == 0:
        return x
    if x.sum() > 2:
        return descend(x * 0.5, depth - 1) + 1
    return descend(x + 0.3, depth - 1) * 2


def recursion_on_python_depth(x):
    return descend(x, 3)


case(recursion_on_python_depth, (BIG,), (POS,), (NEG,))


def halve_until_small(x):
    return x if x.abs().max() < 1 else halve_until_small(x / 2) + 1


def recursion_on_tensor_value(x):
    return halve_until_small(x)


case(recursion_on_tensor_value, (BIG,), (MIXED * 0.5,), may_refuse=True)


def powers(x, count):
    value = x
    for _ in range(count):
        yield value
        value = value * x


def generator_feeds_tensor_branch(x):
    total = paddle.zeros_like(x)
    for term in powers(x, 3):
        if term.sum() > 0:
            total = total + term
    return total + sum(t.mean() for t in powers(x, 2))


case(generator_feeds_tensor_branch, (POS,), (NEG,))


def rectified(values):
    for value in values:
        if value.sum() < 0:
            value = -value
        yield value


def generator_has_tensor_branch(x, y):
    first, second = rectified([x, x * y])
    return first + 2 * second


case(generator_has_tensor_branch, (POS, NEG), (NEG, NEG), (POS, POS))


class GatedBase(nn.Layer):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(3, 3)

    def forward(self, x):
        if x.sum() > 0:
            return self.proj(x)
        return x * 0.5


class SuperInsideBranch(GatedBase):
    def forward(self, x):
        if x.abs().max() > 2:
            x = super().forward(x / 2)
        return super().forward(x) + 1


case(SuperInsideBranch, (BIG,), (POS,), (NEG,), train=True)


class Interval:
    def __init__(self, low, high):
        self.low, self.high = low, high

    @classmethod
    def around(cls, x):
        return cls(x.min(), x.max())

    @staticmethod
    def at_least_one(value):
        return value if value > 1 else paddle.ones_like(value)

    @property
    def width(self):
        if self.low < 0:
            return self.high - 2 * self.low
        return self.high - self.low

    def __call__(self, x):
        return (x - self.low) / self.at_least_one(self.width)


def methods_of_plain_object(x):
    return Interval.around(x)(x)


case(methods_of_plain_object, (BIG,), (NEG,), (POS * 0.2,))


class ForwardHooks(nn.Layer):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(3, 2)
        self.proj.register_forward_pre_hook(lambda layer, inputs: (shrink(inputs[0]),))
        self.proj.register_forward_post_hook(self.after)

    @staticmethod
    def after(layer, inputs, output):
        if inputs[0].sum() < 0:
            return output * 3
        return output

    def forward(self, x):
        return self.proj(x)


case(ForwardHooks, (BIG,), (NEG,), (POS * 0.3,), train=True)


@contextlib.contextmanager
def scaled(settings, factor):
    old = settings["scale"]
    settings["scale"] = old * factor
    try:
        yield settings["scale"]
    finally:
        settings["scale"] = old


def context_manager_around_return(x):
    settings = {"scale": 2.0}
    with scaled(settings, 3.0) as inner:
        if x.sum() > 0:
            return x * inner
        x = x + settings["scale"]
    return x * settings["scale"]


case(context_manager_around_return, (POS,), (NEG,))


def finally_runs_on_break(x, n):
    cleanups = paddle.zeros([])
    for _ in range(n):
        try:
            x = x * 2
            if x.sum() > 10:
                break
        finally:
            cleanups = cleanups + 1
    return x, cleanups


case(finally_runs_on_break, (POS, i64(5)), (POS, i64(1)), (POS, i64(0)))


def python_exception_caught_in_branch(x):
    options = {"gain": 2.0}
    if x.sum() > 0:
        try:
            y = x * options["gain"]
            y = y + options["bias"]
        except KeyError:
            y = y - 1
    else:
        y = x
    return y


case(python_exception_caught_in_branch, (POS,), (NEG,))


def int_float_bool_casts(x):
    whole = int(x[0] * 2)  # truncates toward zero
    mean = float(x.mean())  # carries no gradient
    positive = bool(x.sum() > 0)
    return x * whole + mean + positive


case(int_float_bool_casts, (POS,), (NEG,), (MIXED,))


def item_as_loop_bound(x, n):
    for _ in range(n.item() + 1):
        x = x * 0.5 + x.max().item()
    return x


case(item_as_loop_bound, (POS, i64(2)), (NEG, i64(-1)), (MIXED, i64(0)))


def len_and_isinstance(x):
    def size(value):
        if isinstance(value, paddle.Tensor):
            return len(value)
        return sum(size(item) for item in value) if isinstance(value, (list, tuple)) else 1

    return x / size([x, (x[0], 3.5)])


case(len_and_isinstance, (f32(3, 2),), (f32(1, 2),))


def builtin_min_max_sum_abs(x):
    a, b, c = x[0], x[1], x[2]
    return max(a, b, c) * 2, min(a, b), abs(x), sum([a, b * c]), sum(x)


case(builtin_min_max_sum_abs, (POS,), (BIG,), (MIXED,))


def builtin_any_all(x, y):
    if all(t.sum() > 0 for t in (x, y)):
        return x * y
    if any([x.max() > 1, y.max() > 1]):
        return x + y
    return x - y


case(builtin_any_all, (POS, BIG), (NEG, POS), (NEG, NEG * 2))


@paddle.jit.not_to_static
def plain_affine(x):
    return x * 2 + 1


def calls_function_marked_not_to_static(x):
    return plain_affine(x) if x.sum() > 0 else plain_affine(x * x)


case(calls_function_marked_not_to_static, (POS,), (NEG,))


def host_read_through_numpy(x):
    order = np.argsort(x.numpy()).tolist()
    return x * order[0] + order[-1]


case(host_read_through_numpy, (POS,), (BIG,), may_refuse=True)
