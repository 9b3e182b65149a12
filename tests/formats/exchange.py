"""Handing files to real Paddle, and getting its answers."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import refrt

HERE = Path(__file__).parent
FIXTURES = HERE / "fixtures"
needs_paddle = pytest.mark.skipif(importlib.util.find_spec("paddle") is None, reason="needs Paddle")


def in_paddle(*arguments):
    command = [sys.executable, HERE / "in_paddle.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]


def give_inputs(folder, *calls):
    for number, arrays in enumerate(calls):
        np.savez(folder / f"inputs{number}.npz", *arrays)


def paddle_outputs(folder, number=0):
    path = folder / f"outputs{number}.npz"
    assert path.exists(), (folder / "error.txt").read_text()[-1500:]
    return list(np.load(path).values())


def flat(result):
    if isinstance(result, list | tuple | dict):
        return [x for item in (result.values() if isinstance(result, dict) else result) for x in flat(item)]
    return [result.numpy() if isinstance(result, refrt.Tensor) else result]


def assert_same(actual, expected, tolerance=1e-4):
    for a, b in zip(flat(actual), flat(expected), strict=True):
        scale = np.abs(b[np.isfinite(b)]).max(initial=0.1) if b.dtype.kind == "f" else 0
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale * 0.2, strict=True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")
