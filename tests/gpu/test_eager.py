"""Tensors on the GPU, through the public API."""

import gc

import numpy as np
import pytest

import refrt as paddle


@pytest.fixture(autouse=True)
def on_the_gpu(gpu):
    paddle.set_device("gpu")
    yield
    paddle.set_device("cpu")


def on_both(compute):
    there = compute()
    paddle.set_device("cpu")
    for got, wanted in zip(there, compute(), strict=True):
        assert "gpu" in str(got.place)
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-6)


def test_a_reshaped_tensor_shares_its_block_and_keeps_it():
    x = paddle.to_tensor([1.0, 2.0, 3.0, 4.0]) * 2
    address, square = x.__cuda_array_interface__["data"], x.detach().reshape([2, 2]) + 0
    y = x.reshape([2, 2]).reshape([4, 1])._data
    del x
    gc.collect()
    others = [square * 0 for _ in range(3)]
    assert y.__cuda_array_interface__["data"] == address
    assert address not in [other.__cuda_array_interface__["data"] for other in others]
    assert paddle.Tensor(y).numpy().tolist() == [[2], [4], [6], [8]]


def test_eager_training_matches_the_cpu():
    def train():
        w = paddle.create_parameter([3, 2], "float32")
        w.set_value(np.arange(6, dtype="float32").reshape(3, 2) / 6)
        optimizer = paddle.optimizer.Adam(0.1, parameters=[w])
        for step in range(4):
            x = paddle.to_tensor([[1.0, step, -2.0]])
            paddle.nn.functional.cross_entropy(x @ w, paddle.to_tensor([step % 2])).backward()
            optimizer.step()
            optimizer.clear_grad()
        return [w]

    on_both(train)


def test_a_function_that_is_called_often_becomes_one_kernel(gpu, monkeypatch):
    def compute():
        x = paddle.to_tensor([0.5, -1.0, 2.0], stop_gradient=False)
        y = paddle.nn.functional.gelu(x)
        (slope,) = paddle.grad(y.sum(), x, create_graph=True)
        return [y, slope, *paddle.grad(slope.sum(), x)]

    for _ in range(3):
        compute()
    with monkeypatch.context() as patch:
        patch.setattr("refrt.runtime.gpu.run", None)  # No single op can run.
        paddle.nn.functional.gelu(paddle.to_tensor([0.5, -1.0, 2.0], stop_gradient=False))
    on_both(compute)


def test_a_gradient_rule_runs_as_one_program(monkeypatch):
    x = paddle.to_tensor([0.0, np.log(3)], "float32", stop_gradient=False)
    y, seed = paddle.nn.functional.sigmoid(x), paddle.to_tensor([1.0, 16.0])
    with monkeypatch.context() as patch:
        patch.setattr("refrt.runtime.gpu.run", None)
        y.backward(seed)
    np.testing.assert_allclose(x.grad.numpy(), [0.25, 3], rtol=1e-6)
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward(seed)


def test_such_a_function_still_raises_eager_modes_error():
    scores = paddle.zeros([2, 3])
    for _ in range(4):
        loss = paddle.nn.functional.cross_entropy(scores, paddle.to_tensor([0, 2]))
    with pytest.raises(IndexError, match="index 3") as caught:
        paddle.nn.functional.cross_entropy(scores, paddle.to_tensor([0, 3]))
    assert __file__ not in "".join(getattr(caught.value, "__notes__", []))
    assert float(loss) == pytest.approx(np.log(3))


def test_results_that_are_kept_are_never_written_again():
    step = paddle.jit.to_static(lambda x: [(x @ x + k) @ x for k in range(4)])

    def compute():
        return [step(paddle.full([2, 2], float(k)))[k % 4] for k in range(9)]

    on_both(compute)


@pytest.mark.parametrize("count", [0, 3, 20])
def test_the_gradient_of_a_loop_matches_the_cpu(count):
    @paddle.jit.to_static
    def squash(x, n):
        for _ in range(n):
            x = paddle.tanh(x) * 1.5
        return x

    def compute():
        x = paddle.to_tensor([0.5, -0.01], stop_gradient=False)
        y = squash(x, paddle.to_tensor(count))
        y.sum().backward()
        return [y, x.grad]

    on_both(compute)


def test_a_bad_label_changes_no_weight():
    w = paddle.create_parameter([2, 2], "float32")
    optimizer, before = paddle.optimizer.SGD(0.1, parameters=[w]), w.numpy()

    @paddle.jit.to_static
    def step(x, label):
        paddle.nn.functional.cross_entropy(x @ w, label).backward()
        optimizer.step()

    with pytest.raises(IndexError, match="index 5"):
        step(paddle.ones([2, 2]), paddle.to_tensor([1, 5]))
    np.testing.assert_array_equal(w.numpy(), before)
    step(paddle.ones([2, 2]), paddle.to_tensor([1, 1]))
    assert (w.numpy() != before).all()


@pytest.mark.gpu
def test_numba_reads_a_tensor_in_place():
    from numba import cuda

    x = paddle.arange(6, dtype="float32").reshape([2, 3]) * 2
    np.testing.assert_array_equal(cuda.as_cuda_array(x).copy_to_host(), [[0, 2, 4], [6, 8, 10]])
