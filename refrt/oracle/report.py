"""What a check found, for people and as JSON."""

from __future__ import annotations

import json
import math
import re
import textwrap
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from refrt.ir import Node, Region
from refrt.ir.printer import print_attribute
from refrt.ops.control import Composite, If, While
from refrt.oracle.backend import Backend
from refrt.oracle.case import Case, is_copy, own_nodes
from refrt.oracle.judge import Failure, Outcome
from refrt.oracle.truth import CloseCall
from refrt.oracle.walking import Trail, Turn

Verdict = Literal["agrees", "differs", "too close to call", "expected failure", "unsupported"]
SHOWN_CALLS, SHOWN_NUMBERS = 3, 32
_UNPLACED = {
    False: "It did not fail that way again, so no node can be blamed. There may be a race.",
    True: "Only the original files fail. The same program passes in the ops that refrt writes.",
}


@dataclass(frozen=True)
class Finding:
    stage: Literal["forward", "gradient"]
    case: Case
    """What was being checked. For a gradient it may be the backward program."""
    node: Node | None
    """The first wrong node of that case, or None if the fault went away whenever it was looked for."""
    trail: Trail
    reproducer: Case
    failure: Failure
    """How the reproducer fails."""
    symptom: Failure | None
    """How the whole program fails. None if the fault is there, but too slight to show in the results."""
    own_gradients: bool = False
    """Whether it is the backend's own gradient of the reproducer that is wrong, and not its results."""

    @property
    def company(self) -> list[Node]:
        """The other nodes without which the fault does not show."""
        nodes = own_nodes(self.reproducer.program.body)
        return [node for node in nodes if node not in list(filter(self.is_culprit, nodes))[-1:]]

    def is_culprit(self, node: Node) -> bool:
        return self.node is not None and is_copy(node, self.node)

    @property
    def cause(self) -> Literal["op", "fusion", "control flow", "unknown"]:
        if self.node is None:
            return "unknown"
        if any(isinstance(node.op, If | While) for node in (self.node, *self.company)):
            return "control flow"
        return "fusion" if self.company else "op"

    @property
    def title(self) -> str:
        name = self.node.name if self.node else "the program"
        subject = f"the gradient of {name}" if self.own_gradients else name
        if self.cause == "fusion":
            others = sorted({node.name for node in self.company})
            subject += f", together with {', '.join(others) if len(others) <= 4 else 'other ops'}"
        elif self.cause == "control flow" and name not in ("if", "while"):
            subject += ", only in a " + ("loop" if any(n.name == "while" for n in self.company) else "branch")
        return f"{self.failure.kind} in {subject}"

    @property
    def signature(self) -> str:
        """Findings with one signature are taken for one fault."""
        if self.failure.kind != "error" or self.cause == "op":
            return self.title
        # Such an error surfaces at whichever node comes next, so its own words say more.
        return re.sub(r"\d+", "", max(self.failure.message.splitlines(), key=len))

    def __str__(self) -> str:
        lines = [
            self.title + (", in the backward pass" * (self.stage == "gradient" and not self.own_gradients))
        ]
        if self.node is not None:
            file, line, function, _ = self.node.location
            if line or function:  # A saved model has no lines, but has the name of its own op.
                lines.append(str(self.node.location) if line else f"  in the {function} op of {file}")
            lines += [f"  in the layer {self.node.location.layer}"] * bool(self.node.location.layer)
            lines += [f"  {turn}" for turn in reversed(self.trail)]
        if self.symptom is None:
            lines.append("The program's results are within tolerance, but this node by itself is not.")
        if self.node is None:
            return "\n".join(
                [*lines, _indented(self.failure.message), _UNPLACED[self.case.model is not None]]
            )
        size, program = self.reproducer.size, self.reproducer.program
        lines += ["", f"Reproducer ({size} node{'s' * (size != 1)}):"]
        if size <= 20:
            lines.append(_indented(str(program.with_body(_folded(program.body)))))
            for k, (value, array) in enumerate(zip(program.body.arguments, self.reproducer.arrays)):
                numbers = print_attribute(array) if array.size <= SHOWN_NUMBERS else f"{array.size:,} numbers"
                lines.append(f"  input {k}{f' ({value.name})' * bool(value.name)} = {numbers}")
        return "\n".join([*lines, _indented(self.failure.message)])


