"""Running a program in float64 together with its twins. See `estimate.py` for what those are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refrt.ir import FLOAT64, Node, Program
from refrt.ops import Primitive, lists, pointwise
from refrt.ops.control import If, While
from refrt.ops.layout import Size
from refrt.oracle import decisions
from refrt.oracle.estimate import Estimate, distance
from refrt.oracle.precision import Arithmetic
from refrt.oracle.rounding import allowance
from refrt.oracle.walking import MAX_STEPS, InOrder, Trail, Turn
from refrt.runtime.backend import each_array

TWINS = 8


class CloseCall(NamedTuple):
    """A decision that correct backends may take either way."""

    node: Node
    trail: Trail
    elements: int

    def __str__(self) -> str:
        _, line, function, layer = self.node.location
        where = f" on line {line}" if line else f" in {layer or function}" if function else ""
        count = f" ({self.elements} elements)" if self.elements > 1 else ""
        return ", ".join([f"{self.node.name}{where}{count}", *map(str, reversed(self.trail))])


class Truth(NamedTuple):
    results: list[Estimate]
    close_calls: list[CloseCall]


def truth_of(
    program: Program,
    arrays: Sequence[np.ndarray],
    arithmetic: Arithmetic,
    twins: int = TWINS,
    limit: int = MAX_STEPS,
) -> Truth:
    run = _TwinRun(arithmetic, twins, limit)
    with np.errstate(all="ignore"):
        results = run.run(program.body, [Estimate(run.backend.upload(array)) for array in arrays])
    return Truth(results, list(run.close_calls.values()))


class _TwinRun(InOrder):
    """Its buffers are estimates. The twins always take the true run's path, so they keep in step."""

    def __init__(self, arithmetic: Arithmetic, count: int, limit: int) -> None:
        super().__init__(float64=True, limit=limit)
        self.arithmetic, self.count = arithmetic, count
        self.rng = np.random.default_rng(0)
        self.trail: Trail = ()
        self.close_calls: dict[Node, CloseCall] = {}

    def run_node(self, node: Node, operands: list[Estimate]) -> list[Estimate]:
        if isinstance(node.op, Primitive):
            return [self.primitive(node, node.op, operands)]
        if isinstance(node.op, If):
            results = self.enter(node, 0 if operands[0].truth else 1, operands[1:])
            return _after(_is_unsure(operands[0]), results)
        if isinstance(node.op, While):
            return self.run_loop(node, operands)
        return self.enter(node, 0, operands)

    def run_loop(self, node: Node, operands: list[Estimate]) -> list[Estimate]:
        again, *carried = operands[: 1 + len(node.results)]
        iteration, is_unsure = 0, _is_unsure(again)
        while again.truth:
            again, *carried = self.enter(node, iteration, carried + operands[1 + len(carried) :])
            iteration, is_unsure = iteration + 1, is_unsure or _is_unsure(again)
        return _after(is_unsure, carried)

    def enter(self, node: Node, number: int, operands: list[Estimate]) -> list[Estimate]:
        outer, self.trail = self.trail, (*self.trail, Turn(node, number))
        results = self.run(node.regions[number if isinstance(node.op, If) else 0], operands)
        self.trail = outer
        return results

    def primitive(self, node: Node, op: Primitive, operands: list[Estimate]) -> Estimate:
        if isinstance(op, pointwise.Cast) and op.dtype.kind == "f":
            op = replace(op, dtype=FLOAT64)
        truths, type = [operand.truth for operand in operands], node.results[0].type
        y, is_moot = self.compute(op, truths), any(operand.is_moot for operand in operands)
        try:
            twins = self.in_twins(node, op, operands, y)
        except (ArithmeticError, IndexError, ValueError):  # A disputed index or size led a twin astray.
            twins, is_moot = [], True
        if op == lists.LIST_ADD and type.is_float:
            unit = self.arithmetic.stored(type.dtype).unit
            twins = [
                each_array(lambda x: self.noisy(x, 2 * unit * abs(x)), t) for t in twins or [y] * self.count
            ]
        if isinstance(y, lists.Items) or not type.is_float:
            return Estimate(y, twins, twins, None, is_moot)
        if (allowed := allowance(op, truths, y, type.dtype, self.arithmetic)) is None:
            return Estimate(y, twins, twins, None, is_moot)
        noisy = [self.noisy(twin, allowed) for twin in twins or [y] * self.count]
        largest = self.arithmetic.stored(type.dtype).largest
        if not -largest <= y.min(initial=0) <= y.max(initial=0) <= largest:
            noisy[0] = np.where(abs(y) > largest, y * np.inf, noisy[0])
        return Estimate(y, noisy, twins, allowed, is_moot)

    def compute(self, op: Primitive, operands: Sequence[Any]) -> Any:
        y = op.reference(*operands)
        return y if isinstance(y, lists.Items) else self.backend.upload(np.asarray(y))

    def in_twins(self, node: Node, op: Primitive, operands: list[Estimate], y: Any) -> list[Any]:
        """The op, without error, on each twin's operands. Nothing if they all get the truth."""
        is_exact = not any(operand.twins for operand in operands)
        if decisions.is_decision(op, operands):
            if decisions.is_division(op):
                return self.divisions(node, op, *operands)
            if not is_exact:
                return self.disputed(node, y, decisions.outcomes(op, operands, y, self.count, self.rng))
        if is_exact or isinstance(op, Size | lists.ListLength):
            return []
        twins = [self.compute(op, [operand.twin(k) for operand in operands]) for k in range(self.count)]
        if not isinstance(y, lists.Items) and any(twin.shape != y.shape for twin in twins):
            raise ValueError("the twins disagree on a size")
        return twins

    def divisions(self, node: Node, op: Primitive, a: Estimate, b: Estimate) -> list[np.ndarray]:
        unit = self.arithmetic.stored(node.results[0].type.dtype).unit
        whole = self.compute(pointwise.FLOOR_DIVIDE, [a.truth, b.truth])
        quotients = self.disputed(node, whole, decisions.quotients(a, b, unit, self.count))
        if op == pointwise.FLOOR_DIVIDE:
            return quotients
        twins = [self.compute(op, [a.twin(k), b.twin(k)]) for k in range(self.count)]
        for k, quotient in enumerate(quotients):
            twins[k] = np.where(distance(quotient, whole) > 0, a.truth - quotient * b.truth, twins[k])
        return twins

    def disputed(self, node: Node, y: np.ndarray, twins: list[np.ndarray]) -> list[np.ndarray]:
        """Note a close call, if the twins' answers show one."""
        differs = np.logical_or.reduce([distance(twin, y) > 0 for twin in twins])
        if not differs.any():
            return []
        self.close_calls.setdefault(node, CloseCall(node, self.trail, int(differs.sum())))
        return twins

    def noisy(self, x: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        noise = self.rng.random(x.shape, np.float32)
        noise -= 0.5
        noise *= 2
        nudged = np.asarray(allowed * noise)
        nudged += x
        return nudged


def _is_unsure(condition: Estimate) -> bool:
    return condition.is_moot or condition.is_disputed


def _after(is_unsure: bool, results: list[Estimate]) -> list[Estimate]:
    return [replace(result, is_moot=True) for result in results] if is_unsure else results
