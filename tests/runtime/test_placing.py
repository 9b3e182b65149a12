"""A tensor that is only padded, joined or reshaped is made in its place, with no copy."""

import numpy as np
import pytest

from refrt.ops import indexing, layout, linalg, pointwise, windows
from refrt_kernels.description import Load, Nest, Store
from term_programs import branch, check, loop, normal, plan_of

MATMUL, TANH, JOIN = linalg.MatMul(), pointwise.TANH, layout.Concat(1)
CONV = windows.Conv2D((1, 1), ((1, 1), (2, 0)), (1, 1), 1)


def copies(function, *arrays):
    """How many kernels only copy a tensor. Those that fill with a number do not count."""
    nests = [x.kernel for x in plan_of(function, *arrays).launches if isinstance(x.kernel, Nest)]
    return sum(list(map(type, x.steps)) == [Load, Store] and any(x.reads[0].strides) for x in nests)


def heads(x, w):
    return MATMUL(layout.Transpose((0, 2, 1, 3))(MATMUL(x, w)).reshape([2, 5, 48]), w.reshape([48, 3]))


def residual(x, w):
    y = TANH(CONV(x, w))
    return CONV(y, w) + y


def dense_block(x, y):
    x = TANH(x)
    for _ in range(3):
        x = JOIN(x, TANH(y + x.sum((1,), keepdim=True)))
    return x


@pytest.mark.parametrize(
    ("function", "shapes", "left"),
    [
        (lambda x, y: JOIN(TANH(x), MATMUL(x, y)), [(7, 12), (12, 9)], 0),
        (lambda x, y: JOIN(x, TANH(y)), [(7, 12), (7, 9)], 1),  # An argument lies where it lies.
        (lambda x: JOIN(y := TANH(x), y), [(7, 12)], 1),
        (lambda x: (JOIN(y := TANH(x), x * x), y), [(7, 12)], 1),  # So does a result.
        (lambda x: JOIN(TANH(x), x * x), [(7, 3)], 2),
        (lambda x: (JOIN(y := TANH(x), x * x), MATMUL(y.reshape([12, 7]), x)), [(7, 12)], 1),
        (lambda x: (JOIN(y := TANH(x), x * x), indexing.ArgSort(1)(y)), [(7, 12)], 1),
        (lambda x: (JOIN(y := TANH(x), x * x), layout.Slice(0, 6, 7, -1)(y) + x), [(7, 12)], 1),
        (lambda x: (JOIN(y := TANH(x), x * x), layout.Slice(1, 2, 4, 3)(y) * 2), [(7, 12)], 0),
        (heads, [(2, 3, 5, 9), (9, 16)], 0),
        (residual, [(2, 8, 5, 6), (8, 8, 3, 3)], 2),  # The argument and the result change their layout.
        (dense_block, [(4, 8), (4, 10)], 0),
    ],
)
def test_copies_go_and_results_stay(function, shapes, left):
    arrays = [normal(*shape) for shape in shapes]
    check(function, *arrays, looseness=10)
    assert copies(function, *arrays) == left


def test_a_piece_that_is_indexed_stays():
    def function(x, index):
        y = TANH(x)
        return JOIN(y, x * x), indexing.Take(0)(y, index)

    check(function, normal(7, 12), np.array([6, 0, 3]))


def test_pieces_across_branches_and_loops():
    def function(x, count):
        y = TANH(x)
        chosen = branch(count > 1, lambda: JOIN(y * 2, y), lambda: JOIN(y, TANH(y)))

        def swap_halves(z, n):
            return JOIN(TANH(layout.Slice(1, 12, 12)(z)), layout.Slice(1, 0, 12)(z) + y), n - 1

        return loop(lambda z, n: n > 0, swap_halves, chosen, count)[0], JOIN(y, x + 1)

    for count in (0, 1, 3):
        check(function, normal(7, 12), np.asarray(count))


def test_a_piece_that_a_loop_only_overwrites():
    def function(x, count):
        last, _ = loop(
            lambda y, n: n > 0, lambda y, n: (x * pointwise.Cast(x.type.dtype)(n), n - 1), x + 5, count
        )
        return JOIN(last, x * x)

    for count in (0, 2):
        check(function, normal(7, 12), np.asarray(count))
