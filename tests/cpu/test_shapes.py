"""The paths that only larger or odder shapes take: tiles and their edges, threads, layouts, split sums."""

import random

import numpy as np
import pytest

from refrt.ops import indexing, layout, linalg, pointwise, reductions, windows
from refrt.runtime.cpu.assembler import cpu_kernel
from refrt_kernels.cpu import host
from refrt_kernels.cpu.abreast import with_rows_abreast
from refrt_kernels.cpu.threads import POOL
from term_programs import check, normal, plan_of


@pytest.fixture(params=["this", "another"])
def machine(request, monkeypatch):
    """Tiles and jobs are cut to suit the processor. Cut for another, they must still be right."""
    if request.param == "another":
        is_wide = host.VECTOR_BYTES == 64
        monkeypatch.setattr(host, "VECTOR_BYTES", 32 if is_wide else 64)
        monkeypatch.setattr(host, "REGISTERS", 16 if is_wide else 32)
        monkeypatch.setattr(POOL, "threads", 1)


@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize(("rows", "depth"), [(1, 130), (17, 5), (101, 801)])
def test_matrix_products(machine, rows, depth, transposes):
    a, b = normal(rows, depth), normal(depth, 333) / np.float32(depth**0.5)
    check(linalg.MatMul(*transposes), *(x.T.copy() if flip else x for x, flip in zip((a, b), transposes)))


def test_a_product_too_large_for_the_caches():
    check(linalg.MatMul(), normal(1031, 401), normal(401, 1027) / 20)


def test_batches_broadcast():
    check(linalg.MatMul(), normal(3, 1, 20, 9), normal(5, 9, 40))


@pytest.mark.parametrize("seed", range(16))
def test_convolutions_and_their_gradients(seed):
    draw = random.Random(seed)
    groups = draw.choice([1, 1, 2, 19])
    depth, count = (1, 1) if groups == 19 else (draw.choice([3, 128]), 17)
    pads = tuple((draw.randint(0, 3), draw.randint(0, 2)) for _ in range(2))
    strides, gaps = ((draw.randint(1, 3), draw.randint(1, 2)) for _ in range(2))
    op = windows.Conv2D(strides, pads, gaps, groups)

    def all_three(x, w):
        y = op(x, w)
        dy = pointwise.TANH(y)
        return y, op.image_gradient(dy, w, x), op.filter_gradient(x, dy, w)

    w = normal(groups * count, depth, draw.randint(1, 3), draw.randint(1, 4)) / np.float32(depth**0.5)
    check(all_three, normal(draw.randint(1, 3), groups * depth, 9, 13), w, looseness=10)


@pytest.mark.parametrize("channels_last", [False, True])
def test_pooling_a_large_image(channels_last):
    window = (2, 2), ((1, 1), (1, 0)), (1, 1), (3, 3)

    def pool(x):
        x = layout.Transpose((0, 3, 1, 2))(x) if channels_last else x
        return windows.MaxPool(*window)(x), windows.MaxPoolIndex(*window)(x)

    check(pool, normal(2, 33, 34, 35).round())


@pytest.mark.parametrize("axes", [(0,), (2,), (0, 1), (0, 2), (0, 1, 2)])
def test_large_reductions(axes):
    check(lambda x: (x.mean(axes), reductions.Standardize(axes, 1e-5)(x)), normal(41, 67, 129))


def test_a_long_sum_is_shared_out_and_stays_accurate():
    x = np.full(3_000_017, 0.1, np.float32)
    assert plan_of(lambda x: x.sum((0,)), x).launches[0].kernel.kept[0] > 8
    check(lambda x: x.sum((0,)), x)


@pytest.mark.parametrize("shape", [(300, 700), (3, 9001), (5000, 3)])
@pytest.mark.parametrize("axis", [0, 1])
def test_rows_of_every_length(shape, axis):
    x = normal(*shape)
    x[1, 2] = np.nan
    check(lambda x: (reductions.Softmax(axis)(x), reductions.ArgMax(axis)(x)), x)


