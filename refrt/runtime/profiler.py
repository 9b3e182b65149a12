"""Where an interpreted run spends its time, by instruction and by source line."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from refrt.ir import Node, Program
from refrt.runtime.backend import Backend, Buffer, get_backend, load_backend
from refrt.runtime.interpreter import Interpreter


class Event(NamedTuple):
    """One run of one node. Times are in seconds."""

    node: Node
    start: float
    duration: float
    own: float
    """The duration, less that of the nodes inside."""


class Row(NamedTuple):
    node: Node
    calls: int
    seconds: float


@dataclass(frozen=True)
class Profile:
    events: list[Event]
    program: Program
    """What the backend made of the program. The events' nodes are this one's."""

    @property
    def rows(self) -> list[Row]:
        """Each node's own time over all its runs, slowest first."""
        calls = Counter(event.node for event in self.events)
        seconds = dict.fromkeys(calls, 0.0)
        for event in self.events:
            seconds[event.node] += event.own
        return sorted((Row(node, calls[node], seconds[node]) for node in calls), key=lambda row: -row.seconds)

    def __str__(self) -> str:
        total = sum(event.own for event in self.events)
        lines = [f"{'time (us)':>10} {'share':>6} {'calls':>6}  {'instruction':<16} source"]
        for node, calls, seconds in self.rows:
            where = f"{os.path.basename(node.location.file)}:{node.location.line}  {node.location.text}"
            lines.append(f"{seconds * 1e6:10.1f} {seconds / total:6.1%} {calls:6}  {node.name:<16} {where}")
        return "\n".join(lines)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome's trace format, which ui.perfetto.dev opens. Regions nest under their nodes."""
        origin = min((event.start for event in self.events), default=0)
        slices = [
            {
                "name": node.name, "ph": "X", "pid": 1, "tid": 1,
                "ts": (start - origin) * 1e6, "dur": duration * 1e6,
                "args": {**node.location._asdict(), "source": node.location.text},
            }
            for node, start, duration, _ in sorted(self.events, key=lambda event: event.start)
        ]  # fmt: skip
        Path(path).write_text(json.dumps({"traceEvents": slices}))


class _Stopwatch(Interpreter):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.events: list[Event] = []
        self.counted = 0.0

    def run_node(self, node: Node, operands: list[Buffer]) -> list[Buffer]:
        counted, start = self.counted, perf_counter()
        results = super().run_node(node, operands)
        self.backend.synchronize()  # A GPU launch returns before its kernel has run.
        duration = perf_counter() - start
        self.events.append(Event(node, start, duration, own=duration - (self.counted - counted)))
        self.counted = counted + duration
        return results


def profile(
    program: Program, arguments: Sequence[Buffer], backend: str | None = None, device: str = "cpu"
) -> Profile:
    """Time each instruction. The program runs twice, effects included: the first run compiles."""
    stopwatch = _Stopwatch(load_backend(backend or get_backend(), device))
    prepared = stopwatch.backend.prepare(program)
    for _ in range(2):
        stopwatch.events.clear()
        stopwatch(prepared.body, arguments)
    return Profile(stopwatch.events, prepared)
