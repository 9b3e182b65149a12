"""Conditionals whose outcome depends on tensor values, on Python values, or on both."""

import numpy as np

import refrt as paddle
import refrt.nn.functional as F
from casekit import case, f32, i64
from refrt import nn


def vec(*values):
    return np.array(values, dtype=np.float32)


POS, NEG = vec(0.7, 1.9, 0.4), vec(-1.2, -0.3, -2.1)
BIG, MIXED = vec(4.5, 3.2, 6.1), vec(1.3, -0.6, 0.2)


def if_else_two_variables(x, y):
    if x.sum() > 0:
        a, b = x * y, paddle.exp(y)
    else:
        a, b = x - y, paddle.sin(x)
    return a + b, a


case(if_else_two_variables, (POS, MIXED), (NEG, MIXED), (BIG, NEG))


def if_without_else(x):
    norm = paddle.linalg.norm(x)
    if norm > 3:
        x = x * (3 / norm)
    return x


case(if_without_else, (BIG,), (POS,), (NEG * 2,))


def elif_ladder(x):
    level = x.mean()
    if level > 3:
        y = paddle.log(x)
    elif level > 0.8:
        y = x**2
    elif level > 0:
        y = -x
    else:
        y = paddle.exp(x)
    return y * level


case(elif_ladder, (BIG,), (POS,), (MIXED,), (NEG,))


def nested_with_branch_local_temporaries(x, y):
    if x.min() > 0:
        t = x * y
        if t.sum() > 0:
            u = paddle.sqrt(x)
            out = t + u
        else:
            out = t * t
    else:
        out = y
        if y.max() < 0:
            w = paddle.tanh(y)
            out = out * w
    return out + x


case(nested_with_branch_local_temporaries, (POS, BIG), (POS, NEG), (NEG, NEG), (MIXED, POS))


def nested_ternary(x):
    y = x * 2 if x.max() > 4 else (x + 1 if x.min() > 0 else x * x)
    return y * (0.5 if y.sum() > 10 else -1.5)


case(nested_ternary, (BIG,), (POS,), (NEG,))


def and_guards_an_index(x, i):
    # Evaluating the right operand when the left is false reads out of bounds.
    if i < x.shape[0] and paddle.gather(x, i.reshape([1])).sum() > 0:
        return x * 3
    return x - 1


case(and_guards_an_index, (MIXED, i64(0)), (MIXED, i64(1)), (MIXED, i64(50)))


def or_not_combination(x, y):
    if not x.sum() > 0 or (y.max() > 4 and not y.min() < 0):
        z = x * y
    else:
        z = x + y
    return z


case(or_not_combination, (NEG, POS), (POS, BIG), (POS, MIXED))


def and_or_yield_an_operand(a, b):
    return (a or b) * 2, (a and b) * 3


case(and_or_yield_an_operand, (vec(1.5), vec(-4.0)), (vec(0.0), vec(2.5)), (vec(0.5), vec(0.0)))


def chained_comparison(x):
    if 0 < x.mean() < x.max() - 0.5 <= 3:
        return paddle.cos(x)
    return x * 0.5


case(chained_comparison, (POS,), (BIG,), (NEG,), (vec(1.0, 1.1, 1.2),))


def guard_clauses(x):
    if x.max() < 0:
        return paddle.zeros_like(x), x.sum()
    y = F.relu(x)
    if y.sum() > 10:
        return y / y.sum(), y.max()
    y = y * y
    return y, y.mean()


case(guard_clauses, (NEG,), (BIG,), (MIXED,))


def inner_return_falls_through(x):
    y = x + 1
    if x.sum() > 0:
        y = y * 2
        if x.min() > 3:
            return y - 10
        y = paddle.sin(y)
    return y * x


case(inner_return_falls_through, (BIG,), (POS,), (NEG,))


def untaken_branch_would_be_nan(x):
    # Running both arms and selecting would put NaN in the gradient.
    if x.min() > 0:
        y = paddle.sqrt(x) + paddle.log(x)
    else:
        y = x * x
    return y


case(untaken_branch_would_be_nan, (POS,), (NEG,), (vec(0.0, 1.0, -2.0),))


