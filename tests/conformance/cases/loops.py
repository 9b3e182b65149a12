"""Loops whose trip count depends on tensor values or on a dynamic dimension."""

import numpy as np

import refrt as paddle
from casekit import case, f32, i64
from refrt import nn


def vec(*values):
    return np.array(values, dtype=np.float32)


X, Y = vec(0.7, -1.1, 0.4), vec(1.3, 0.6, -0.8)


def while_until_small(x):
    while x.abs().max() > 1:
        x = x * 0.5
    return x


case(while_until_small, (X * 9,), (X * 0.5,), (Y,))


def range_of_tensor_with_invariant_weight(x, w, n):
    for _ in range(n):
        x = paddle.tanh(x * w + 0.1)
    return x


case(range_of_tensor_with_invariant_weight, (X, Y, i64(3)), (X, Y, i64(0)), (Y, X, i64(1)))


def range_start_stop_step(x, start, stop, step):
    total = paddle.zeros([])
    for i in range(start, stop, step):
        total = total * 0.5 + x[i] * x[i]
    return total


case(
    range_start_stop_step,
    (f32(7), i64(1), i64(6), i64(2)),
    (f32(7), i64(5), i64(0), i64(-2)),
    (f32(7), i64(4), i64(2), i64(1)),
)


def loop_index_read_after_loop(x, n):
    i = -1
    for i in range(n):
        x = x + i
    return x * i


case(loop_index_read_after_loop, (X, i64(4)), (X, i64(0)), (X, i64(1)))


def body_reassigns_index_and_bound(x, n):
    for i in range(n):
        n = n - 1
        i = i * 2
        x = x * 0.9 + i
    return x, n


case(body_reassigns_index_and_bound, (X, i64(4)), (X, i64(0)), (X, i64(1)))


def iterate_over_rows(x):
    state = paddle.ones([3])
    for row in x:
        state = paddle.sin(state) * row + 0.5
    return state


case(iterate_over_rows, (f32(4, 3),), (f32(1, 3, seed=1),), (f32(0, 3),))


def enumerate_with_start(x):
    total = paddle.zeros([2])
    for rank, row in enumerate(x, 1):
        total = total + row / rank
    return total


case(enumerate_with_start, (f32(3, 2),), (f32(1, 2, seed=1),), (f32(5, 2, seed=2),))


def zip_stops_at_shorter(a, b):
    total = paddle.zeros([2])
    for u, v in zip(a, b):
        total = total * 0.5 + u * v
    return total


case(zip_stops_at_shorter, (f32(3, 2), f32(4, 2, seed=1)), (f32(4, 2), f32(2, 2, seed=2)))


def reversed_range_discounting(rewards, n):
    value = paddle.zeros([])
    for t in reversed(range(n)):
        value = rewards[t] + 0.9 * value
    return value


case(reversed_range_discounting, (f32(5), i64(5)), (f32(5), i64(2)), (f32(5), i64(0)))


def break_in_python_range(x):
    for step in range(6):
        if x.sum() > 4:
            break
        x = x * 1.5 + 0.1 * step
    return x


case(break_in_python_range, (Y,), (Y * 10,), (-Y,))


def while_true_with_break(x):
    while True:
        x = x * x * 0.5 + 1
        if x.min() > 2:
            break
        x = x + 0.2
    return x


case(while_true_with_break, (X,), (X * 5,), (X * 0.1,))


def continue_skips_negatives(x, n):
    total = paddle.zeros([])
    for i in range(n):
        if x[i] < 0:
            continue
        total = total + paddle.sqrt(x[i])
    return total


case(
    continue_skips_negatives,
    (vec(1, -2, 3, -4), i64(4)),
    (vec(-1, -2, 3, 4), i64(2)),
    (vec(1, 2, 3, 4), i64(0)),
)


def break_and_continue_in_while(x, n):
    i = paddle.zeros([], "int64")
    while i < n:
        i = i + 1
        if i % 2 == 0:
            continue
        x = x * 1.7
        if x.max() > 3:
            break
    return x, i


case(break_and_continue_in_while, (X, i64(20)), (X, i64(2)), (X, i64(0)))


def return_from_inside_loop(x, limit):
    for i in range(x.shape[0]):
        if x[i] > limit:
            return x[i] * 2
    return x.sum() * limit


case(return_from_inside_loop, (X, f32(mean=-1.5)), (-X, f32(mean=-1.5)), (f32(5), f32(mean=3)))


