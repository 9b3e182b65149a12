"""One check from start to end: compare, blame, shrink."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from refrt.oracle.backend import TIMEOUT, Backend, Unsupported, arithmetic_of, find_backend
from refrt.oracle.blame import Blame, blame_alone, blame_in_place
from refrt.oracle.case import Case
from refrt.oracle.judge import MARGINAL, Judge, Outcome
from refrt.oracle.report import Finding, Report
from refrt.oracle.shrinking import Shrunk, shrink_case
from refrt.oracle.truth import TWINS
from refrt.oracle.worker import Isolated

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
    found = find_backend(backend)
    if found.is_isolated:
        found = copy.copy(found)
        vars(found)["timeout"] = timeout
    with (
        closing(Isolated(found, timeout))
        if isolate and not found.is_isolated
        else nullcontext(found) as runner
    ):
        yield runner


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
        if not case.program.body.results:
            report.declined["forward"] = "it has no tensor among its results"
            return report
        self.stage(report, "forward", Judge(backend), case, outputs)
        if self.gradients and case.is_differentiable and report.checked and not report.finding:
            if backend.differentiates:
                self.stage(report, "gradient", Judge(backend, own_gradients=True), case)
            if "gradient" not in report.checked:
                report.declined.pop("gradient", None)
                self.stage(report, "gradient", Judge(backend), case.backward(case.seeds(arithmetic)))
        return report

    def stage(self, report: Report, stage: Stage, judge: Judge, case: Case, outputs: Any = None) -> None:
        def judged() -> Outcome:
            return judge(case) if outputs is None else judge.assess(case, outputs, judge.truth(case))

        try:
            outcome = judged()
        except Unsupported as reason:
            report.declined[stage] = str(reason)
            return
        blame = self.wrong_alone(judge, case, outcome)
        if blame is None and outcome.failure("wrong value") and judge.twins(case) < TWINS:
            judge.is_thrifty = False  # From here on, all rests on the whole program's tolerance.
            outcome = judged()
        report.note(stage, outcome)
        symptom = outcome.failure()
        if blame:
            shrunk = shrink_case(judge, blame) if self.shrink else Shrunk(blame.case, blame.failure, False)
        elif symptom is None:
            return
        elif blame := blame_in_place(judge, case, symptom):
            must_shrink = self.shrink or outcome.close_calls
            shrunk = shrink_case(judge, blame) if must_shrink else Shrunk(blame.case, blame.failure, False)
            # The twins try only some ways of taking many close calls. If every node is right by
            # itself, and the difference cannot be had without a close call, then that is its cause.
            # A case that has not shrunk to the end gets that benefit only if it is barely wrong.
            is_excusable = shrunk.is_minimal or shrunk.failure.excess < MARGINAL
            if is_excusable and judge.truth(judge.defining(shrunk.case)).close_calls:
                report.is_undecided = True
                return
        else:
            shrunk = Shrunk(case, symptom, False)
        node, trail = blame[:2] if blame else (None, ())
        report.finding = Finding(stage, case, node, trail, *shrunk[:2], symptom, judge.own_gradients)

    def wrong_alone(self, judge: Judge, case: Case, outcome: Outcome) -> Blame | None:
        if symptom := outcome.failure():
            return blame_alone(judge, case, symptom.kind)
        if outcome.is_undecided:  # A close call must not cover for a real fault.
            return blame_alone(judge, case, "wrong value")
        return blame_alone(judge, case, "wrong value", repeats=0) if self.every_node else None
