"""Every planted fault is caught, blamed on its own node and line, and shrunk."""

import functools
import statistics

import pytest

from planted_faults import FAULTS, Planted, case_of
from refrt import oracle


@functools.cache
def report_of(name):
    return oracle.check(case_of(FAULTS[name].model), backend=Planted(FAULTS[name]), isolate=False)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_blamed_and_reproduced(name):
    fault, report = FAULTS[name], report_of(name)
    finding = report.finding
    assert report.verdict == "differs"
    assert (finding.node.name, finding.stage, finding.cause) == (fault.op, fault.stage, fault.cause)
    assert fault.line in finding.node.location.text
    assert finding.failure.kind in ("wrong value", "wrong type")
    assert finding.reproducer.size <= {"op": 1, "fusion": 3, "control flow": 4}[fault.cause]
    options = {"gradients": False, "shrink": False, "isolate": False}
    assert not oracle.check(finding.reproducer, backend=Planted(fault), **options).ok
    assert oracle.check(finding.reproducer, backend="reference", **options).verdict == "agrees"


def test_reproducers_are_tiny():
    reproducers = [report_of(name).finding.reproducer for name in FAULTS]
    assert statistics.median(case.size for case in reproducers) == 1
    assert statistics.median(sum(array.size for array in case.arrays) for case in reproducers) <= 4


@pytest.mark.parametrize("model", {fault.model: None for fault in FAULTS.values()})
def test_the_same_programs_pass_without_the_faults(model):
    report = oracle.check(case_of(model), backend="reference", isolate=False)
    assert (report.verdict, report.checked) == ("agrees", ["forward", "gradient"])


@pytest.mark.parametrize(
    ("name", "inside"),
    [
        ("in a then branch", [{"op": "if", "branch": "then"}]),
        ("in an else branch", [{"op": "while", "iteration": 1}, {"op": "if", "branch": "else"}]),
        ("from iteration 2", [{"op": "while", "iteration": 2}]),
        ("from iteration 7", [{"op": "while", "iteration": 7}]),
        ("in the last iteration", [{"op": "while", "iteration": 9}]),
        ("rough erf inside gelu", [{"op": "gelu"}]),
    ],
)
def test_the_branch_and_iteration_are_named(name, inside):
    turns = report_of(name).to_dict()["finding"]["node"]["inside"]
    assert [{key: value for key, value in turn.items() if key != "line"} for turn in turns] == inside


def test_a_function_whose_body_holds_a_size_is_cropped_too():
    assert [array.shape for array in report_of("mean over n - 1").finding.reproducer.arrays] == [(2, 1)]


def test_a_fusion_names_its_other_ops():
    assert report_of("three in a row").finding.title == "wrong value in sqrt, together with add, sum"


def test_the_whole_text():
    report = report_of("truncating division")
    file, line, *_ = report.finding.node.location
    assert str(report) == "\n".join([
        "statistics on Planted: differs",
        "wrong value in floor_divide",
        f'  File "{file}", line {line}, in statistics',
        "    buckets = counts // 4",
        "",
        "Reproducer (1 node):",
        "  program reproducer(%counts: i64[1]):",
        "    %0: i64[] = constant(value=4)",
        "    %buckets: i64[1] = floor_divide(%counts, %0)",
        "    return %buckets",
        "  input 0 (counts) = [-6]",
        "  result 0 (buckets): 1 of 1 elements are wrong; at [0] it has -1, but should have -2",
    ])  # fmt: skip
