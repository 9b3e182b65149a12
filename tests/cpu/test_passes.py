"""What fusion, hoisting and the memory plan achieve, and what they must leave alone."""

import numpy as np
import pytest

from op_samples import assert_close
from random_programs import random_program
from refrt.ir import INT64, verify
from refrt.ops import effects, indexing, layout, linalg, pointwise, reductions
from refrt.passes.pipeline import optimise
from refrt.runtime import Executable, Interpreter
from refrt.runtime.capture.stretches import obstacles
from term_programs import branch, check, loop, normal, plan_of, program_of


def fused(function, *arrays):
    return optimise(program_of(function, *arrays))["fused"]


def names(region):
    return [node.name for node in region.nodes if not node.op.is_constant]


@pytest.mark.parametrize("seed", range(40))
def test_every_stage_means_the_same(seed):
    log = []
    program, arguments = random_program(seed, log)
    expected, tags = Interpreter()(program.body, arguments), [tag for tag, _ in log]
    for stage in optimise(program).values():
        verify(stage)
        log.clear()
        for pair in zip(Interpreter()(stage.body, arguments), expected):
            assert_close(*pair, looseness=10)
        assert [tag for tag, _ in log] == tags
        for node in stage.body.walk():
            if node.name == "fused":
                assert len({x.priority for x in node.regions[0].nodes if not x.op.is_constant}) == 1


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("has_callbacks", [False, True])
def test_a_replay_means_the_same(seed, has_callbacks):
    log = []
    program, arguments = random_program(seed, log if has_callbacks else None)
    expected, tags = Interpreter()(program.body, arguments), [tag for tag, _ in log]
    log.clear()
    for pair in zip(Executable(program, "numba").run(arguments), expected):
        assert_close(*pair, looseness=10)
    assert [tag for tag, _ in log] == tags


def test_a_norm_and_a_softmax_are_one_kernel_with_no_temporaries():
    def function(x, gain):
        return reductions.Softmax(1)(reductions.Standardize((1,), 1e-5)(x) * gain)

    plan = plan_of(function, normal(8, 40), normal(40))
    assert (len(plan.launches), plan.arena_bytes) == (1, 0)


def test_a_value_that_leaves_and_comes_back_splits_the_kernel():
    def function(x):
        y = pointwise.TANH(x) + 1
        return pointwise.EXP(linalg.MatMul()(y, x) * 0.1) * y

    assert names(fused(function, normal(4, 4)).body) == ["fused", "matmul", "fused"]
    check(function, normal(4, 4))


def test_nothing_is_fused_across_an_effect():
    def function(x):
        y = x * x
        x.applier.emit(effects.Callback("print", print), [x.item])
        return y + x

    assert names(fused(function, normal(4)).body) == ["multiply", "callback", "add"]


def test_views_launch_nothing():
    def function(x):
        return pointwise.EXP(layout.Slice(0, 1, 2)(x.reshape([6, 4]).transposed()).expand([3, 2, 6]))

    assert [launch.node and launch.node.name for launch in plan_of(function, normal(24)).launches][0] == "exp"
    check(function, normal(24))


def test_only_what_cannot_fail_leaves_a_loop():
    def function(x, w, index, n):
        def body(i, total):
            return i + 1, total + pointwise.EXP(w) + indexing.Take(0)(w, index)

        return loop(lambda i, _: i < n, body, n.constant(0, INT64), x)[1]

    arguments = normal(3), normal(3), np.array(7), np.array(0)
    assert {"exp", "take"} & set(names(fused(function, *arguments).body)) == {"exp"}
    check(function, *arguments)


def test_temporaries_share_memory():
    def chain(x):
        for _ in range(20):
            x = linalg.MatMul()(x, x)
        return x

    assert plan_of(chain, normal(16, 16)).arena_bytes == 2 * 16 * 16 * 4


def test_a_loop_updates_what_it_carries_in_place():
    def function(x):
        return loop(lambda x: x.sum((0,)) < 100, lambda x: (x * x + 1,), x)

    assert len(plan_of(function, normal(5)).commands[-1].body) == 1
    check(function, normal(5))


def test_a_misfit_in_the_branch_not_taken_does_not_raise():
    def function(flag, x, y):
        return branch(flag, lambda: x + y, lambda: -x)

    check(function, np.array(False), normal(2), normal(3), unknown_sizes=True)
    with pytest.raises(ValueError, match="broadcast"):
        check(function, np.array(True), normal(2), normal(3), unknown_sizes=True)


def test_a_loop_may_grow_what_it_carries():
    def function(x):
        return loop(lambda x: x.size(0) < 20, lambda x: (layout.Concat(0)(x, x * 2),), x)

    assert check(function, normal(3), unknown_sizes=True)[0].shape == (24,)


def test_obstacles_say_where_and_why():
    def function(x):
        picked = indexing.Take(0)(x, indexing.Nonzero()(x > 0))
        x.applier.emit(effects.Callback("print", len), [picked.item])
        return picked * 2

    found = obstacles(fused(function, normal(9)))
    assert [obstacle.reason for obstacle in found] == ["a size depends on data", "it calls Python"]
    assert 'File "model.py", line 7' in str(found[0])
    assert not obstacles(optimise(random_program(0)[0])["fused"])
    check(function, normal(9))


def test_a_cheap_value_is_made_again_instead_of_stored():
    def function(x, w):
        half = x * 0.5 - w.sum((0,), keepdim=True)
        return linalg.MatMul()(pointwise.TANH(half), w) * half

    arguments = normal(300, 64), normal(64, 64) / 8
    assert max(len(node.results) for node in fused(function, *arguments).body.nodes) == 1
    check(function, *arguments)


def test_fusion_keeps_the_name_of_what_it_does_not_fuse():
    program = program_of(lambda x: branch(x.sum((0,)) > 0, lambda: x * 2, lambda: -x), normal(3))
    program.body.results[0].name = "hidden"
    assert optimise(program)["fused"].body.results[0].name == "hidden"