def return_from_two_levels(x, n):
    for i in range(n):
        for j in range(i + 1):
            x = x * 1.2 + 0.1
            if x.sum() > 3:
                return x - j
    return -x


case(return_from_two_levels, (Y, i64(5)), (Y, i64(1)), (Y, i64(0)))


def for_else(x, n):
    for i in range(n):
        if x[i] < 0:
            y = x * x[i]
            break
    else:
        y = x + 10
    return y


case(for_else, (X, i64(3)), (Y, i64(2)), (X, i64(0)))


def while_else(x, tries):
    while tries > 0:
        x = x * 0.6
        if x.abs().max() < 0.3:
            break
        tries = tries - 1
    else:
        x = x + 100
    return x, tries


case(while_else, (X, i64(9)), (X, i64(2)), (X, i64(0)))


def nested_triangular(x, w, n):
    for i in range(n):
        inner = x
        for _ in range(i):
            inner = paddle.sin(inner * w)
        x = x * 0.5 + inner
    return x


case(nested_triangular, (X, Y, i64(4)), (X, Y, i64(1)), (X, Y, i64(0)))


def inner_break_leaves_outer_running(x, n):
    total = paddle.zeros([])
    for i in range(n):
        for j in range(4):
            if x[i, j] < 0:
                break
            total = total + x[i, j] ** 2
        total = total * 0.9
    return total


case(inner_break_leaves_outer_running, (f32(3, 4), i64(3)), (f32(3, 4, seed=2), i64(2)), (f32(3, 4), i64(0)))


def loop_inside_branch_inside_loop(x, n):
    for _ in range(n):
        if x.sum() > 2:
            while x.sum() > 1:
                x = x * 0.7
        else:
            x = x * 2 + 0.15
    return x


case(loop_inside_branch_inside_loop, (Y, i64(4)), (Y * 5, i64(1)), (Y, i64(0)))


def python_int_and_float_carried(x):
    steps, rate = 0, 1.0
    while x.abs().sum() > 1:
        x = x - 0.4 * rate * x
        rate *= 0.9
        steps += 1
    return x * rate, steps, rate


case(python_int_and_float_carried, (X * 2,), (X * 0.1,), (Y,), modes="eager static")


def python_bool_ends_loop(x):
    done, negate = False, False
    while not done:
        x = x * 2
        negate = not negate
        if x.abs().max() > 5:
            done = True
    return -x if negate else x


case(python_bool_ends_loop, (X,), (X * 2,), (X * 10,))


def accumulator_starts_as_python_zero(x, n):
    loss = 0
    for i in range(n):
        loss += (x[i] ** 2).sum()
    return x.mean() + loss


case(accumulator_starts_as_python_zero, (f32(3, 2), i64(3)), (f32(3, 2), i64(1)), (f32(3, 2), i64(0)))


def swap_carried_variables(a, b, n):
    previous = a
    for _ in range(n):
        previous = a
        a, b = b, a * 0.5 + b
    return previous, a, b


case(swap_carried_variables, (X, Y, i64(4)), (X, Y, i64(1)), (X, Y, i64(0)))


def grows_by_concat(x, n):
    for _ in range(n):
        x = paddle.concat([x, (x[-1:] * x.mean())])
    return x


case(grows_by_concat, (Y, i64(3)), (Y, i64(0)), (X + 1, i64(1)))


def integer_only_collatz(n):
    steps = paddle.zeros([], "int64")
    peak = n
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        peak = paddle.maximum(peak, n)
        steps += 1
    return steps, peak


case(integer_only_collatz, (i64([7]),), (i64([1]),), (i64([16]),))


def long_loop_gradient(x, n):
    velocity = paddle.zeros_like(x)
    for _ in range(n):
        velocity = velocity - 0.01 * paddle.sin(x)
        x = x + 0.01 * velocity
    return x, velocity


case(long_loop_gradient, (X, i64(120)), (X, i64(2)), (X, i64(0)))


class SharedLayerRepeated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(3, 3)
        self.stages = nn.LayerList([nn.Linear(3, 3) for _ in range(2)])

    def forward(self, x, n):
        for stage in self.stages:
            for _ in range(n):
                x = x + paddle.tanh(self.step(x))
            x = stage(x)
        return x


case(SharedLayerRepeated, (f32(2, 3), i64(2)), (f32(2, 3), i64(0)), (f32(1, 3, seed=1), i64(3)), train=True)


def first_bound_inside_loop(x, n):
    for i in range(n):
        last = x * i
    return last


case(first_bound_inside_loop, (X, i64(3)), (X, i64(1)), may_refuse=True)
