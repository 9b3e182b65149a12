import random

import numpy as np
import pytest

from random_programs import random_program
from refrt.ir import FLOAT32, Builder, TensorType
from refrt.ops import effects, layout, pointwise, reductions
from refrt.runtime import POLICIES, Interpreter, peak_bytes, schedule
from refrt.runtime.scheduler import Policy


def names(region, policy="priority"):
    return [node.name for node in schedule(region, policy)]


def start(*shape):
    builder = Builder()
    return builder, builder.region.add_argument(TensorType(FLOAT32, shape))


def test_the_lowest_number_runs_first_among_ready_nodes_and_ties_go_to_program_order():
    builder, x = start(2)
    for op, priority in [(pointwise.EXP, 1), (pointwise.SIN, 0), (pointwise.COS, 0), (pointwise.TAN, -1)]:
        builder.priority = priority
        last = builder.apply(op, x)
    builder.priority = -5
    builder.apply(pointwise.ADD, last, builder.region.nodes[1].results[0])
    assert names(builder.region) == ["tan", "sin", "add", "cos", "exp"]
    assert names(builder.region, "program") == ["exp", "sin", "cos", "tan", "add"]


def test_a_priority_cannot_reorder_effects():
    builder, x = start(2)
    for description, builder.priority in [("first", 9), ("second", -9)]:
        builder.emit(effects.Callback(description, print), [x])
    assert [node.op.description for node in schedule(builder.region)] == ["first", "second"]


def test_the_critical_path_starts_first():
    builder, x = start(2)
    builder.apply(pointwise.EXP, x)
    builder.apply(pointwise.TAN, builder.apply(pointwise.COS, builder.apply(pointwise.SIN, x)))
    assert names(builder.region, "critical_path") == ["sin", "cos", "exp", "tan"]


def test_least_memory_consumes_each_large_value_before_making_the_next():
    builder, x = start()
    large = [builder.apply(layout.Expand((1000,)), x) for _ in range(4)]
    builder.region.results = [builder.apply(reductions.Sum((0,)), value) for value in large]
    assert names(builder.region, "least_memory") == ["expand", "sum"] * 4
    assert (peak_bytes(builder.region, "program"), peak_bytes(builder.region, "least_memory")) == (
        16004,
        4016,
    )


def test_an_unknown_policy_lists_the_known_ones():
    with pytest.raises(ValueError, match="'fastest'; choose one of priority, program, critical_path"):
        schedule(Builder().region, "fastest")


class Dice(Policy):
    dice = random.Random(0)

    def rank(self, node):
        return self.dice.random()


@pytest.mark.parametrize("seed", range(40))
def test_every_legal_order_gives_the_same_results_and_effects(seed):
    log = []
    program, arguments = random_program(seed, log, length=14)
    outcomes, orders = [], set()
    for policy in [*POLICIES, *[Dice] * 6]:
        log.clear()
        interpreter = Interpreter(policy=policy)
        results = interpreter(program.body, arguments)
        outcomes.append((np.array(results).tolist(), list(log)))
        order = tuple(node for node, _ in interpreter.steps(program.body))
        assert len(order) == len(program.body.nodes)
        assert all(order.index(a) < order.index(b) for a, b in program.graph.edges)
        orders.add(order)
    assert len(orders) > 1
    assert all(outcome == outcomes[0] for outcome in outcomes)
