"""Python values that a tensor decides: objects, the types of numbers, and lists of structured items."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import refrt as paddle
from comparing import MIXED, NEG, POS, agrees, assert_same, names, tensor
from refrt import nn
from refrt.jit import to_static

TRIPS = (POS, 3), (POS, 0), (NEG, 1), (MIXED, 2)


class Phase(enum.Enum):
    COLD, WARM, HOT = range(3)


@agrees(*TRIPS)
def test_function_picked_by_a_branch_or_an_index(x, n):
    activation = paddle.tanh if n > 1 else lambda v: v * 3
    return activation(x), [paddle.sin, paddle.cos, paddle.exp, abs][n](x)


def test_layers_picked_in_a_loop_get_their_own_gradients():
    def deep(layers, x, n):
        for k in range(n):
            x = layers[k](x)
        return x

    converted, seen = to_static(deep), []
    for function in (deep, converted):
        paddle.seed(0)
        layers = nn.LayerList([nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)])
        function(layers, tensor(POS), tensor(2)).sum().backward()
        seen.append([p.grad for p in layers.parameters()])
    assert seen[0][0] is not None and seen[0][-1] is None
    assert_same(*seen)


@agrees(*TRIPS)
def test_state_machine(x, n):
    phase, label = Phase.COLD, None
    for k in range(n):
        if phase is Phase.COLD and x[k] > 0:
            phase, label = Phase.WARM, "warm"
        elif phase == Phase.WARM and x[k] > 1:
            phase, label = Phase.HOT, "hot"
        x = x * (phase.value + 1)
    return x, phase, label, label in ("hot", "cold"), label.upper() if label else "-", label is None


@agrees(*TRIPS)
def test_picked_keys_and_arguments(x, n):
    how, totals = "sum" if n > 1 else "mean", {"sum": 0.0, "mean": 0.0}
    totals[how] += 1
    scale = np.float32(2) if n > 2 else np.float32(3)
    return nn.functional.mse_loss(x, x * scale, reduction=how), totals, totals.get(how), "-" * int(n)


@agrees(*TRIPS)
def test_number_as_a_key(x, n):
    k, table = int(n), {0: x, 1: x * 2, 3: x * 4}
    return k in table, {1: "one"}.get(k, "other"), {2: 0.5}.get(k), table[k]


@agrees(*TRIPS)
def test_total_keeps_the_type_that_python_gives_it(x, n):
    whole, real, loss = 0, 0, 0
    for k in range(n):
        whole, real, loss = whole + (k > 0), real + float(x[k]), loss + x[k]
    return whole, real, loss, loss * 2, loss / 2, loss > 1, f"{real}", isinstance(real, int), type(loss)


@agrees(*TRIPS)
def test_number_on_one_path(x, n):
    return max(x.sum(), 0), True if n > 1 else 2, 1 if n > 2 else 2.5


def test_the_type_of_a_number_costs_nothing_unless_it_shows():
    def scaled(x):
        return x * (2 if x.sum() > 0 else x.max())

    program = to_static(scaled).lower(tensor(POS)).forward
    assert [len(node.results) for node in program.graph if node.name == "if"] == [1]
    assert "maximum" not in names(program)


class Hypothesis(NamedTuple):
    state: paddle.Tensor
    step: int


@dataclass
class Record:
    loss: paddle.Tensor
    notes: dict


@agrees(*TRIPS)
def test_list_of_tuples(x, n):
    beam = [Hypothesis(x, 0)]
    for k in range(n):
        beam.append(Hypothesis(paddle.tanh(beam[-1].state) * x, k + 1))
    beam[0] = Hypothesis(x * 2, 7)
    return beam, sum(state * step for state, step in beam), beam.pop().step, beam[1:]


@agrees(*TRIPS)
def test_list_of_objects_that_hold_dicts_and_strings(x, n):
    log = []
    for k in range(n):
        log.append(Record(x[k] * 2, {"step": k, "sign": "+" if x[k] > 0 else "-", "unit": None}))
    return [record.loss for record in log], [record.notes for record in log]


@agrees(*TRIPS)
def test_tuple_that_grows(x, n):
    states = ()
    for _ in range(n):
        x = paddle.sin(x)
        states += (x,)
    return states, states[1:], len(states), tuple(x * k for k in range(n)), (x, x * 2, x * 3)[:n]


@agrees(*TRIPS)
def test_list_of_numbers(x, n):
    values = [0.5, 1.5]
    for k in range(n):
        values.append(float(k))
    del values[0]
    return paddle.to_tensor(values), 1 in values, 2 in [int(n), 5], 1 << int(n), 9 >> int(n)


@agrees(*TRIPS)
def test_list_of_tuples_is_unzipped(x, n):
    steps = [(x * 1, 0)]
    for k in range(n):
        steps.append((steps[-1][0] * x, k))
    states, counts = zip(*steps)
    return paddle.stack(states), counts, max(counts), min(map(paddle.sum, states))