@dataclass(repr=False)
class Report:
    subject: str
    backend: Backend
    finding: Finding | None = None
    checked: list[str] = field(default_factory=list)
    """The stages that were judged: `"forward"`, and perhaps `"gradient"`."""
    declined: dict[str, str] = field(default_factory=dict)
    """For a stage that the backend does not support, why."""
    close_calls: list[CloseCall] = field(default_factory=list)
    is_undecided: bool = False
    worst: float = 0.0
    """The largest error among the results that agree, as a fraction of its tolerance."""

    def note(self, stage: str, outcome: Outcome) -> None:
        self.checked.append(stage)
        known = [call.node for call in self.close_calls]  # A backward program repeats the forward's.
        self.close_calls += (c for c in outcome.close_calls if not any(is_copy(c.node, k) for k in known))
        self.is_undecided |= outcome.is_undecided
        self.worst = max(self.worst, outcome.worst)

    @property
    def excuse(self) -> str | None:
        """The reason that the backend gives for expecting this finding."""
        if self.finding is None or self.finding.node is None:
            return None
        names = [self.finding.node.name, *(turn.node.name for turn in self.finding.trail)]
        names += [node.name for node in self.finding.company if node.name in ("if", "while")]
        expected = self.backend.expected_failures
        return next((expected[name] for name in names if name in expected), None)

    @property
    def verdict(self) -> Verdict:
        if self.finding:
            return "differs" if self.excuse is None else "expected failure"
        return "unsupported" if not self.checked else "too close to call" if self.is_undecided else "agrees"

    @property
    def ok(self) -> bool:
        """False only for a fault that the backend has not declared."""
        return self.verdict != "differs"

    def __str__(self) -> str:
        lines = [f"{self.subject} on {self.backend.name}: {self.verdict}"]
        if self.finding:
            lines += [f"Expected, because: {self.excuse}"] * (self.excuse is not None)
            return "\n".join([*lines, str(self.finding)])
        if self.checked:
            stages = " and ".join("results" if stage == "forward" else "gradients" for stage in self.checked)
            lines.append(f"Checked the {stages}. The largest error is {self.worst:.0%} of its tolerance.")
        lines += [f"The {stage} program was not checked: {why}" for stage, why in self.declined.items()]
        if self.close_calls:
            lines.append("Too close to call, so that either answer is accepted:")
            lines += [f"  {call}" for call in self.close_calls[:SHOWN_CALLS]]
            lines += [f"  and {len(self.close_calls) - SHOWN_CALLS} more"] * (
                len(self.close_calls) > SHOWN_CALLS
            )
        return "\n".join(lines)

    __repr__ = __str__

    def to_dict(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "backend": self.backend.name,
            "verdict": self.verdict,
            "ok": self.ok,
            "checked": self.checked,
            "declined": self.declined,
            "worst": self.worst,
            "excuse": self.excuse,
            "close_calls": [_place(c.node, c.trail) | {"elements": c.elements} for c in self.close_calls],
            "finding": self.finding and _finding(self.finding),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)


def _folded(region: Region) -> Region:
    """For printing only: without the bodies of composites."""
    nodes = [
        replace(node, regions=[] if isinstance(node.op, Composite) else list(map(_folded, node.regions)))
        for node in region.nodes
    ]
    return Region(region.arguments, nodes, region.results)


def _indented(text: str) -> str:
    return textwrap.indent(text, "  ")


def _finding(finding: Finding) -> dict[str, Any]:
    reproducer = finding.reproducer
    return {
        "title": finding.title,
        "stage": finding.stage,
        "cause": finding.cause,
        "node": finding.node and _place(finding.node, finding.trail),
        "together_with": [node.name for node in finding.company] if finding.node else [],
        "failure": _failure(finding.failure),
        "symptom": finding.symptom and _failure(finding.symptom),
        "reproducer": {
            "nodes": reproducer.size,
            "program": str(reproducer.program),
            "inputs": [{"dtype": x.dtype.name, "shape": np.shape(x)} for x in reproducer.arrays],
        },
    }


def _failure(failure: Failure) -> dict[str, Any]:
    excess = failure.excess if math.isfinite(failure.excess) else None  # JSON has no infinity.
    return vars(failure) | {"excess": excess}


def _place(node: Node, trail: Trail) -> dict[str, Any]:
    location = node.location
    return {"op": node.name, **location._asdict(), "source": location.text, "inside": list(map(_turn, trail))}


def _turn(turn: Turn) -> dict[str, Any]:
    described: dict[str, Any] = {"op": turn.node.name, "line": turn.node.location.line}
    if isinstance(turn.node.op, If):
        described["branch"] = If.region_names[turn.number]
    elif isinstance(turn.node.op, While):
        described["iteration"] = turn.number + 1
    return described
