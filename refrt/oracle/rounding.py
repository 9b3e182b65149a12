"""How far a correct implementation of one op may be from the truth, given exact operands.

Every op may round its result. Beyond that it gets a number of rounding units of the *magnitudes that
pass through it*: a dot product that cancels to zero still carries the error of its large terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt.ops import Primitive, linalg, pointwise, reductions, windows
from refrt.ops.creation import Constant, Uniform
from refrt.ops.indexing import Scatter
from refrt.oracle.precision import Arithmetic, Format

LIBRARY = 16
"""Units for a mathematical function. That is 8 ulp or more; CUDA and vector libraries promise up to 4."""
SUMMING = 4
"""Units of the sum of the terms' magnitudes, for adding them up in any order."""

_FUNCTIONS = {"exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
_SATURATING = {"tanh", "sigmoid", "erf"}
_EXACT_ON_SHORT_NUMBERS = {"add", "subtract", "multiply", "sum", "cumsum"}


def allowance(
    op: Primitive, operands: Sequence[Any], y: np.ndarray, dtype: np.dtype[Any], arithmetic: Arithmetic
) -> np.ndarray | None:
    """The error allowed in each element of the float result `y`, or None if it has to be exact."""
    stored, working = arithmetic.stored(dtype), arithmetic.working(dtype)
    if isinstance(op, Constant | Uniform | pointwise.Cast):
        inexact = (stored.round(y) != y) | (abs(y) < stored.smallest) & (y != 0) | (abs(y) > stored.largest)
        return _finite(inexact * (2 * stored.unit * abs(y) + stored.smallest)) if inexact.any() else None
    if op.name in _EXACT_ON_SHORT_NUMBERS and all(_is_short(x, stored) for x in (*operands, y)):
        return None
    if op in (pointwise.ADD, pointwise.SUBTRACT):  # By the operands, so that a compiler may regroup sums.
        error = 2 * stored.unit * (abs(operands[0]) + abs(operands[1]))
    elif (magnitude := _magnitude(op, operands, y)) is None:
        return None
    else:
        error = abs(y) * (2 * stored.unit)
        error += working.unit * magnitude
    if isinstance(op, reductions.Sum | reductions.CumSum) and working.bits == 24:
        error = error + 2 * abs(_running_total(op, operands[0]) - y)
    return _finite(np.maximum(error, stored.smallest, out=np.asarray(error), where=y != 0))


def _magnitude(op: Primitive, operands: Sequence[Any], y: np.ndarray) -> Any:
    """What the op's inner roundings are relative to, times how many units they may come to."""
    x = operands[0] if operands else y
    if op == pointwise.MULTIPLY:
        return 0.0
    if op in (pointwise.DIVIDE, pointwise.SQRT):  # Often done through a reciprocal.
        return 4 * abs(y)
    if op == pointwise.REMAINDER:
        return 2 * abs(x)
    if op == pointwise.POW:  # Often done as exp(b * log(a)).
        return abs(y) * (LIBRARY + 4 * _finite(abs(operands[1] * np.log(abs(x)))))
    if op.name in _SATURATING:  # They are built from one another, so their errors are relative to 1.
        return LIBRARY / 2
    if op.name in _FUNCTIONS:  # Range reduction may move the argument by an ulp.
        nudge = 2.0**-26
        slope = abs(op.reference(x * (1 - nudge), *operands[1:]) - y) / nudge
        return LIBRARY * abs(y) + 2 * _finite(slope)
    if terms := _terms(op, operands, y):
        # Roundings add up like a random walk. They are relative to the partial sums, and those
        # can be half of all the terms' magnitudes even if the terms cancel in the end.
        sizes = op.reference(*(abs(x) if x.dtype.kind == "f" else x for x in operands))
        return (SUMMING + math.sqrt(terms) / 2) * sizes + 2 * math.sqrt(terms) * abs(y)
    if isinstance(op, reductions.Prod | reductions.CumProd):
        return abs(y) * _walk(x.size // max(y.size, 1) if op.name == "prod" else x.shape[op.axis])  # type: ignore[union-attr]
    if isinstance(op, reductions.Softmax | reductions.LogSoftmax):
        peak = x.max(op.axis, keepdims=True, initial=-np.inf)
        units = LIBRARY + _walk(x.shape[op.axis])
        return (
            y * (units + 4 * _finite(peak - x)) if op.name == "softmax" else units + 2 * (abs(x) + abs(peak))
        )
    if isinstance(op, reductions.Standardize):
        return _standardize(op, x, y)
    if isinstance(op, linalg.OnSquareMatrices):
        return _factorisation(op, x, y)
    return None


def _terms(op: Primitive, operands: Sequence[Any], y: np.ndarray) -> int:
    """For an op that adds up elements or products, the most that go into one result. Otherwise 0."""
    match op:
        case reductions.Sum() | reductions.SumTo():
            return operands[0].size // max(y.size, 1)
        case reductions.CumSum():
            return y.shape[op.axis]
        case linalg.MatMul():
            return operands[0].shape[-2 if op.transpose_x else -1]
        case windows.Conv2D():
            return math.prod(operands[1].shape[1:])
        case windows.Conv2DTranspose():
            return len(operands[1]) // op.groups * math.prod(operands[1].shape[2:])
        case windows.Conv2DFilter():
            return len(operands[1]) * math.prod(operands[1].shape[2:])
        case Scatter(accumulate=True) if operands[1].size:
            return 1 + (operands[1].size if op.name == "put" else operands[1].shape[op.axis])
    return 0


def _walk(steps: int) -> float:
    return SUMMING + 2 * math.sqrt(steps)


def _running_total(op: reductions.Sum | reductions.CumSum, x: np.ndarray) -> Any:
    """What the plainest float32 loop gets. On equal terms its errors all lean one way, and it is no fault."""
    if isinstance(op, reductions.CumSum):
        return np.cumsum(x, op.axis, np.float32)
    shape = op.reference(x[tuple(slice(0 if k in op.axes else None) for k in range(x.ndim))]).shape
    if not x.size or not op.axes:
        return op.reference(x)
    rows = np.moveaxis(x, op.axes, range(-len(op.axes), 0)).reshape(math.prod(shape), -1)
    return np.cumsum(rows, 1, np.float32)[:, -1].reshape(shape)


def _standardize(op: reductions.Standardize, x: np.ndarray, y: np.ndarray) -> Any:
    """Both the mean and the variance may be taken in one pass, from the sums of `x` and of its square."""
    if not x.size:
        return 0.0
    crowding = (x * x).mean(op.axes, keepdims=True) / (x.var(op.axes, keepdims=True) + op.epsilon)
    return _walk(x.size // crowding.size) * (np.sqrt(crowding) + abs(y) * (1 + crowding))


def _factorisation(op: Primitive, a: np.ndarray, y: np.ndarray) -> Any:
    """Elimination is exact for a matrix that is a few units away. The condition number does the rest."""
    if not y.size or not a.size:
        return 0.0
    if isinstance(op, linalg.Cholesky):
        a = np.tril(a) + np.tril(a, -1).mT
    singular, units = np.linalg.svd(_finite(a), compute_uv=False), SUMMING * a.shape[-1]
    if isinstance(op, linalg.Det):
        return units * singular[..., 0] * singular[..., :-1].prod(-1) + abs(y) * LIBRARY
    condition = (singular[..., 0] / singular[..., -1])[..., None, None]
    return units * condition * abs(y).max(-2, keepdims=True)


def _is_short(x: np.ndarray, stored: Format) -> bool:
    """Counters and masks hold numbers with so few bits that no arithmetic rounds them."""
    if x.size and x.flat[0] * 256 % 1:  # Nearly always, one look is enough.
        return False
    return bool(((x * 256 % 1 == 0) & (abs(x) < 2**15) & (stored.round(x) == x)).all())


def _finite(x: Any) -> np.ndarray:
    is_finite = np.isfinite(x)
    return np.asarray(x) if is_finite.all() else np.where(is_finite, x, 0.0)
