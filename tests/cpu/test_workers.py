"""Kernels that other processes compile."""

import os
import subprocess
import sys
import textwrap

import loky
import pytest

START = textwrap.dedent("""
    import atexit, os, sys
    from threading import Thread, main_thread
    import refrt as paddle
    from refrt_kernels import workers

    workers.LINES_PER_WORKER = 1
    x = paddle.to_tensor([[0.0, 1.0], [2.0, 3.0]])

    def show(function):
        print(paddle.jit.to_static(function)(x).tolist(), "numba" in sys.modules, flush=True)
""")


@pytest.fixture
def lines_printed_by(tmp_path, monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    if loky.cpu_count() == 1:
        pytest.skip("needs two cores")

    def run(text, cache="folder"):
        (script := tmp_path / "script.py").write_text(START + textwrap.dedent(text))
        environment = os.environ | {"REFRT_CACHE_DIR": str(tmp_path / cache)}
        return subprocess.check_output([sys.executable, script], env=environment, text=True).splitlines()

    return run


@pytest.mark.parametrize("cache", ["folder", "script.py"], ids=["cached", "unwritable"])
def test_a_script_needs_no_main_guard_and_can_fork(cache, lines_printed_by):
    script = """
        print("start", flush=True)
        show(lambda x: (x @ x + 1).sum(0))
        if (child := os.fork()) == 0:
            show(lambda x: ((x.cumsum(0) * x).T @ x).max(1))
            os._exit(0)
        os.waitpid(child, 0)
    """
    start, parent, child = lines_printed_by(script, cache)
    assert (start, parent) == ("start", "[10.0, 16.0] False")
    assert child.startswith("[12.0, 37.0]")


@pytest.mark.parametrize(
    "late",
    ["atexit.register(work)", "Thread(target=lambda: main_thread().join() or work()).start()"],
    ids=["at exit", "in a thread"],
)
def test_kernels_compile_after_the_script_has_ended(late, lines_printed_by):
    script = f"def work(): show(lambda x: (x @ x + 1).sum(0))\n{late}"
    assert lines_printed_by(script) == ["[10.0, 16.0] True"]
