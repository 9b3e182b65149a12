"""Checking a running program's converted calls as they happen, through the run hook."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from refrt.jit.run_hook import hooks, replace_run_impl_guard
from refrt.ops.lists import Items
from refrt.oracle.adapters.own import Numba, Reference
from refrt.oracle.backend import TIMEOUT, Backend
from refrt.oracle.case import Case
from refrt.oracle.checking import Checker, running
from refrt.oracle.report import Report
from refrt.runtime import load_backend
from refrt.runtime.backend import each_array


class ShadowWarning(RuntimeWarning):
    """A shadowed call gave a wrong result. Make it an error with `warnings.simplefilter`."""


class Watcher:
    """Gradients are checked on a program's first call. After a finding, the program is left alone."""

    def __init__(self) -> None:
        self.reports: list[Report] = []
        self.is_sound: dict[Hashable, bool] = {}

    def wants(self, program: Hashable) -> bool:
        return self.is_sound.get(program, True)

    def decline(self, program: Hashable, report: Report) -> None:
        """A program that cannot be checked gets one report, which says why."""
        self.is_sound[program] = False
        self.reports.append(report)

    def check(self, program: Hashable, case: Case, backend: Backend, outputs: Any) -> None:
        report = Checker(backend, gradients=program not in self.is_sound, every_node=False).check(
            case, outputs
        )
        self.is_sound[program] = report.finding is None
        self.reports.append(report)
        if not report.ok:
            warnings.warn(str(report), ShadowWarning, stacklevel=2)


@contextmanager
def shadow(backend: Backend | type[Backend] | str | None = None) -> Iterator[list[Report]]:
    """Check each converted call that this thread makes. The list that it gives grows by a report a call.

    It judges the results that the call really returned, or else what `backend` gets on the same inputs.
    """
    watcher, outer = Watcher(), hooks.innermost

    def hook(run_impl: Any, inputs: list[Any], parameters: list[Any], attrs: Any) -> Any:
        program = run_impl.__self__
        # Copied first, since the run may update a parameter's buffer in place.
        arrays = [np.array(x.numpy()) for x in inputs + parameters] if watcher.wants(program) else None
        if outer is None:  # With no state, the call is captured and replayed as it would be with no hook.
            outputs = run_impl(inputs, parameters, (attrs[0], attrs[1] | {"cuda_graph_state": None}))
        else:
            outputs = outer(run_impl, inputs, parameters, attrs)
        if arrays is not None:
            case = Case(program.lowered.traced, arrays)
            own = (Numba if program.backend == "numba" else Reference)(program.device)
            watcher.check(program, case, other or own, None if other else _flat(outputs, program.device))
        return outputs

    with ExitStack() as stack:
        other = None if backend is None else stack.enter_context(running(backend, True, TIMEOUT))
        stack.enter_context(replace_run_impl_guard(hook))
        yield watcher.reports


def _flat(outputs: list[Any], device: str) -> list[np.ndarray]:
    """As `Case.plain` has them: a list is its length, and then its items."""
    download = load_backend("numba" if device == "gpu" else "reference", device).download

    def unpack(x: Any) -> list[np.ndarray]:
        return [np.array(len(x)), *(y for item in x for y in unpack(item))] if isinstance(x, Items) else [x]

    return [x for output in outputs for x in unpack(each_array(download, output._data))]
