"""Lists inside a captured loop, and updates in place."""

import functools

import numpy as np
import pytest

from refrt.ir import FLOAT32, INT64, ListType
from refrt.ops import indexing, layout, lists, pointwise
from refrt.passes.pipeline import optimise
from refrt.runtime import Executable
from refrt.runtime.capture.plan import launches
from refrt.runtime.capture.stretches import obstacles
from term_programs import check, loop, normal, plan_of, program_of


def waves(x, n):
    """A list of `n` tensors, each made from the one before."""

    def body(i, x, items):
        return i + 1, pointwise.SIN(x) + 1, lists.LIST_APPEND(items, x)

    empty = x.apply(lists.EmptyList(ListType(FLOAT32, x.type.shape)), ())
    return loop(lambda i, *_: i < n, body, n.constant(0, INT64), x, empty)[2]


@pytest.mark.parametrize("count", [0, 1, 16, 17, 300])
def test_a_list_of_any_length_is_captured(count):
    arguments = normal(2, 3), np.array(count)
    fused = optimise(program_of(waves, *arguments))["fused"]
    assert not obstacles(fused)
    assert len(check(waves, *arguments)[0]) == count


def test_older_versions_of_a_list_keep_their_items():
    def function(x, n):
        items = waves(x, n)
        shorter = lists.LIST_POP(items)
        changed = lists.LIST_SET(items, n - 2, -x)
        last = lists.LIST_GET(items, n.constant(-1, INT64))
        return lists.LIST_APPEND(shorter, x * 3), changed, items, last, lists.LIST_LENGTH(shorter)

    check(function, normal(4), np.array(5))


@pytest.mark.parametrize(("axis", "stack"), [(0, True), (2, True), (0, False), (1, False)])
def test_joining(axis, stack):
    def function(x, n):
        return lists.ListJoin(axis, stack)(waves(x, n))

    check(function, normal(2, 3), np.array(20))
    with pytest.raises(ValueError, match="need at least one array"):
        check(function, normal(2, 3), np.array(0))


def test_a_position_past_the_length_raises_though_there_is_room():
    with pytest.raises(IndexError, match="list index out of range"):
        check(lambda x, n: lists.LIST_GET(waves(x, n), n), normal(4), np.array(3))


def test_lists_pass_between_programs_and_outlive_later_calls():
    x = normal(2000)
    forward = Executable(program_of(waves, x, np.array(0)), "numba")
    made = [forward.run([x + count, np.array(count)])[0] for count in (3, 3, 4, 5, 6, 40, 2)]
    first = Executable(
        program_of(lambda items: lists.LIST_GET(items, items.constant(0, INT64)), made[0]), "numba"
    )
    for items in (*made, lists.Items([x + 1])):
        np.testing.assert_array_equal(first.run([items])[0], x + len(items))


@pytest.mark.parametrize("is_scatter", [False, True])
def test_writing_one_row_in_a_loop_copies_nothing_else(is_scatter):
    def function(table, row):
        def body(i, table):
            if is_scatter:
                return i + 1, indexing.Put(0, accumulate=True)(table, i, row)
            return i + 1, layout.SetSlice(0, None)(table, row.reshape([1, 8]), i)

        return loop(lambda i, _: i < 50, body, row.constant(0, INT64), table)[1]

    body = plan_of(function, normal(60, 8), normal(8)).commands[-1].body
    assert max(view.size for launch in launches(body) for view in launch.kernel.writes) == 8
    check(function, normal(60, 8), normal(8))


def test_a_tensor_that_is_needed_later_is_not_overwritten():
    def function(x, row):
        y = pointwise.EXP(x)
        return layout.SetSlice(0, 1)(y, row), y * 2

    check(function, normal(3, 8), normal(1, 8))


@pytest.mark.parametrize("starts", [(0, 2, 4), (0, 2, 2), (0, 4)])
def test_padded_pieces_add_up(starts):
    def function(x, piece):
        padded = (layout.SetSlice(0, start)(x.zeros_like(), piece + start) for start in starts)
        return functools.reduce(pointwise.ADD, padded)

    names = {
        node.name for node in optimise(program_of(function, normal(6, 3), normal(2, 3)))["fused"].body.walk()
    }
    assert ("concat" in names) == (starts == (0, 2, 4))
    check(function, normal(6, 3), normal(2, 3))
