"""Threads skip their meetings only where that is safe.

Real threads would show a missed dependency only now and then. Here five imagined threads each do their whole
share of a phase in turn, first to last or last to first, and even the smallest kernel is shared.
"""

import random

import numpy as np
import pytest

from refrt.ops import indexing, layout, linalg, pointwise, reductions, windows
from refrt.runtime.cpu.assembler import Assembly
from refrt_kernels.cpu import layout as at
from refrt_kernels.cpu import rows, source
from refrt_kernels.cpu.threads import POOL
from term_programs import check, loop, normal, plan_of

MATMUL, FLIP = linalg.MatMul(), layout.Transpose((1, 0))


@pytest.fixture(params=["forwards", "backwards"])
def in_turn(request, monkeypatch):
    monkeypatch.setattr(POOL, "threads", 5)
    monkeypatch.setattr(source, "WORTH_A_THREAD", 1)
    monkeypatch.setattr(rows, "WORTH_SHARING", 1)
    append = Assembly.instruction

    def backwards(self, kind, *words):
        if kind == at.RUN:
            start, length, threads, cycles = words
            words = start + (threads - 1) * length, -length, threads, cycles
        return append(self, kind, *words)

    if request.param == "backwards":
        monkeypatch.setattr(Assembly, "instruction", backwards)
    POOL.boxes[0, at.OWNED] = 1  # As if another Python thread had the helpers.
    yield
    POOL.boxes[0, at.OWNED] = 0


def phases_of(function, *arrays, monkeypatch):
    """For each phase, the number of threads of each of its kernels."""
    monkeypatch.setattr(POOL, "threads", 2)
    found, end = [], Assembly.end_phase

    def noting(self):
        found.extend([[len(call.shares) for call in self._phase.calls]] if self._phase else [])
        end(self)

    monkeypatch.setattr(Assembly, "end_phase", noting)
    Assembly(plan_of(function, *arrays))
    return found


def test_a_chain_of_rows_is_one_phase(monkeypatch):
    arrays = normal(400, 64), normal(64, 64)
    assert phases_of(lambda x, w: pointwise.TANH(MATMUL(x, w)), *arrays, monkeypatch=monkeypatch) == [[2, 2]]


def test_threads_meet_before_one_reads_the_rows_of_another(monkeypatch):
    arrays = normal(400, 64), normal(64, 400)
    assert phases_of(lambda x, w: MATMUL(w, pointwise.TANH(x)), *arrays, monkeypatch=monkeypatch)[0] == [2]


STEPS = [
    lambda x, y: pointwise.TANH(MATMUL(x, y)),
    lambda x, y: MATMUL(FLIP(x), y) * 0.1,
    lambda x, y: MATMUL(x, FLIP(y)) * 0.1,
    lambda x, y: reductions.Softmax(1)(x) + y,
    lambda x, y: reductions.Softmax(0)(x) + y,
    lambda x, y: x - FLIP(y),
    lambda x, y: layout.Slice(0, 39, 40, -1)(x) + y,
    lambda x, y: layout.Concat(0)(layout.Slice(0, 13, 27)(x), layout.Slice(0, 0, 13)(y)),
    lambda x, y: layout.SetSlice(0, 5)(x, layout.Slice(0, 20, 17)(y)),
    lambda x, y: indexing.Take(0)(x, 39 - x.arange(40)),
    lambda x, y: reductions.CumSum(0)(x) * 0.1,
    lambda x, y: layout.Transpose((1, 0, 2))(x.reshape([2, 20, 40])).reshape([40, 40]) * y,
]


@pytest.mark.parametrize("seed", range(12))
def test_random_chains(in_turn, seed):
    def chain(*values):
        draw, values = random.Random(seed), list(values)
        for _ in range(14):
            values.append(draw.choice(STEPS)(values[-1], draw.choice(values)))
        return values[-1], draw.choice(values[2:])

    check(chain, normal(40, 40) / 4, normal(40, 40) / 4, looseness=20)


def test_a_recurrence(in_turn):
    def run(h, w, count):
        return loop(lambda h, n: n > 0, lambda h, n: (pointwise.TANH(MATMUL(h, w)) + h, n - 1), h, count)

    check(run, normal(45, 40), normal(40, 40) / 9, np.asarray(4), looseness=10)


@pytest.mark.parametrize(("batch", "groups"), [(5, 1), (3, 16), (1, 1)])
def test_convolutions_in_a_row(in_turn, batch, groups):
    conv = windows.Conv2D((1, 1), ((1, 1), (1, 1)), (1, 1), groups)
    x, w = normal(batch, 16, 7, 9), normal(16, 16 // groups, 3, 3) / 9
    check(lambda x, w: conv(pointwise.TANH(conv(x, w)), w) + x, x, w, looseness=10)
