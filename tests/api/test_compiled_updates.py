"""After a compiled backward pass, `optimizer.step()` is a program too, with eager mode's answer."""

import gc
import weakref

import numpy as np
import pytest

import refrt as p
from refrt import nn
from refrt.jit import in_eager

X = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)


def train(make_optimizer, backend, steps=6):
    """The final weights, and the optimizer. With no backend, all is eager."""
    p.seed(0)
    model = nn.Linear(3, 3)
    optimizer = make_optimizer(model.parameters())
    forward = p.jit.to_static(model, backend=backend) if backend else model
    for _ in range(steps):
        forward(p.to_tensor(X)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        if isinstance(optimizer._learning_rate, p.optimizer.lr.LRScheduler):
            optimizer._learning_rate.step()
    return model.weight.numpy(), optimizer


def scheduled_adamw(parameters):
    rate, clip = p.optimizer.lr.ExponentialDecay(0.1, 0.5), nn.ClipGradByGlobalNorm(0.1)
    return p.optimizer.AdamW(rate, parameters=parameters, grad_clip=clip)


def sgd(parameters):
    return p.optimizer.SGD(0.1, parameters)


def test_one_program_serves_a_whole_schedule():
    weight, optimizer = train(scheduled_adamw, "numba")
    np.testing.assert_allclose(weight, train(scheduled_adamw, None)[0], rtol=1e-5)
    assert in_eager._steps[optimizer].converted.get_traced_count() == 1


@pytest.mark.parametrize("backend", [None, "reference"])
def test_nothing_is_compiled_for_gradients_that_were_not(backend):
    assert train(sgd, backend)[1] not in in_eager._steps


def test_a_rule_that_cannot_be_converted_stays_eager():
    def with_numpy(parameters):
        return p.optimizer.SGD(0.1, parameters, weight_decay=lambda x: p.to_tensor(np.sign(x.numpy())))

    weight, optimizer = train(with_numpy, "numba")
    np.testing.assert_allclose(weight, train(with_numpy, None)[0], rtol=1e-5)
    assert in_eager._steps[optimizer].converted is None


def test_it_gives_up_when_other_parameters_have_gradients_each_time():
    weights = [p.to_tensor([1.0], stop_gradient=False) for _ in range(in_eager.MAX_TRACES + 3)]
    optimizer, double = sgd(weights), p.jit.to_static(lambda x: x * 2, backend="numba")
    for weight in weights:
        double(weight).backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
    np.testing.assert_allclose(p.concat(weights).numpy(), 0.8)
    assert in_eager._steps[optimizer].converted is None


def test_a_run_hook_sees_only_the_users_functions():
    calls = []
    with p.jit.replace_run_impl_guard(lambda run, *args: calls.append(args) or run(*args)):
        train(sgd, "numba", steps=2)
    assert len(calls) == 2


def test_the_program_keeps_no_optimizer_alive():
    optimizer = weakref.ref(train(sgd, "numba", steps=2)[1])
    gc.collect()
    assert optimizer() is None
