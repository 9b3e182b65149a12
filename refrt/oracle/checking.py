"""One check from start to end: compare, blame, shrink."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from refrt.oracle import shrinking
from refrt.oracle.backend import Backend, Unsupported, arithmetic_of, find_backend
from refrt.oracle.blame import blame_alone, blame_in_place
from refrt.oracle.case import Case
from refrt.oracle.judge import Judge, Outcome
from refrt.oracle.report import Finding, Report
from refrt.oracle.worker import TIMEOUT, Isolated

Stage = Literal["forward", "gradient"]


def check(
    subject: Any,
    /,
    *inputs: Any,
    backend: Backend | type[Backend] | str = "numba",
    gradients: bool = True,
    every_node: bool = True,
    shrink: bool = True,
    isolate: bool = True,
    timeout: float = TIMEOUT,
) -> Report:
    """Judge `backend` on a function, Layer, loaded model or `Program`, called with `inputs`.

    `every_node` also tries each kind of node by itself, where the tolerance is at its tightest.
    `isolate` runs the backend in a child process, which has `timeout` seconds for each program.
    """
    case = Case.of(subject, *inputs)
    with running(backend, isolate, timeout) as runner:
        return Checker(runner, gradients, every_node, shrink).check(case)


@contextmanager
def running(backend: Backend | type[Backend] | str, isolate: bool, timeout: float) -> Iterator[Backend]:
    if not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
    if isolate:
        with closing(Isolated(find_backend(backend), timeout)) as runner:
            yield runner
    else:
        yield find_backend(backend)


@dataclass
class Checker:
    backend: Backend
    gradients: bool = True
    every_node: bool = True
    shrink: bool = True

    def check(self, case: Case, outputs: Any = None) -> Report:
        """`outputs` are the backend's results, if it has already run the case."""
        backend, arithmetic = self.backend, arithmetic_of(self.backend)
        report = Report(case.program.name, backend.backend if isinstance(backend, Isolated) else backend)
        case = case.plain(arithmetic)
        self.stage(report, "forward", Judge(backend), case, outputs)
        if self.gradients and case.is_differentiable and report.checked and not report.finding:
            if backend.differentiates:
                self.stage(report, "gradient", Judge(backend, own_gradients=True), case)
            else:
                self.stage(report, "gradient", Judge(backend), case.backward(case.seeds(arithmetic)))
        return report

    def stage(self, report: Report, stage: Stage, judge: Judge, case: Case, outputs: Any = None) -> None:
        try:
            outcome = judge(case) if outputs is None else judge.assess(case, outputs, judge.truth(case))
        except Unsupported as reason:
            report.declined[stage] = str(reason)
            return
        report.checked.append(stage)
        known = {(call.node.name, call.node.location) for call in report.close_calls}
        report.close_calls += (c for c in outcome.close_calls if (c.node.name, c.node.location) not in known)
        report.is_undecided |= outcome.is_undecided
        report.worst = max(report.worst, outcome.worst)
        report.finding = self.investigate(stage, judge, case, outcome)

    def investigate(self, stage: Stage, judge: Judge, case: Case, outcome: Outcome) -> Finding | None:
        if symptom := outcome.failure():
            blame = blame_alone(judge, case, symptom.kind) or blame_in_place(judge, case, symptom)
            if blame is None:
                return Finding(stage, case, None, (), case, symptom, symptom, judge.own_gradients)
        elif outcome.is_undecided:  # A close call must not cover for a real fault.
            blame = blame_alone(judge, case, "wrong value")
        else:
            blame = blame_alone(judge, case, "wrong value", repeats=0) if self.every_node else None
        if blame is None:
            return None
        reproducer, failure = shrinking.shrink(judge, blame) if self.shrink else (blame.case, blame.failure)
        return Finding(
            stage, case, blame.node, blame.trail, reproducer, failure, symptom, judge.own_gradients
        )
