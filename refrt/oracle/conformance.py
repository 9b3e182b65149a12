"""A fixed suite of small programs, for a backend's own tests."""

from __future__ import annotations

import atexit
import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from refrt.oracle.backend import TIMEOUT, Backend, Unsupported, fitted
from refrt.oracle.checking import Checker, running
from refrt.oracle.draw import Scale, Scope
from refrt.oracle.generation import ATTEMPTS, HEADER, STRUCTURES, Generated, Writer
from refrt.oracle.recipes import RECIPES

VARIANTS = {"small": Scale((2, 3, 4, 5)), "odd": Scale((1, 3, 17, 33)), "empty": Scale((0, 0, 3))}
SPECIAL_VALUES = 0.0, 1e-30, -1e-9, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 40, -120, 1e30, np.inf, -np.inf, np.nan
_UNARY = (
    "abs", "sign", "floor", "ceil", "round", "exp", "expm1", "log", "log1p", "sqrt", "asin", "acos", "atan",
    "tanh", "sigmoid", "erf",
)  # fmt: skip
_BINARY = "add", "multiply", "divide", "maximum", "minimum", "equal", "less_than", "greater_equal"
_AT_SPECIAL_VALUES = {
    **{name: f"paddle.{name}(x)" for name in _UNARY},
    **{name: f"paddle.{name}(x.unsqueeze(1), x)" for name in _BINARY},
    **{name: f"paddle.{name}(x.reshape([-1, 2]), axis=1)" for name in ("sum", "max", "min", "argmax")},
    "relu": "F.relu(x)",
    "softmax": "F.softmax(x.reshape([-1, 2]))",
}
_PLAIN = "add", "multiply", "scale", "tanh"
"""What goes inside the suite's branches and loops, so that they test nothing but themselves."""
_NEVER_EMPTY = {"det", "cholesky", "max_pool2d", "avg_pool2d", "conv2d", "conv2d_transpose", *STRUCTURES}

CASES = (
    *(
        f"{name}-{variant}"
        for name in (*RECIPES, *STRUCTURES)
        for variant in VARIANTS
        if variant != "empty" or name not in _NEVER_EMPTY
    ),
    *(f"{name}-special" for name in _AT_SPECIAL_VALUES),
)


def conformance_case(name: str, dtype: str = "float32") -> Generated:
    """One of `CASES`. Raises `Unsupported` for the few that float16 cannot have."""
    if name not in CASES:
        raise ValueError(f"the conformance suite has no case {name!r}")
    recipe, _, variant = name.partition("-")
    if variant == "special":
        source = f"{HEADER}\n\ndef program(x):\n    return {_AT_SPECIAL_VALUES[recipe]}\n"
        with np.errstate(over="ignore"):
            return Generated(name, source, [np.array(SPECIAL_VALUES, dtype)], has_gradients=False)
    for attempt in range(10 * ATTEMPTS):
        writer = Writer(
            Scope(f"{name} {attempt}", dtype, VARIANTS[variant]), {*RECIPES, *STRUCTURES} - {*_PLAIN}
        )
        if recipe in STRUCTURES:
            writer.block(1)
            writer.structure(recipe)
        elif not writer.assign(RECIPES[recipe]):
            continue
        generated = writer.finish(name)
        sizes = [array.size for array in generated.arrays]
        trips = [array for array in generated.arrays if array.dtype.kind == "i" and not array.ndim]
        if (0 in sizes if variant == "empty" else max(sizes) > 1) and all(count > 1 for count in trips):
            return generated
    raise Unsupported(f"{name} is not defined for {dtype}")


def lacking(backend: Backend, dtype: str) -> set[str]:
    """The recipes and structures that need something that the backend does not declare."""
    if backend.ops is None and backend.dtypes is None:
        return set()
    lacks = set()
    for name in (*RECIPES, *STRUCTURES):
        try:
            fitted(conformance_case(f"{name}-small", dtype).case.program, backend)
        except Unsupported:
            lacks.add(name)
    return lacks


def conformance_tests(
    backend: Backend | type[Backend] | str,
    dtypes: Sequence[str] = ("float32",),
    *,
    isolate: bool = True,
    timeout: float = TIMEOUT,
) -> Callable[..., Any]:
    """A parametrised pytest function. Give it a name that starts with `test_`.

    What the backend does not declare is skipped. Its `expected_failures` may name ops or cases.
    """
    import pytest  # Only those who call this need it.

    atexit.register((until_exit := ExitStack()).close)

    @functools.cache
    def checker() -> Checker:
        return Checker(until_exit.enter_context(running(backend, isolate, timeout)))

    @pytest.mark.parametrize("dtype", dtypes)
    @pytest.mark.parametrize("name", CASES)
    def test_conformance(name: str, dtype: str) -> None:
        try:
            generated = conformance_case(name, dtype)
        except Unsupported as reason:
            pytest.skip(str(reason))
        report = checker().check(generated.case)
        if report.verdict == "unsupported":
            pytest.skip(report.declined["forward"])
        if report.finding and (excuse := report.excuse or report.backend.expected_failures.get(name)):
            pytest.xfail(excuse)
        if not report.ok:
            pytest.fail(f"{report}\n\n{generated.source}", pytrace=False)

    return test_conformance
