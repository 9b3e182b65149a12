"""The vectorised float32 functions, against float64, over every binade."""

import numpy as np
import pytest
from scipy import special

from refrt.ops import pointwise
from refrt.runtime import Executable
from term_programs import program_of

TINY = np.finfo(np.float32).tiny
EVERYWHERE = np.arange(0, 2**32, 4099, dtype=np.int64).astype(np.uint32).view(np.float32)
EDGES = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 88.72283, 88.72284, -103.9, -104, 3.4e38])
X = np.concatenate([EVERYWHERE, np.linspace(-20, 20, 200_001, dtype=np.float32), EDGES])


def run(op, x):
    return Executable(program_of(op, x), "numba").run([x])[0]


@pytest.mark.parametrize(
    ("op", "exact", "ulps"),
    [
        (pointwise.EXP, np.exp, 1.5),
        (pointwise.LOG, np.log, 1.5),
        (pointwise.EXPM1, np.expm1, 2.5),
        (pointwise.LOG1P, np.log1p, 2),
        (pointwise.SIN, np.sin, 1),
        (pointwise.COS, np.cos, 1),
        (pointwise.TAN, np.tan, 2.5),
        (pointwise.TANH, np.tanh, 6),
        (pointwise.ERF, special.erf, 7),
        (pointwise.SIGMOID, special.expit, 7),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_within_a_few_units_in_the_last_place(op, exact, ulps):
    with np.errstate(all="ignore"):
        truth = exact(X.astype(np.float64))
        rounded, actual = truth.astype(np.float32), run(op, X)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    if op == pointwise.SIGMOID:  # Like `1 / (1 + exp(-x))` in float32, it gives 0 where exp overflows.
        assert (actual[truth < TINY] <= TINY).all()
        finite &= truth >= TINY
    errors = abs(actual[finite] - truth[finite]) / np.spacing(abs(rounded[finite]))
    assert errors.max() <= ulps


@pytest.mark.parametrize("op", [pointwise.TANH, pointwise.ERF], ids=["tanh", "erf"])
def test_odd_functions_keep_the_sign_of_zero_and_stop_at_one(op):
    y = run(op, X)[~np.isnan(X)]
    x = X[~np.isnan(X)]
    assert (np.signbit(y) == np.signbit(x)).all()
    assert abs(y).max() == 1
    assert (abs(y[abs(x) > 10]) == 1).all()


@pytest.mark.parametrize(
    ("op", "exact"), [(pointwise.SIN, np.sin), (pointwise.COS, np.cos)], ids=["sin", "cos"]
)
def test_angles_next_to_a_quarter_turn(op, exact):
    x = np.float32([*np.arange(1, 100_000) * (np.pi / 2), 16367173 * 2.0**72])
    np.testing.assert_allclose(run(op, x), exact(x.astype(np.float64)), rtol=3e-7)


@pytest.mark.parametrize("name", ["EXPM1", "LOG1P", "SIN", "TAN"])
def test_zero_keeps_its_sign(name):
    y = run(getattr(pointwise, name), np.float32([0, -0.0] * 20))
    assert not y.any()
    assert np.signbit(y).tolist() == [False, True] * 20


def test_exact_values():
    zero = np.zeros(20, np.float32)
    assert run(pointwise.EXP, zero).tolist() == [1] * 20
    assert run(pointwise.SIGMOID, zero).tolist() == [0.5] * 20
    assert run(pointwise.LOG, zero + 1).tolist() == [0] * 20
