"""The oracle on refrt's own kernels, and shadow mode."""

import numpy as np
import pytest

import refrt as paddle
from refrt import oracle
from refrt.jit import replace_run_impl_guard
from refrt.ops import pointwise

X = np.linspace(-2, 2, 6, dtype="float32").reshape(2, 3)


def test_a_short_campaign():
    campaign = oracle.fuzz("numba", 8, isolate=False)
    assert campaign.counts == {"agrees": 8}, campaign


def test_a_branch_whose_arms_differ_in_size_after_a_list():
    def function(x, y, n):
        items = []
        for _ in range(n):
            items.append(x)
        return y[:1] if paddle.stack(items).sum() < 1 else y

    assert oracle.check(function, X, X, np.array(2), gradients=False, isolate=False).verdict == "agrees"


def test_a_pylayer_gradient_that_knows_other_sizes_than_its_input():
    class Product(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return x * y

        @staticmethod
        def backward(ctx, dz):
            x, y = ctx.saved_tensor()
            return dz * y, dz * x

    specs = [paddle.static.InputSpec(shape) for shape in ([None, 3], [1, None])]
    x, y = (paddle.to_tensor(row[None], stop_gradient=False) for row in X)
    paddle.jit.to_static(lambda x, y: Product.apply(x, y), specs)(x, y).sum().backward()
    np.testing.assert_array_equal([x.grad.numpy(), y.grad.numpy()], [y.numpy(), x.numpy()])


def test_the_gpu_backend(gpu):
    report = oracle.check(lambda x: paddle.tanh(x * 2).sum(1), X, backend=oracle.Numba("gpu"), isolate=False)
    assert (report.verdict, report.backend.name) == ("agrees", "numba (gpu)")


def test_shadow_watches_training_without_changing_it():
    def train():
        paddle.seed(0)
        net = paddle.nn.Sequential(paddle.nn.Linear(3, 2), paddle.nn.Dropout(0.2))
        optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())

        @paddle.jit.to_static
        def step(x):
            loss = net(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return [step(paddle.to_tensor(X)).item() for _ in range(3)]

    with oracle.shadow() as reports:
        losses = train()
    assert [report.verdict for report in reports] == ["agrees"] * 3
    assert losses == train()


def test_shadow_catches_a_kernel_that_goes_wrong_on_later_inputs(monkeypatch):
    monkeypatch.setattr(type(pointwise.ATAN), "formula", "atan(a) if a < 10 else a")
    function = paddle.jit.to_static(lambda x: paddle.atan(x * 3) + 1)
    with oracle.shadow() as reports:
        function(paddle.to_tensor(X))
        with pytest.warns(oracle.ShadowWarning, match="wrong value in atan"):
            function(paddle.to_tensor(X * 100))
        function(paddle.to_tensor(X * 100))
    assert [report.verdict for report in reports] == ["agrees", "differs"]


def test_shadow_with_another_backend_inside_another_hook(folder):
    calls = []

    def counting(run_impl, *arguments):
        calls.append(1)
        return run_impl(*arguments)

    function = paddle.jit.to_static(lambda x: x.tanh(), backend="reference")
    with replace_run_impl_guard(counting), oracle.shadow("hasty:Hasty"), pytest.warns(oracle.ShadowWarning):
        y = function(paddle.to_tensor(X))
    np.testing.assert_array_equal(y.numpy(), np.tanh(X))
    assert calls == [1]
