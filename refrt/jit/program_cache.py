"""The programs of one function, each behind its guards."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from refrt.core import Tensor, devices
from refrt.core.settings import settings
from refrt.jit.dy2static.errors import ConversionError, refusal
from refrt.jit.dy2static.state.guards import Miss
from refrt.jit.dy2static.tracing import TRACING, Traced, Tracing, definition_of, trace_function
from refrt.jit.input_spec import Declared
from refrt.jit.partial_program import PartialProgram

MAX_PROGRAMS = 64
"""Per function. The least recently used goes first."""
CHANGES_BEFORE_INPUT = 2
"""A float, or a counter, that has caused this many traces becomes an input of the next program."""


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    check: Callable[..., Any]
    finish: Callable[..., Any]
    program: PartialProgram


class ProgramCache:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """The most recently used first. The list is replaced and never changed, so readers need no lock."""
        self.trace_count = 0
        self.reasons: deque[str] = deque(maxlen=MAX_PROGRAMS)
        """Why the function was traced again, oldest first."""
        self.last_signature: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        """The arguments of the latest trace, with specs for tensors."""
        self._changes: Counter[str] = Counter()
        self._counters: frozenset[str] = frozenset()
        self._numbers_can_vary = True

    def find(self, function: Any, args: Any, kwargs: Any, backend: str) -> tuple[Entry, Any] | Miss | None:
        """An entry and what its guards found, or else why the latest entry does not fit."""
        entries, first_miss = self.entries, None
        for entry in entries:
            its = entry.program.backend
            found = entry.check(function, args, kwargs) if its == backend else Miss("the backend", its)
            if type(found) is not Miss:
                self.entries = [entry, *(other for other in entries if other is not entry)]
                return entry, found
            first_miss = first_miss or found
        return first_miss

    def get(
        self, function: Any, args: Any, kwargs: Any, backend: str, declared: Callable[[], Declared]
    ) -> tuple[Entry, Any]:
        found = self.find(function, args, kwargs, backend)
        if type(found) is not tuple:
            with TRACING:  # Another thread may have been tracing, or have traced this very call.
                found = self.find(function, args, kwargs, backend)
                if type(found) is not tuple:
                    return self._add(function, args, kwargs, backend, declared(), found)  # type: ignore[arg-type]
        return cast(tuple[Entry, Any], found)

    def _add(
        self, function: Any, args: Any, kwargs: Any, backend: str, declared: Declared, miss: Miss | None
    ) -> tuple[Entry, Any]:
        traced, inputs, _ = self._trace(function, args, kwargs, declared, miss)
        found = traced.check(function, args, kwargs)
        if type(found) is Miss:
            problem = f"Code that is not converted changed what this function reads: {found}."
            raise refusal(problem, "make that change outside the converted function", definition_of(function))
        for tensor in inputs:
            if tensor._track is None:  # Weights and masks come back, and need not be copied for every call.
                tensor._data = devices.dense(tensor._data)
        program = PartialProgram(traced.program, backend, _device(inputs), traced.tensor_count)
        entry = Entry(traced.check, traced.finish, program)
        self.entries = [entry, *self.entries[: MAX_PROGRAMS - 1]]
        self._note(traced, miss)
        return entry, found

    def _trace(self, function: Any, args: Any, kwargs: Any, declared: Declared, miss: Miss | None) -> Tracing:
        # Ints stay constants unless the function counts them up, because most are sizes or positions.
        if miss and miss.path in self._counters:  # The guards stopped at the first, but all have moved.
            self._changes.update(self._counters)
        elif miss and miss.kind is float:
            self._changes[miss.path] += 1
        varying = frozenset(path for path, count in self._changes.items() if count >= CHANGES_BEFORE_INPUT)
        if varying and self._numbers_can_vary:
            try:
                return trace_function(function, args, kwargs, declared, varying)
            except (ConversionError, TypeError, ValueError):  # The code needs the number itself.
                self._numbers_can_vary = False
        return trace_function(function, args, kwargs, declared)

    def _note(self, traced: Traced, miss: Miss | None) -> None:
        self.trace_count += 1
        self._counters = traced.counters
        if miss:
            self.reasons.append(str(miss))


def _device(inputs: list[Tensor]) -> str:
    on_host = all(type(tensor._data) is np.ndarray for tensor in inputs)
    return settings.device if on_host else "gpu"
