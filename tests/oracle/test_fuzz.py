"""The generator, campaigns on each kind of executor, and the conformance suite."""

import functools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refrt as paddle
from planted_faults import Fault, Planted, spoiled, without_last
from refrt import oracle
from refrt.ir import verify
from refrt.ops import PRIMITIVES
from refrt.oracle.precision import Arithmetic


@pytest.fixture
def hasty(folder):
    return oracle.find_backend("hasty.py:Hasty")


@functools.cache
def case_of(seed):
    return oracle.generate(seed).case


def summary(campaign):
    return [(trial.seed, trial.verdict) for trial in campaign.trials], [g[:2] for g in campaign.groups]


def test_a_seed_gives_the_same_program_in_another_process():
    script = "from refrt import oracle; g = oracle.generate(7); print(g.source, g.arrays, end='')"
    generated = oracle.generate(7)
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True)
        == f"{generated.source} {generated.arrays}"
    )
    assert generated.source != oracle.generate(8).source


def test_generated_programs_are_valid_and_varied():
    cases = [case_of(seed) for seed in range(60)]
    names = {node.name for case in cases for node in case.program.body.walk()}
    assert names >= {"if", "while", "pylayer", "list_append", "matmul", "where", "size"}
    shapes = {array.shape for case in cases for array in case.arrays}
    assert () in shapes and any(0 in shape for shape in shapes) and any(17 in shape for shape in shapes)
    for case in cases:
        verify(case.program)
        assert all(np.isfinite(y).all() for y in oracle.Stepwise().run(case.program, case.arrays))


def stretches(position, axis):
    """This operand has several elements, and is stretched along this axis."""

    def holds(node):
        own, whole = node.operands[position].type, node.results[0].type
        sizes = (1,) * (whole.rank - own.rank) + own.shape
        return whole.rank >= -axis and sizes[axis] == 1 != whole.shape[axis] and own.size != 1

    return holds


def reads(name):
    return lambda node: any(value.producer and value.producer.name == name for value in node.operands)


def longest(node):
    return max(size or 0 for value in node.operands for size in (0, *value.type.shape))


CORNERS = {
    **{
        f"{op} stretches operand {position} along {axis}": (op, stretches(position, axis))
        for op in ("add", "subtract", "multiply")
        for position in (0, 1)
        for axis in (-1, -2)
    },
    **{
        f"{op} of {view}": (op, reads(view))
        for op in ("add", "multiply", "matmul")
        for view in ("transpose", "slice")
    },
    "add after matmul": ("add", reads("matmul")),
    "multiply after conv2d": ("multiply", reads("conv2d")),
    "matmul past a tile": ("matmul", lambda node: longest(node) > 64),
    "a long sum": ("sum", lambda node: longest(node) > 64),
    "add on threads": ("add", lambda node: (node.results[0].type.size or 0) > 16_000),
}


@pytest.mark.parametrize("corner", CORNERS)
def test_the_default_campaign_finds_one_wrong_element_in_a_corner(corner):
    op, holds = CORNERS[corner]
    backend = Planted(Fault(None, op, "", spoiled(without_last), lambda backend, node: holds(node)))
    cases = map(case_of, range(100))
    cases = (c for c in cases if any(x.name == op and holds(x) for x in c.program.body.walk()))
    options = {"every_node": False, "shrink": False, "isolate": False}
    assert any(not oracle.check(case, backend=backend, **options).ok for case in cases)


def test_duplicates_are_grouped(hasty):
    seen = []
    campaign = oracle.fuzz(hasty, 12, isolate=False, progress=lambda so_far: seen.append(len(so_far.trials)))
    (group,) = campaign.groups
    assert (group.title, seen, campaign.ok) == ("wrong value in tanh", list(range(1, 13)), False)
    assert len(group.seeds) == campaign.counts["differs"] > 1
    assert "tanh" in group.report.finding.node.location.text
    assert json.loads(campaign.to_json())["groups"][0]["seeds"] == group.seeds


def test_every_executor_gives_the_same_campaign(hasty):
    options = {"count": 4, "shrink": False, "gradients": False}
    expected = summary(oracle.fuzz(hasty, isolate=False, **options))
    assert expected[1]
    with ThreadPoolExecutor(2) as threads:
        assert summary(oracle.fuzz(hasty, executor=threads, **options)) == expected
    assert summary(oracle.fuzz(hasty, jobs=2, **options)) == expected


def test_a_partial_backend_gets_programs_that_it_can_run():
    class Partial(oracle.Stepwise):
        ops = "add", "subtract", "multiply", "tanh", "relu", "matmul", "sum"

    assert oracle.fuzz(Partial, 15, gradients=False, isolate=False).counts == {"agrees": 15}


def test_the_suite_covers_every_primitive_that_computes():
    names = set()
    for name in oracle.CASES:
        if name.endswith("-small"):
            case = oracle.conformance_case(name).case
            case = [case, case.backward(case.seeds(Arithmetic()))]
            names |= {node.name for each in case for node in each.program.body.walk()}
    assert {name for name, op in PRIMITIVES.items() if op.skeleton} - names <= {"uniform", "sum_to"}


test_the_reference_conforms = oracle.conformance_tests("reference", isolate=False)


def test_the_suite_skips_expects_and_fails(hasty):
    def outcome(name, **declared):
        vars(hasty).update(declared)
        with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
            oracle.conformance_tests(hasty, isolate=False)(name, "float32")
        return raised.type

    assert outcome("tanh-small") is pytest.fail.Exception
    assert outcome("tanh-odd", expected_failures={"tanh-odd": "known"}) is pytest.xfail.Exception
    assert outcome("tanh-small", expected_failures={"tanh": "known"}) is pytest.xfail.Exception
    assert outcome("tanh-small", ops=["add"]) is pytest.skip.Exception


def test_the_exported_suite_needs_no_oracle(tmp_path, monkeypatch):
    monkeypatch.setattr("refrt.runtime.backend._default", "reference")
    folders = list(oracle.export_suite(tmp_path, ["matmul-odd", "while-small"]))
    assert [path.name for path in folders] == [
        "matmul-odd",
        "matmul-odd-gradient",
        "while-small",
        "while-small-gradient",
    ]
    for path in folders:
        inputs, expected, tolerances = (
            np.load(path / f"{name}.npz").values() for name in ("inputs", "expected", "tolerance")
        )
        results = paddle.jit.load(path / "model")(*inputs)
        for y, truth, tolerance in zip(
            results if isinstance(results, list) else [results], expected, tolerances, strict=True
        ):
            assert (abs(y.numpy() - truth) <= tolerance).all() and tolerance.max() < 1e-3