def optional_argument(x, bias=None, mode="sum"):
    if bias is not None and bias.sum() > 0:
        x = x + bias
    if mode == "sum":
        return x.sum()
    return x.max() if mode in ("max", "top") else None


case(
    optional_argument, (POS,), (POS, BIG, "max"), (POS, NEG, "sum"), (POS, None, "skip"), modes="eager static"
)


def python_flag_changes_between_calls(x, double, power):
    if double:
        x = x * 2
    if power > 1 and x.sum() > 0:
        x = x**power
    return x


case(
    python_flag_changes_between_calls,
    (POS, True, 2),
    (POS, False, 3),
    (NEG, True, 2),
    (POS, True, 1),
    modes="eager static",
)


def python_scalars_chosen_by_tensor(x):
    if x.sum() > 0:
        scale, shift, flipped = 0.25, 3, False
    else:
        scale, shift, flipped = -2.0, 7, True
    y = x * scale + shift
    if flipped:
        y = paddle.flip(y, [0])
    return y


case(python_scalars_chosen_by_tensor, (POS,), (NEG,))


def none_placeholder_filled_on_both_arms(x):
    result = None
    if x.mean() > 0:
        result = paddle.sqrt(x)
    else:
        result = x.abs()
    return x if result is None else result + 1


case(none_placeholder_filled_on_both_arms, (POS,), (NEG,))


def match_on_tensor_with_guard(x, op):
    match op:
        case 0:
            y = x + 1
        case 1 | 2 if x.sum() > 0:
            y = x * x
        case _:
            y = -x
    return y


case(match_on_tensor_with_guard, (POS, i64(0)), (POS, i64(2)), (NEG, i64(1)), (POS, i64(5)))


def walrus_in_condition(x):
    if (peak := x.abs().max()) > 2:
        x = x / peak
    elif (total := x.sum()) > 1.5:
        x = x - total
    return x + peak


case(walrus_in_condition, (BIG,), (POS,), (MIXED,))


def assert_only_on_taken_branch(x):
    assert x.ndim == 1, "expected a vector"
    if x.sum() > 0:
        assert x.min() > 0, "log needs positive input"
        return paddle.log(x)
    return x * 2


case(assert_only_on_taken_branch, (POS,), (NEG,))


def raise_on_branch_never_taken(x):
    if paddle.isnan(x).any():
        raise ValueError("input has NaN")
    return x * 2 if x.sum() > 0 else x / 2


case(raise_on_branch_never_taken, (POS,), (NEG,))


def truthiness_of_numbers_and_bools(x, count, flag):
    if count:
        x = x / count.astype("float32")
    if flag:
        x = x * x
    return x


case(
    truthiness_of_numbers_and_bools,
    (POS, i64(4), np.array([True])),
    (POS, i64(0), np.array([True])),
    (POS, i64(2), np.array([False])),
)


class OneHeadPerCall(nn.Layer):
    def __init__(self):
        super().__init__()
        self.left = nn.Linear(3, 2)
        self.right = nn.Linear(3, 2)

    def forward(self, x):
        if x.mean() > 0:
            y = self.left(x)
        else:
            y = paddle.tanh(self.right(x))
        return y * 2 if self.training else y


case(OneHeadPerCall, (f32(2, 3, mean=2),), (f32(2, 3, mean=-2),), (f32(4, 3, mean=1),))


def bound_on_one_branch_only(x):
    if x.sum() > 0:
        extra = x * 3
    if x.sum() > 1:
        x = x + extra
    return x


case(bound_on_one_branch_only, (POS,), (NEG,), (MIXED,), may_refuse=True)


def rank_differs_between_branches(x):
    if x.sum() > 0:
        y = x.unsqueeze(0) * x.unsqueeze(1)
    else:
        y = x * 2
    return y, paddle.full([], y.ndim, "int64")


case(rank_differs_between_branches, (POS,), (NEG,), may_refuse=True)


def string_chosen_by_tensor(x):
    name = "relu" if x.sum() > 0 else "sigmoid"
    return getattr(F, name)(x)


case(string_chosen_by_tensor, (MIXED,), (NEG,), may_refuse=True)
