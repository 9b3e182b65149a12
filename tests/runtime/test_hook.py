"""The run hook, the graph states and dispatch keys."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refrt as paddle
from refrt.jit import CUDAGraphState, replace_run_impl_guard, to_static
from refrt.runtime import Executable, load_backend

DISABLE, WARMUP, CAPTURE, REPLAY = CUDAGraphState


def cube(x):
    return x * x * x


def in_state(state, key=0):
    def hook(run_impl, inputs, parameters, attrs):
        graph = {**attrs[1], "cuda_graph_state": state, "cuda_graph_dispatch_key": key}
        return run_impl(inputs, parameters, (attrs[0], graph))

    return replace_run_impl_guard(hook)


@pytest.fixture
def work(device, monkeypatch):
    """Counts captures, replays and interpreted runs. `take()` says what happened since it last was called."""
    counts, backend = Counter(), load_backend("numba", device)

    def counted(name, function):
        def call(*arguments):
            counts[name] += 1
            return function(*arguments)

        return call

    capture = counted("capture", backend.capture)
    monkeypatch.setattr(backend, "capture", lambda *arguments: counted("replay", capture(*arguments)))
    monkeypatch.setattr(Executable, "interpret", counted("interpret", Executable.interpret))

    def take():
        seen = " ".join(sorted(counts.elements()))
        counts.clear()
        return seen

    return take


def test_the_names_are_at_paddles_paths():
    from refrt.jit.dy2static import pir_partial_program, utils

    assert pir_partial_program.replace_run_impl_guard is replace_run_impl_guard
    assert utils.CUDAGraphState is CUDAGraphState
    assert (DISABLE, WARMUP, CAPTURE, REPLAY) == (0, 1, 2, 3)


def test_a_hook_sees_attributes_that_were_prepared_once():
    layer, seen = to_static(paddle.nn.Linear(2, 3)), []

    def hook(run_impl, inputs, parameters, attrs):
        seen.append(attrs)
        assert ([x.shape for x in inputs], sorted(p.shape for p in parameters)) == ([[1, 2]], [[2, 3], [3]])
        return run_impl(inputs, parameters, attrs)

    with replace_run_impl_guard(hook):
        layer(paddle.ones([1, 2])), layer(paddle.ones([1, 2]))
    assert seen[0][0] is seen[1][0]
    assert {"forward_program", "backward_program", "is_test", "program_id"} <= set(seen[0][0])
    assert set(seen[0][1]) == {"cuda_graph_state", "cuda_graph_dispatch_key"}


def test_a_hook_can_change_the_inputs_or_replace_the_run():
    static, x = to_static(cube), paddle.to_tensor([2.0])
    with replace_run_impl_guard(lambda run, inputs, *rest: run([inputs[0] + 1], *rest)):
        assert static(x).item() == 27
        with replace_run_impl_guard(lambda run, inputs, *rest: [-inputs[0]]):
            assert static(x).item() == -2
        assert static(x).item() == 27
    assert static(x).item() == 8


def test_a_guard_ends_on_an_exception_and_stays_in_its_thread():
    static, x = to_static(cube), paddle.to_tensor([2.0])
    with pytest.raises(ZeroDivisionError), replace_run_impl_guard(lambda *_: 1 / 0):
        with ThreadPoolExecutor(1) as pool:
            elsewhere = pool.submit(static, x).result()
        static(x)
    assert elsewhere.item() == static(x).item() == 8


def test_what_each_state_does(work):
    static = to_static(cube)
    steps = [
        (DISABLE, 1, "interpret"), (REPLAY, 1, "interpret"), (WARMUP, 1, "interpret"),
        (CAPTURE, 1, "capture replay"), (CAPTURE, 1, "replay"), (REPLAY, 1, "replay"),
        (REPLAY, 2, "interpret"), (CAPTURE, 2, "capture replay"), (REPLAY, 1, "replay"),
        (DISABLE, 1, "interpret"),
    ]  # fmt: skip
    for number, (state, key, expected) in enumerate(steps):
        with in_state(state, key):
            assert static(paddle.to_tensor([float(number)])).item() == number**3
        assert work() == expected, number


def test_without_a_hook_calls_are_replayed(work):
    static = to_static(cube)
    assert [static(paddle.to_tensor(x)).item() for x in (1.0, 2.0, 3.0)] == [1, 8, 27]
    assert work() == "capture replay replay replay"


def test_a_backward_run_inherits_the_state_and_key_of_its_forward(work):
    static = to_static(cube)
    steps = [
        (WARMUP, 5, "interpret"), (CAPTURE, 5, "capture replay"), (REPLAY, 5, "replay"),
        (REPLAY, 6, "interpret"),
    ]  # fmt: skip
    for state, key, expected in steps:
        x = paddle.to_tensor([2.0], stop_gradient=False)
        with in_state(state, key):
            y = static(x)
        assert work() == expected
        y.backward()
        assert (work(), x.grad.item()) == (expected, 12)


def test_each_effect_happens_once_in_every_state(device, capsys):
    count = paddle.zeros([1])

    @to_static
    def bump(x):
        count.add_(x)
        print("bumped", x.sum())
        return count * 2

    for state in CUDAGraphState:
        with in_state(state):
            assert bump(paddle.ones([1])).item() == 2 * (state + 1)
    assert (count.item(), capsys.readouterr().out.count("bumped")) == (4, 4)


def test_a_key_that_meets_another_shape_still_gives_the_right_answer(device):
    static = to_static(cube, input_spec=[paddle.static.InputSpec([None])])
    for state, size in [(CAPTURE, 2), (REPLAY, 5), (REPLAY, 1), (REPLAY, 2)]:
        with in_state(state, key=7):
            assert static(paddle.full([size], 2.0)).tolist() == [8] * size


def test_an_unknown_state_is_refused():
    with pytest.raises(ValueError, match="9 is not a valid CUDAGraphState"), in_state(9):
        to_static(cube)(paddle.ones([1]))


def test_a_loaded_model_goes_through_the_hook(work, tmp_path):
    layer, x = paddle.nn.Linear(2, 3), paddle.ones([1, 2])
    paddle.jit.save(layer, str(tmp_path / "model"), [paddle.static.InputSpec([None, 2])])
    loaded = paddle.jit.load(str(tmp_path / "model"))
    eager = layer(x).numpy()
    work()
    for state, expected in [(WARMUP, "interpret"), (CAPTURE, "capture replay"), (REPLAY, "replay")]:
        with in_state(state):
            np.testing.assert_allclose(loaded(x).numpy(), eager, rtol=1e-6)
        assert work() == expected
