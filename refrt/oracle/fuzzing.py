"""Checking many generated programs, on any executor."""

from __future__ import annotations

import functools
import itertools
import json
import multiprocessing
import os
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cloudpickle

from refrt.oracle.backend import TIMEOUT, Backend, find_backend
from refrt.oracle.checking import Checker, running
from refrt.oracle.conformance import lacking
from refrt.oracle.generation import DTYPES, FLOATS, Generated, generate
from refrt.oracle.recipes import RECIPES
from refrt.oracle.report import Report, Verdict

IN_FLIGHT = 256
"""How many programs are handed to the executor at a time."""


class Trial(NamedTuple):
    seed: int
    verdict: Verdict
    worst: float
    has_gradients: bool
    generated: Generated | None = None
    report: Report | None = None
    """The last two are kept only for a finding."""


class Group(NamedTuple):
    """Findings that look like one fault."""

    title: str
    seeds: list[int]
    report: Report
    """The one with the smallest reproducer."""
    generated: Generated


@dataclass(repr=False)
class Campaign:
    backend: Backend
    trials: list[Trial] = field(default_factory=list)

    @property
    def counts(self) -> Counter[str]:
        return Counter(trial.verdict for trial in self.trials)

    @property
    def ok(self) -> bool:
        return not self.counts["differs"]

    @property
    def groups(self) -> list[Group]:
        """The commonest first."""
        alike: dict[str, list[tuple[int, int, str, Report, Generated]]] = {}
        for seed, *_, generated, report in sorted(self.trials, key=lambda trial: trial.seed):
            if generated and report and (finding := report.finding):
                member = finding.reproducer.size, seed, finding.title, report, generated
                alike.setdefault(finding.signature, []).append(member)
        groups = []
        for members in alike.values():
            _, _, title, report, generated = min(members)
            groups.append(Group(title, [seed for _, seed, *_ in members], report, generated))
        return sorted(groups, key=lambda group: -len(group.seeds))

    def __str__(self) -> str:
        counts = ", ".join(f"{verdict}: {count}" for verdict, count in self.counts.most_common())
        parts = [f"{len(self.trials)} programs on {self.backend.name} ({counts})"]
        for number, (_, seeds, report, _) in enumerate(self.groups, 1):
            listed = ", ".join(map(str, seeds[:8])) + ", ..." * (len(seeds) > 8)
            parts.append(f"--- Finding {number}, with seed{'s' * (len(seeds) > 1)} {listed}\n{report}")
        return "\n\n".join(parts)

    __repr__ = __str__

    def to_json(self) -> str:
        groups = [
            {"title": title, "seeds": seeds, "source": generated.source, "report": report.to_dict()}
            for title, seeds, report, generated in self.groups
        ]
        summary = {
            "backend": self.backend.name,
            "ok": self.ok,
            "programs": len(self.trials),
            "with_gradients": sum(trial.has_gradients for trial in self.trials),
            "verdicts": self.counts,
            "worst": max((trial.worst for trial in self.trials), default=0.0),
        }
        return json.dumps(summary | {"groups": groups}, indent=2)


def fuzz(
    backend: Backend | type[Backend] | str,
    count: int = 100,
    seed: int = 0,
    *,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Callable[[Campaign], object] | None = None,
    dtypes: Sequence[str] | None = None,
    gradients: bool = True,
    shrink: bool = True,
    isolate: bool = True,
    timeout: float = TIMEOUT,
) -> Campaign:
    """Check the programs of seeds `seed` to `seed + count - 1`. Who runs which makes no difference.

    They run on `executor` if there is one, and otherwise in `jobs` local processes.
    `progress` is called after each, with the campaign so far.
    """
    if count < 1 or jobs < 1 or seed < 0:
        raise ValueError("count and jobs must be at least 1, and seed at least 0")
    if executor and jobs > 1:
        raise ValueError("give either jobs or an executor")
    campaign = Campaign(found := find_backend(backend))
    dtypes = _float_dtypes(found, dtypes)
    if (without := lacking(found, dtypes[0])) >= {*RECIPES}:
        raise ValueError(f"{found.name} declares too few ops for any program to be generated")
    seeds, task = range(seed, seed + count), _Task(dtypes, without, gradients, shrink)
    with ExitStack() as stack:
        runner = stack.enter_context(running(found, isolate, timeout))
        if jobs > 1:
            executor = stack.enter_context(ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")))
        if executor:
            remote = functools.partial(_run_elsewhere, task, cloudpickle.dumps(runner))
            trials: Any = stack.enter_context(closing(_spread(executor, remote, seeds)))
        else:
            trials = (task.run(runner, seed) for seed in seeds)
        for trial in trials:
            if trial.report:
                trial.report.backend = found
                trial.generated.register()
            campaign.trials.append(trial)
            if progress:
                progress(campaign)
    campaign.trials.sort(key=lambda trial: trial.seed)
    return campaign


def _float_dtypes(backend: Backend, wanted: Sequence[str] | None) -> Sequence[str]:
    if wanted is None and backend.dtypes is not None:
        wanted = [dtype for dtype in (*DTYPES, "float16") if dtype in backend.dtypes]
    if wanted is not None and not (wanted and {*wanted} <= {*FLOATS}):
        raise ValueError(f"generated programs need dtypes out of {', '.join(FLOATS)}")
    return wanted or DTYPES


@dataclass(frozen=True)
class _Task:
    dtypes: Sequence[str]
    without: Collection[str]
    gradients: bool
    shrink: bool

    def run(self, backend: Backend, seed: int) -> Trial:
        generated = generate(seed, self.dtypes, self.without)
        # These programs are too shallow for a fault to hide in the tolerance, so one run is enough.
        report = Checker(backend, self.gradients, every_node=False, shrink=self.shrink).check(generated.case)
        trial = Trial(seed, report.verdict, report.worst, "gradient" in report.checked)
        return trial._replace(generated=replace(generated), report=report) if report.finding else trial


def _spread(executor: Executor, run: Callable[[int], bytes], seeds: range) -> Generator[Trial, None, None]:
    waiting = iter(seeds)
    pending: set[Future[bytes]] = set()
    try:
        while True:
            pending |= {
                executor.submit(run, seed) for seed in itertools.islice(waiting, IN_FLIGHT - len(pending))
            }
            if not pending:
                return
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            yield from (pickle.loads(future.result()) for future in done)
    finally:
        for future in pending:
            future.cancel()


def _run_elsewhere(task: _Task, packed: bytes, seed: int) -> bytes:
    trial = task.run(_unpacked(packed, threading.get_ident()), seed)
    if trial.report:
        trial.report.backend = Backend()  # By now it may hold things that cannot travel.
    return cloudpickle.dumps(trial)


@functools.lru_cache(maxsize=os.cpu_count())
def _unpacked(packed: bytes, thread: int) -> Backend:
    """Each of an executor's threads keeps its backend, and so its child process, from program to program."""
    return pickle.loads(packed)
