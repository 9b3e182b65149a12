"""Ops at which the smallest error can change the answer by a whole step.

Random twins would only sometimes land on the other side of a close call. So wherever the other side
is within reach, some twins are sent there on purpose, and whatever follows shows what that costs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt.ops import Primitive, pointwise
from refrt.ops.indexing import ArgSort, SearchSorted
from refrt.ops.reductions import ArgExtreme, ArgMax
from refrt.ops.windows import MaxPoolIndex
from refrt.oracle.estimate import SAFETY, Estimate, spread

_STEPS = pointwise.FLOOR, pointwise.CEIL, pointwise.ROUND, pointwise.SIGN


def is_decision(op: Primitive, operands: Sequence[Estimate]) -> bool:
    if isinstance(op, pointwise.Cast):
        steps = op.dtype.kind != "f"
    elif isinstance(op, pointwise.Pointwise):
        steps = op.gives_bool or op in _STEPS or is_division(op)
    else:
        steps = isinstance(op, ArgExtreme | ArgSort | SearchSorted | MaxPoolIndex)
    return steps and operands[0].truth.dtype.kind == "f"


def is_division(op: Primitive) -> bool:
    """These round a quotient before they decide, so even exact operands can make a close call."""
    return op in (pointwise.FLOOR_DIVIDE, pointwise.REMAINDER)


def outcomes(
    op: Primitive, operands: Sequence[Estimate], y: np.ndarray, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The results in `count` twins, where `y` is the true one."""
    x = operands[0]
    if isinstance(op, pointwise.Pointwise) and op.gives_bool:
        close = _within_reach(op, *operands, y=y, count=count)
        if not close.any():
            return [y] * count
        return [y ^ close, *(y ^ (close & (rng.random(y.shape) < 0.5)) for _ in range(count - 1))]
    reach = _capped(x.reach())
    if isinstance(op, SearchSorted):
        values = operands[1]
        reach = _capped(values.reach()) + reach.max(1, keepdims=True, initial=0)
        return [op.reference(x.truth, values.truth + reach * (-1) ** k) for k in range(count)]
    if isinstance(op, pointwise.Cast) and op.dtype.kind == "b":
        return [y ^ ((abs(x.truth) <= reach) & (reach > 0)), *[y] * (count - 1)]
    upset = _upset(op, x.truth, y)
    pushes = [upset, -upset, *(rng.integers(0, 2, reach.shape, np.int8) * 2 - 1 for _ in range(count - 2))]
    return [np.asarray(op.reference(np.asarray(x.truth + reach * push))) for push in pushes]


def quotients(a: Estimate, b: Estimate, unit: float, count: int) -> list[np.ndarray]:
    """`a // b` in each twin."""
    ratio, whole = np.asarray(a.truth / b.truth), np.floor_divide(a.truth, b.truth)
    reach = SAFETY * spread(ratio, [np.asarray(a.twin(k) / b.twin(k)) for k in range(count)])
    reach = _capped(reach + 4 * unit * abs(ratio) * (np.fmod(a.truth, b.truth) != 0))
    pushed = (np.floor(ratio + reach * (-1) ** k) for k in range(count))
    return [np.where(reach > 0, quotient, whole) for quotient in pushed]


def _within_reach(op: Primitive, a: Estimate, b: Estimate, *, y: np.ndarray, count: int) -> np.ndarray:
    """It is the gap that counts: `x == x.max()` is certain, however unsure each side is."""
    gap = np.asarray(a.truth - b.truth)
    reach = SAFETY * spread(gap, [np.asarray(a.twin(k) - b.twin(k)) for k in range(count)])
    return (reach > 0) & ~(abs(gap) > reach)


def _upset(op: Primitive, x: np.ndarray, y: np.ndarray) -> Any:
    """The direction in which to push each element, to have the best chance of another answer."""
    if isinstance(op, ArgSort):
        return np.argsort(y, op.axis) % 2 * 2 - 1
    push = np.ones(x.shape, np.int8)
    if isinstance(op, ArgExtreme):
        np.put_along_axis(push, np.expand_dims(y, op.axis), -1, op.axis)
        return push if isinstance(op, ArgMax) else -push
    if isinstance(op, MaxPoolIndex) and x.size:
        np.put_along_axis(push.reshape(*x.shape[:2], -1), y.reshape(*x.shape[:2], -1), -1, 2)
    return push


def _capped(reach: np.ndarray) -> np.ndarray:
    return np.nan_to_num(reach, nan=0, posinf=1e300)
