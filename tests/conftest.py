"""Tests that ask for `gpu` run on a card if there is one, and otherwise in Numba's simulator.

Tests *marked* `gpu` are too large for the simulator, or are about the driver, and skip without a card.
"""

import functools
import importlib.util
import os
import threading

import pytest

from refrt import runtime
from refrt.runtime.gpu import device

os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # Tests run side by side, so more processes would compile no faster.


@functools.cache
def card():
    try:
        found = device.current_device()
    except RuntimeError:
        return None
    return found if type(found).__name__ == "Card" else None


@functools.cache
def simulator():
    from refrt.runtime.gpu.simulator import Simulator

    return device._device or Simulator()  # There is one already under NUMBA_ENABLE_CUDASIM=1.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not card():
        pytest.skip("needs a real GPU")


@pytest.fixture
def gpu(monkeypatch):
    if importlib.util.find_spec("numba_cuda") is None:
        pytest.skip("needs numba-cuda")
    chosen = card() or simulator()
    monkeypatch.setattr(device, "_device", chosen)
    monkeypatch.setattr(device, "_threads", threading.local())
    return chosen


@pytest.fixture
def reference_backend():
    """For tests that are about programs and not kernels, and so need not wait for compiling."""
    previous = runtime.get_backend()
    runtime.set_backend("reference")
    yield
    runtime.set_backend(previous)
