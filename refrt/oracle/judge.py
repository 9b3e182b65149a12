"""Running one case on a backend, and holding what comes out against the truth."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from refrt.ir import Program, TensorType, Value
from refrt.oracle.backend import Backend, Crash, Hang, Unsupported, arithmetic_of, fitted
from refrt.oracle.case import Case
from refrt.oracle.estimate import Estimate, distance
from refrt.oracle.truth import TWINS, CloseCall, Truth, truth_of
from refrt.oracle.walking import MAX_STEPS
from refrt.oracle.worker import describe

Kind = Literal["wrong value", "wrong type", "error", "crash", "hang"]

LARGE = 5_000_000
"""A program whose values have this many elements gets a quarter of the twins, until it seems to fail."""
MARGINAL = 10
"""An error of fewer tolerances than this may be bad luck in the twins. It is measured again, with more."""


@dataclass(frozen=True)
class Failure:
    kind: Kind
    message: str
    output: int | None = None
    excess: float = np.inf
    """The worst error, in tolerances."""
    element: tuple[int, ...] = ()
    """Where that is."""


@dataclass
class Outcome:
    failures: list[Failure] = field(default_factory=list)
    close_calls: list[CloseCall] = field(default_factory=list)
    is_undecided: bool = False
    """Whether the backend took a close call the other way, so that some results could not be judged."""
    worst: float = 0.0
    """The largest error among the results that agree, in tolerances."""

    def failure(self, kind: Kind | None = None) -> Failure | None:
        return next((failure for failure in self.failures if kind in (None, failure.kind)), None)


class Judge:
    """Judges a backend's results or, with `own_gradients`, the gradients that it works out by itself."""

    def __init__(self, backend: Backend, own_gradients: bool = False, is_thrifty: bool = True) -> None:
        self.backend, self.own_gradients, self.is_thrifty = backend, own_gradients, is_thrifty
        self.arithmetic = arithmetic_of(backend)

    def __call__(self, case: Case, limit: int = MAX_STEPS) -> Outcome:
        """Raises `Unsupported`, or whatever the reference raises on this case."""
        if self.own_gradients and not case.is_differentiable:
            return Outcome()
        program, defining = fitted(case.program, self.backend), self.defining(case)
        if self.twins(defining) < TWINS:  # For a large program it pays to do both at once.
            with ThreadPoolExecutor(1) as thread:
                pending = thread.submit(self.truth, defining, limit)
                answer, truth = self.ask(case, program, defining.arrays), pending.result()
        else:  # The truth comes first, so that no backend is given a loop without end.
            truth, answer = self.truth(defining, limit), self.ask(case, program, defining.arrays)
        if not isinstance(answer, Failure):
            return self.assess(defining, answer, truth)
        if answer.kind == "error" and any(result.is_moot for result in truth.results):
            return Outcome([], truth.close_calls, is_undecided=True)  # On the other path, shapes may not fit.
        return Outcome([answer])

    def ask(self, case: Case, program: Program, arrays: Sequence[np.ndarray]) -> Any:
        """The backend's results, or the `Failure` that it met instead."""
        # Copies, since a backend that writes to its inputs must not spoil the next trial.
        arrays, count = [array.copy() for array in arrays], len(case.arrays)
        try:
            if self.own_gradients:
                return self.backend.gradients(program, arrays[:count], arrays[count:])
            if case.model and self.backend.reads_files:
                return self.backend.run_model(case.model, arrays[: len(program.arguments("input"))])
            return self.backend.run(program, arrays)
        except Unsupported:
            raise
        except (Crash, Hang) as error:
            return Failure("crash" if isinstance(error, Crash) else "hang", str(error))
        except Exception as error:
            return Failure("error", describe(error))

    def defining(self, case: Case) -> Case:
        """The case whose results the backend has to match."""
        return case.backward(case.seeds(self.arithmetic)) if self.own_gradients else case

    def truth(self, case: Case, limit: int = MAX_STEPS) -> Truth:
        return truth_of(case.program, case.arrays, self.arithmetic, self.twins(case), limit)

    def twins(self, case: Case) -> int:
        made = sum(result.type.size or 0 for node in case.program.body.walk() for result in node.results)
        return TWINS // 4 if self.is_thrifty and made + sum(x.size for x in case.arrays) > LARGE else TWINS

    def assess(self, case: Case, outputs: Any, truth: Truth) -> Outcome:
        results = case.program.body.results
        outcome = compare(results, outputs, truth)
        marginal = (failure for failure in outcome.failures if failure.excess < MARGINAL)
        if any(truth.results[failure.output or 0].inherited for failure in marginal):
            truth = truth_of(case.program, case.arrays, self.arithmetic, 3 * self.twins(case))
            return compare(results, outputs, truth)
        return outcome


def compare(results: Sequence[Value], outputs: Any, truth: Truth) -> Outcome:
    outcome = Outcome(close_calls=truth.close_calls)
    if not isinstance(outputs, list | tuple) or len(outputs) != len(results):
        got = f"{len(outputs)}" if isinstance(outputs, list | tuple) else f"a {type(outputs).__name__}"
        outcome.failures.append(
            Failure("error", f"the program has a list of {len(results)} results, not {got}")
        )
        return outcome
    for position, (result, actual, estimate) in enumerate(zip(results, outputs, truth.results)):
        failure = _compare_one(outcome, position, result, np.asarray(actual), estimate)
        if failure and estimate.is_moot:
            outcome.is_undecided = True
        elif failure:
            outcome.failures.append(failure)
    return outcome


def _compare_one(
    outcome: Outcome, position: int, result: Value, actual: np.ndarray, estimate: Estimate
) -> Failure | None:
    label = f"result {position} ({result.name})" if result.name else f"result {position}"
    expected, got = (
        TensorType(result.type.dtype, estimate.truth.shape),
        TensorType(actual.dtype, actual.shape),
    )
    if got != expected:
        return Failure("wrong type", f"{label} is {got}, but should be {expected}", position)
    tolerance, error = estimate.tolerance(), distance(actual, estimate.truth)
    with np.errstate(all="ignore"):
        # An overflow to infinity is right, though it is infinitely far from the float64 truth.
        error[np.isinf(actual) & (actual == estimate.truth.astype(actual.dtype))] = 0
        if actual.dtype in (np.float32, np.float64):  # Subnormal numbers and zero stand for one another.
            error[error < np.finfo(actual.dtype).tiny] = 0
        is_open = np.isinf(tolerance)
        excess = np.divide(error, tolerance, out=np.zeros(error.shape), where=(error > 0) & ~is_open)
    outcome.is_undecided |= bool(error[is_open].any())
    worst = float(excess.max(initial=0))
    if worst <= 1:
        outcome.worst = max(outcome.worst, worst)
        return None
    at = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
    allowed = f" ± {tolerance[at]:.2g}" if tolerance[at] else ""
    message = f"{label}: {np.count_nonzero(excess > 1)} of {actual.size} elements are wrong; "
    message += f"{f'at {list(at)} ' if at else ''}it has {actual[at]!s}, "
    message += f"but should have {_shown(estimate.truth[at], actual.dtype)}{allowed}"
    return Failure("wrong value", message, position, worst, at)


def _shown(number: Any, dtype: np.dtype[Any]) -> str:
    with np.errstate(over="ignore"):
        return str(number.astype(dtype))
