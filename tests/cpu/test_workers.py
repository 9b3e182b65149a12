"""Kernels that other processes compile."""

import os
import subprocess
import sys
import textwrap

import loky
import pytest

SCRIPT = textwrap.dedent("""
    import os, sys
    import refrt as paddle
    from refrt_kernels import workers

    workers.LINES_PER_WORKER = 1
    x = paddle.to_tensor([[0.0, 1.0], [2.0, 3.0]])
    print("start", flush=True)
    print(paddle.jit.to_static(lambda x: (x @ x + 1).sum(0))(x).tolist(), "numba" in sys.modules, flush=True)
    if (child := os.fork()) == 0:
        print(paddle.jit.to_static(lambda x: (x.cumsum(0) * x).max(1))(x).tolist(), flush=True)
        os._exit(0)
    os.waitpid(child, 0)
""")


@pytest.mark.parametrize("cache", ["folder", "script.py"], ids=["cached", "unwritable"])
def test_a_script_needs_no_main_guard_and_can_fork(cache, tmp_path, monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    if loky.cpu_count() == 1:
        pytest.skip("needs two cores")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"REFRT_CACHE_DIR": str(tmp_path / cache)}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True, timeout=120)
    assert printed.splitlines() == ["start", "[10.0, 16.0] False", "[1.0, 12.0]"]
