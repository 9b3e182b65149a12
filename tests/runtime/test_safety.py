"""The mistakes that users of CUDA graphs are prone to, none of which can be made here."""

import gc
import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refrt as paddle
from refrt.jit import to_static
from refrt.runtime import executable, load_backend
from refrt.static import InputSpec

F = paddle.nn.functional


def halve_until_small(x):
    while x.sum() > 1:
        x = x / 2
    return x


def test_earlier_outputs_survive_later_calls(device):
    static = to_static(halve_until_small)
    results = [static(paddle.full([2], start)) for start in (0.25, 3.0, 5.0, 7.0, 9.0, 11.0)]
    assert [result[0].item() for result in results] == [0.25, 0.375, 0.3125, 0.4375, 0.28125, 0.34375]


def test_several_forwards_before_one_backward(device):
    static = to_static(lambda x: paddle.exp(x * x))
    inputs = [paddle.to_tensor([k / 4], stop_gradient=False) for k in range(5)]
    sum(static(x) for x in inputs).backward()
    expected = [k / 2 * np.exp(k * k / 16) for k in range(5)]
    np.testing.assert_allclose([x.grad.item() for x in inputs], expected, rtol=1e-5)


def test_dropout_differs_between_replays_and_follows_the_seed(device):
    def drop(x):
        return F.dropout(x, 0.5)

    def masks(function):
        paddle.seed(3)
        return [tuple(function(paddle.ones([40])).tolist()) for _ in range(4)]

    static = to_static(drop)
    assert masks(static) == masks(static) == masks(drop)
    assert len(set(masks(static))) == 4


def test_replaced_and_reloaded_weights_are_seen(device):
    layer, x = to_static(paddle.nn.Linear(2, 1)), paddle.ones([1, 2])
    layer(x), layer(x), layer(x)
    layer.set_state_dict({"weight": np.ones((2, 1), "float32"), "bias": np.ones(1, "float32")})
    assert layer(x).item() == 3
    layer.weight.set_value(np.full((2, 1), 4, "float32"))
    assert layer(x).item() == 9
    layer.bias = paddle.create_parameter([1], "float32", is_bias=True)
    assert layer(x).item() == 8


def test_captured_graphs_are_bounded_and_the_ones_in_use_stay(device, monkeypatch):
    monkeypatch.setattr(executable, "MAX_GRAPHS", 4)
    backend, graphs = load_backend("numba", device), []

    def capture(*arguments, capture=backend.capture):
        replay = capture(*arguments)

        def watched(buffers):
            return replay(buffers)

        graphs.append(weakref.ref(watched))
        return watched

    monkeypatch.setattr(backend, "capture", capture)
    static = to_static(lambda x: x + 1, input_spec=[InputSpec([None])])
    for size in range(3, 13):
        assert static(paddle.ones([2])).tolist() == [2, 2]
        assert static(paddle.ones([size])).tolist() == [2] * size
    gc.collect()
    assert [graph() is not None for graph in graphs] == [True] + [False] * 7 + [True] * 3


def test_several_threads_may_call_one_function(device):
    static = to_static(halve_until_small)
    inputs = [paddle.full([2], float(start)) for start in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: static(x).tolist(), inputs))
    assert results == [halve_until_small(x).tolist() for x in inputs]


def guarded_update(total, table, index, divisor):
    total.add_(paddle.ones([1]))
    picked = table[index]
    quotient = index // divisor
    assert quotient < 2, "too large"
    total.add_(picked)
    return total * 1


@pytest.mark.parametrize(
    "index, divisor, error, line",
    [
        (3, 2, IndexError, "picked = table[index]"),
        (1, 0, ZeroDivisionError, "quotient = index // divisor"),
        (2, 1, AssertionError, 'assert quotient < 2, "too large"'),
    ],
)
def test_a_fault_raises_at_the_users_line_and_corrupts_nothing(device, index, divisor, error, line):
    static, total, table = to_static(guarded_update), paddle.zeros([1]), paddle.to_tensor([10.0, 20.0, 30.0])

    def call(index, divisor):
        return static(total, table, paddle.to_tensor(index), paddle.to_tensor(divisor))

    earlier = [call(0, 1), call(1, 1)]
    with pytest.raises(error) as caught:
        call(index, divisor)
    assert line in "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    assert [x.item() for x in (*earlier, total)] == [11, 32, 32]
    assert call(2, 2).item() == 63


PRELUDE = """
import os, signal, threading
import refrt as paddle

@paddle.jit.to_static
def count_to(x, limit):
    while x.max() < limit:
        x = x + 1
    return x

def count(limit, size=2):
    return count_to(paddle.zeros([size]), paddle.to_tensor(limit))[-1].item()
"""


def start(folder, text, name="script.py", **variables):
    (folder / name).write_text(PRELUDE + textwrap.dedent(text))
    command = [sys.executable, "-u", folder / name]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)


def output(process):
    try:
        return process.communicate(timeout=200)[0].split()
    finally:
        process.kill()


def test_ctrl_c_stops_an_endless_loop_and_the_function_still_works(tmp_path):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        count(2.0), count(2.0)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            count(1e9)  # A float32 stops growing at 2 ** 24.
        except KeyboardInterrupt:
            print("stopped", count(3.0))
    """
    assert output(start(tmp_path, script)) == ["stopped", "3.0"]


def test_a_forked_child_still_runs_on_the_cpu(tmp_path):
    script = """
        large = 1 << 21  # Enough for the parent to start its threads.
        count(2.0, large), count(2.0, large)
        if os.fork() == 0:
            signal.alarm(150)
            print(count(3.0, large), flush=True)
            os._exit(0)
        print(os.wait()[1], count(4.0, large))
    """
    assert output(start(tmp_path, script)) == ["3.0", "0", "4.0"]


def test_a_shared_damaged_or_unwritable_kernel_cache_does_no_harm(tmp_path):
    def run(cache, count=1):
        started = [
            start(tmp_path, "print(count(3.0))", f"{k}.py", REFRT_CACHE_DIR=cache) for k in range(count)
        ]
        return [output(process) for process in started]

    cache = tmp_path / "cache"
    assert run(str(cache), count=2) == [["3.0"], ["3.0"]]
    files = [file for file in cache.rglob("*") if file.is_file()]
    assert len(files) >= 2
    files[0].write_bytes(b"")
    for file in files[1:]:
        file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert run(str(cache)) == [["3.0"]]
    assert run(str(files[0] / "below_a_file")) == [["3.0"]]  # Permissions would not stop a superuser.