def test_a_result_too_large_for_the_caches():
    check(lambda x, y: x * y + 1, normal(2_200_003), normal(2_200_003))
    check(reductions.Softmax(1), normal(3001, 777))


def test_repeated_indices_from_several_threads():
    index = np.random.default_rng(0).integers(-20, 20, 3000)
    for accumulate in (False, True):
        check(indexing.Put(0, accumulate), normal(20, 100), index, normal(3000, 100))


@pytest.mark.parametrize("shapes", [((4, 1), (4, 5)), ((4, 5), (1, 5)), ((1, 1), (4, 5)), ((0, 5), (1, 5))])
def test_unknown_sizes_may_turn_out_to_broadcast(shapes):
    def function(x, y):
        wave = pointwise.TANH(x)
        return wave, wave.sum((1,), keepdim=True) * y + (wave * y).sum((1,), keepdim=True)

    check(function, *(normal(*shape) for shape in shapes), unknown_sizes=True)


@pytest.mark.parametrize("columns", [7, 17, 40, 80, 96, 130])
@pytest.mark.parametrize("rows", [1, 3, 8, 23])
def test_tiles_of_every_shape(machine, rows, columns):
    check(linalg.MatMul(), normal(rows, 9), normal(9, columns))


def test_a_large_transpose():
    check(lambda x, y: y + layout.Transpose((1, 0))(x), normal(300, 270), normal(270, 300))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("axis", "count"), [(0, 9), (1, 5), (1, 0)])
def test_the_first_few_are_picked_without_sorting(axis, count, descending):
    def first(x):
        return layout.Slice(axis, 0, count)(indexing.ArgSort(axis, descending)(x))

    x = normal(9, 50).round()
    x[2, 3] = x[2, 40] = x[7, 3] = np.nan
    check(first, x)
    assert all(getattr(launch.kernel, "name", "") != "argsort" for launch in plan_of(first, x).launches)


@pytest.mark.parametrize("scan", [reductions.CumSum, reductions.CumProd])
@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (1, 6)])
def test_a_scan_of_a_broadcast(scan, shape):
    check(lambda x: tuple(scan(axis)(layout.Expand((5, 6))(x)) for axis in (0, 1)), normal(*shape))


@pytest.mark.parametrize("rows", [4, 64, 259])
def test_a_matrix_times_a_vector_goes_four_rows_abreast(rows):
    a, x = normal(rows, n := 20_000 // rows) / np.float32(n**0.5), normal(n, 1)
    check(linalg.MatMul(), a, x)
    check(linalg.MatMul(False, True), x.T.copy(), a)
    (launch,) = plan_of(linalg.MatMul(), a, x).launches
    assert [nest.kept for nest in with_rows_abreast(launch.kernel)] == [(rows // 4,), (3,)][: 1 + rows % 2]


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)], ids=str)
def test_other_sums_of_a_matrix_and_a_vector(axes):
    check(lambda a, x: pointwise.MAXIMUM(a, x).sum(axes), normal(70, 70), normal(70), looseness=10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1500, 3), (1027, 4), (259, 17), (3, 131, 30)], ids=str)
def test_short_rows_are_turned_on_their_side(shape, dtype):
    def two_results(x, bias):
        y = reductions.Softmax(len(shape) - 1)(pointwise.TANH(x) + bias)
        return y, (y * x).sum((len(shape) - 1,), keepdim=True)

    x, bias = normal(*shape, dtype=dtype), normal(*shape[1:], dtype=dtype)
    x[..., 5, 1] = np.nan
    check(two_results, x, bias)
    assert "transpose(" in cpu_kernel(plan_of(two_results, x, bias).launches[0].kernel).text


def test_short_rows_with_a_costly_value_that_they_all_share():
    def twice(x, bias):
        gain = pointwise.EXP(bias)
        return (x * gain).sum((1,), keepdim=True) * gain + x

    check(twice, normal(500, 11), normal(1, 11), unknown_sizes=True)
