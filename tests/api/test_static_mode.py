"""Static-graph mode gives what the same calls give in eager mode."""

import copy

import numpy as np
import pytest

import refrt as p
from refrt import nn, static
from refrt.jit import ConversionError

pytestmark = pytest.mark.usefixtures("reference_backend")
X = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)


@pytest.fixture
def main():
    p.enable_static()
    with static.program_guard(program := static.Program(), static.Program()):
        yield program
    p.disable_static()


def run(*fetch_list, program=None, x=X):
    return static.Executor(p.CPUPlace()).run(program, {"x": x}, fetch_list)


def network():
    p.seed(0)
    frozen = nn.Linear(3, 4)
    frozen.weight.stop_gradient = True
    return nn.Sequential(
        frozen, nn.BatchNorm1D(4), nn.Dropout(0.3), nn.utils.weight_norm(nn.Linear(4, 4)),
        nn.utils.spectral_norm(nn.Linear(4, 4)), copy.deepcopy(nn.Linear(4, 2)),
    )  # fmt: skip


def test_training_follows_eager_mode(main):
    model = network()
    loss = model(static.data("x", [None, 3])).square().mean()
    p.optimizer.Momentum(0.1).minimize(loss)
    executor = static.Executor()
    assert executor.run(static.default_startup_program()) == []
    losses = [executor.run(main, {"x": X[:rows]}, loss)[0] for rows in (4, 3, 4)]

    p.disable_static()
    twin = network()
    optimizer = p.optimizer.Momentum(0.1, parameters=twin.parameters())
    for rows, got in zip((4, 3, 4), losses):
        loss = twin(p.to_tensor(X[:rows])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        np.testing.assert_allclose(got, loss.numpy(), rtol=1e-4)
    for ours, theirs in zip(model.state_dict().values(), twin.state_dict().values(), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


def test_fc_and_a_clone_that_does_not_train(main):
    ones = nn.initializer.Constant(1.0)
    loss = static.nn.fc(static.data("x", [-1, 2, 3]), 1, weight_attr=ones, activation="relu").sum()
    test = main.clone(for_test=True)
    p.optimizer.SGD(0.01).minimize(loss)
    x, (weight, _) = np.ones((2, 2, 3), "float32"), main.all_parameters()
    assert run(loss, program=test, x=x) == run(loss, program=test, x=x) == [12]
    np.testing.assert_allclose(run(weight, x=x)[0], np.full((6, 1), 0.98))


def test_control_flow_as_functions_and_in_a_converted_function(main):
    @p.jit.to_static
    def halved(x):
        while x.max() > 1:
            x = x / 2
        return x

    x = static.data("x", [], "float32")
    y = halved(static.nn.cond(x > 0, lambda: x, lambda: -x))
    assert [run(y, x=np.float32(given)) for given in (3, -10)] == [[0.75], [0.625]]


def test_only_the_inputs_that_are_read_must_be_fed(main):
    x, y = static.data("x", [4, 3]), static.data("y", [1])
    np.testing.assert_array_equal(run(x, x + 1), [X, X + 1])
    with pytest.raises(ValueError, match="reads the input 'y'"):
        run(x + y)
    with pytest.raises(ValueError, match=r"'x' is f32\[4,3\], but it was fed f32\[2,3\]"):
        run(x, x=X[:2])


def test_checkpoints_are_read_and_written_at_once(main, tmp_path):
    first, second = nn.Embedding(3, 2, padding_idx=0), nn.Embedding(3, 2)
    ids = static.data("x", [3], "int64")
    gap = (first(ids) - second(ids)).abs().max()
    assert run(gap, x=np.arange(3))[0] > 0
    p.save(first.state_dict(), tmp_path / "w")
    second.set_state_dict(p.load(tmp_path / "w"))
    assert run(gap, x=np.arange(3)) == [0]


def test_what_a_program_would_get_wrong_is_refused(main):
    layer = nn.Linear(3, 3)
    y = nn.functional.dropout(layer(static.data("x", [4, 3])))
    with pytest.raises(ConversionError, match="minimize"):
        y.sum().backward()
    with pytest.raises(ConversionError, match="cannot write to a parameter"):
        layer.bias.fill_(1)
    with pytest.raises(RuntimeError, match="minimize"):
        p.optimizer.SGD(0.1, layer.parameters()).step()
    with pytest.raises(NotImplementedError, match="no test mode"):
        main.clone(for_test=True)
    with pytest.raises(ValueError, match="another program"):
        run(y, program=static.Program())


def test_parameters_with_one_name_are_one_parameter(main):
    def project(x):
        return static.nn.fc(x, 2, weight_attr=p.ParamAttr("shared"), bias_attr=False)

    x = static.data("x", [4, 3])
    np.testing.assert_array_equal(*run(project(x), project(x)))
    (weight,) = main.all_parameters()
    with static.program_guard(other := static.Program(), static.Program()):
        project(static.data("x", [4, 3]))
    assert other.all_parameters()[0] is not weight


def test_a_read_after_minimize_is_refused_at_its_line(main):
    layer, x = nn.Linear(3, 1), static.data("x", [4, 3])
    p.optimizer.SGD(0.1).minimize(layer(x).sum())
    afterwards = layer(x)
    with pytest.raises(ConversionError, match=r"(?s)after `minimize`.*afterwards = layer\(x\)"):
        run(afterwards)


def test_a_test_clone_ignores_later_writes(main):
    x, norm = static.data("x", [4, 3]), nn.BatchNorm1D(3)
    test = main.clone(for_test=True)
    norm(x + 1)
    run(x, program=test)
    assert not run(norm._mean, program=test)[0].any() and run(norm._mean)[0].all()


def test_a_loader_feeds_an_input_that_is_declared_twice(main):
    total = static.data("x", [None, 3]).sum(0) + static.data("x", [None, 3]).sum(0)
    size = len(str(main))
    sums = [run(total, x=batch)[0] for batch in p.io.DataLoader(list(X), batch_size=2, shuffle=True)]
    np.testing.assert_allclose(sum(sums), 2 * X.sum(0), atol=1e-6)
    assert len(str(main)) == size


def test_python_cannot_look_at_a_variable(main):
    with pytest.raises(ConversionError, match="fetch it with `Executor.run`"):
        bool(static.data("x", []) > 0)


def test_the_mode_is_switched_on_and_off():
    with pytest.raises(RuntimeError, match="enable_static"):
        static.data("x", [1])
    p.enable_static()
    is_dynamic = p.in_dynamic_mode()
    p.disable_static()
    assert not is_dynamic and p.in_dynamic_mode() and (p.ones([]) + 1).item() == 2
