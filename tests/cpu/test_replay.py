"""A replay is safe by default: with threads, forks, signals, odd arrays and a bad cache."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import refrt
from refrt.ir import INT64
from refrt.ops import effects, indexing, linalg, pointwise
from refrt.runtime import Executable
from refrt.runtime import shelf as shelves
from refrt_kernels import cache
from refrt_kernels.cpu import host
from term_programs import loop, normal, program_of


def compiled(function, *arrays, unknown_sizes=False):
    executable = Executable(program_of(function, *arrays, unknown_sizes=unknown_sizes), "numba")
    return lambda *arrays: executable.run(arrays)[0]


def layer(x, w):
    return pointwise.TANH(linalg.MatMul()(x, w))


def test_earlier_results_and_their_views_survive_later_calls():
    double = compiled(lambda x: x + x, normal(5000))
    kept = [double(np.full(5000, k, np.float32))[k % 2 :: 7][1:] for k in range(12)]
    assert [set(view.tolist()) for view in kept] == [{2 * k} for k in range(12)]


def test_a_result_that_is_kept_survives_while_the_others_of_its_call_are_used_again():
    executable = Executable(program_of(lambda x, y: (x + x, y + y), normal(5000), normal(3)), "numba")
    kept, addresses = [], set()
    for k in range(12):
        large, small = executable.run([normal(5000), np.full(3, k, np.float32)])
        kept.append(small[1:] if k % 2 else small)
        addresses |= {large.ctypes.data} if k > 4 else set()
        del large, small
    assert [array[-1] for array in kept] == [2 * k for k in range(12)] and len(addresses) == 1


def test_results_that_were_dropped_are_used_again_within_a_budget(monkeypatch):
    x = normal(5000)
    double = compiled(lambda x: x + x, x)
    for _ in range(5):
        double(x)
    assert len({id(double(x)) for _ in range(20)}) == 1
    monkeypatch.setattr(shelves, "MAX_KEPT_BYTES", 4 * x.nbytes)
    for function in (functions := [compiled(lambda x: x + x, x) for _ in range(9)]):
        for _ in range(5):
            function(x)
    kept = sum(shelf.nbytes * len(shelf.rows) for shelf in shelves.Shelf.stocked)
    assert functions and 0 < kept <= 4 * x.nbytes


def test_any_layout_is_accepted_but_no_other_shape_or_dtype():
    x = normal(4, 4)
    double = compiled(lambda x: x + x, x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(4, 4)
    for odd in (x.T, x[::-1], np.broadcast_to(x[0], (4, 4)), unaligned):
        np.testing.assert_array_equal(double(odd), odd + odd)
    for wrong in (normal(4, 3), normal(16), x.astype(np.float64)):
        with pytest.raises(ValueError, match=r"argument 0 of the program must be float32\[4, 4\]"):
            double(wrong)


def test_a_new_size_compiles_nothing():
    function = compiled(layer, normal(40, 30), normal(30, 50), unknown_sizes=True)
    function(normal(40, 30), normal(30, 50))
    before = set(host._addresses)
    for rows in (41, 57):
        function(normal(rows, 33), normal(33, 60))
    assert set(host._addresses) - before <= {"serve"}


def test_several_threads_share_one_function():
    w, xs = normal(200, 200), [normal(100, 200) for _ in range(4)]
    function = compiled(layer, xs[0], w)
    expected = [function(x, w).copy() for x in xs]
    with ThreadPoolExecutor(4) as pool:
        agree = pool.map(lambda x, y: all((function(x, w) == y).all() for _ in range(100)), xs, expected)
        assert all(agree)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_run_and_compile():
    x, w = normal(100, 200), normal(200, 200)
    function = compiled(layer, x, w)
    expected = function(x, w)
    if (child := os.fork()) == 0:
        agrees = False
        try:
            signal.alarm(60)
            new = compiled(lambda x: pointwise.ATAN(x) - x, x)(x)
            agrees = (function(x, w) == expected).all() and np.allclose(new, np.arctan(x) - x, atol=1e-6)
        finally:
            os._exit(0 if agrees else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_stops_an_endless_loop(request):
    # A process that a script starts in the background ignores Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    count = compiled(lambda x: loop(lambda x: x > 0, lambda x: (pointwise.ABS(x),), x), np.array(1))
    count(np.array(0))
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        count(np.array(1))
    assert count(np.array(-4)) == -4


def test_a_long_loop_resumes_where_it_paused():
    count = compiled(lambda n: loop(lambda i: i < n, lambda i: (i + 1,), n.constant(0, INT64)), np.array(0))
    assert count(np.array(9_000_000)) == 9_000_000


def test_a_fault_in_a_loop_stops_it_and_names_the_values():
    def function(x, limit):
        def body(i, total):
            small = effects.Check("assert", lambda i: AssertionError(f"i is {i}"))
            x.applier.emit(small, [(i < limit).item, i.item])
            return i + 1, total + indexing.Take(0)(x, i)

        return loop(lambda i, _: i > -1, body, limit.constant(0, INT64), x.sum((0,)))[1]

    run = compiled(function, normal(5), np.array(0))
    with pytest.raises(AssertionError, match="i is 3"):
        run(normal(5), np.array(3))
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        run(normal(5), np.array(9))


def test_a_full_cache_drops_its_oldest_kernels_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("REFRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_FILES", 4)
    cache.folder().mkdir()
    for age, name in enumerate([*(digit * 64 for digit in "01234"), "notes.txt"]):
        (cache.folder() / name).touch()
        os.utime(cache.folder() / name, (0, 1000 - age))
    cache.cached("cpu", "key", lambda: b"new")
    empty = {file.name for file in cache.folder().iterdir() if not file.stat().st_size}
    assert empty == {"0" * 64, "1" * 64, "notes.txt"}


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("REFRT_CACHE_DIR", str(tmp_path))
    assert cache.cached("cpu", "key", lambda: b"first") == b"first"
    assert cache.cached("cpu", "key", lambda: b"unused") == b"first"
    (file,) = cache.folder().iterdir()
    for damage in (b"", file.read_bytes()[:-1], file.read_bytes()[:-1] + b"?"):
        file.write_bytes(damage)
        assert cache.cached("cpu", "key", lambda: b"again") == b"again"
    monkeypatch.setenv("REFRT_CACHE_DIR", str(file))  # No folder can be made there, whoever asks.
    assert cache.cached("cpu", "key", lambda: b"anyway") == b"anyway"


def test_two_processes_fill_one_cache_and_a_third_needs_no_numba(tmp_path):
    script = textwrap.dedent("""
        import sys
        import numpy as np
        from term_programs import check
        print(check(lambda x: x * x + 1, np.arange(3.0))[0], "numba" in sys.modules)
    """)
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = os.environ | {"REFRT_CACHE_DIR": str(tmp_path), "PYTHONPATH": path}

    def start():
        return subprocess.Popen(
            [sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True
        )

    assert all(process.communicate()[0].startswith("[1. 2. 5.]") for process in [start(), start()])
    assert start().communicate()[0] == "[1. 2. 5.] False\n"


@pytest.mark.parametrize("side", [3, 12])
def test_saved_images_keep_their_layout_and_outputs_do_not(side):
    def model(x, w, index):
        y = refrt.tanh(refrt.nn.functional.conv2d(x, w, padding=1))
        return y, refrt.nn.functional.conv2d(y, w).sum() + y[index].sum()

    def gradients(function, index):
        tensors = [refrt.to_tensor(array, stop_gradient=False) for array in arrays]
        y, loss = function(*tensors, refrt.to_tensor(index))
        return y, *refrt.grad(loss + (y * y).sum(), tensors)

    arrays, converted = (normal(2, 8, side, side), normal(8, 8, 3, 3) / 9), refrt.jit.to_static(model)
    for _ in range(4):  # Later calls reuse the saved values' memory.
        found = gradients(converted, 1)
        for ours, eager in zip(found, gradients(model, 1), strict=True):
            np.testing.assert_allclose(ours.numpy(), eager.numpy(), rtol=1e-4, atol=1e-4)
            assert ours._data.flags.c_contiguous
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        gradients(converted, 2)
