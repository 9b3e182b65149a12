"""Files that Paddle 3.3.1 wrote, with its outputs and gradients, and one that the first refrt wrote."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest

import refrt
from formats.exchange import FIXTURES, HERE, assert_same, flat
from refrt import nn
from refrt.ir import verify

NAMES = sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir())


def assert_matches_record(model, folder):
    record = np.load(folder / "io.npz")
    for call in sorted({key.partition("_")[0] for key in record}):
        count = len(model.forward.specs)
        wanted = [f"{call}_ingrad{k}" in record for k in range(count)]
        inputs = [refrt.to_tensor(record[f"{call}_in{k}"], stop_gradient=not wanted[k]) for k in range(count)]
        result = model(*inputs)
        outputs = result if isinstance(result, list) else [result]
        assert_same(outputs, [record[key] for key in sorted(record) if key.startswith(f"{call}_out")])
        if any(wanted):
            sum(y.sum() for y in outputs if y.dtype.kind == "f").backward()
        for k in np.flatnonzero(wanted):
            np.testing.assert_allclose(
                inputs[k].grad.numpy(), record[f"{call}_ingrad{k}"], rtol=1e-4, atol=2e-5
            )


@pytest.mark.parametrize("name", NAMES)
def test_outputs_and_gradients(name):
    model = refrt.jit.load(FIXTURES / name / "model")
    assert not model.training
    assert_matches_record(model, FIXTURES / name)
    for stage in model.lower().stages.values():
        verify(stage)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("paddle_program", [False, True])
def test_saved_again(name, paddle_program, tmp_path):
    refrt.jit.save(refrt.jit.load(FIXTURES / name), tmp_path / "again")
    assert_matches_record(refrt.jit.load(tmp_path, paddle_program=paddle_program), FIXTURES / name)


@pytest.mark.parametrize("name", ["tensor_if"])
def test_compiled(name):
    refrt.jit.set_backend("numba")
    assert_matches_record(refrt.jit.load(FIXTURES / name), FIXTURES / name)


@pytest.mark.parametrize("name", ["nested_control_flow", "list_append"])
def test_gradients_through_loops_that_paddle_cannot_differentiate(name):
    model, record = refrt.jit.load(FIXTURES / name), np.load(FIXTURES / name / "io.npz")
    x, steps = np.abs(record["call0_in0"]), np.array(3)
    direction = np.random.default_rng(0).standard_normal(x.shape).astype("float32")
    leaf = refrt.to_tensor(x, stop_gradient=False)
    result = model(leaf, steps)
    sum(y.sum() for y in (result if isinstance(result, list) else [result])).backward()
    ahead, behind = (sum(y.sum() for y in flat(model(x + step * direction, steps))) for step in (1e-2, -1e-2))
    assert (leaf.grad.numpy() * direction).sum() == pytest.approx((ahead - behind) / 2e-2, rel=2e-2)


def test_a_lost_pylayer_backward_is_an_error(tmp_path):
    model = refrt.jit.load(FIXTURES / "pylayer")
    refrt.jit.save(model, tmp_path / "again")
    for each in (model, refrt.jit.load(tmp_path)):
        loss = each.train()(refrt.ones([2, 4])).sum()
        with pytest.raises(ValueError, match="PyLayer whose backward Paddle did not save"):
            loss.backward()
    for parameter in model.parameters():
        parameter.stop_gradient = parameter.name.startswith("linear_0")
    model(refrt.ones([2, 4])).sum().backward()  # What comes after the PyLayer still trains.
    assert_same(model.state_dict()["linear_1.b_0"].grad, np.full(2, 2, "float32"))


@pytest.fixture
def mlp(tmp_path):
    shutil.copytree(FIXTURES / "mlp", tmp_path / "mlp")
    return tmp_path / "mlp"


def edit(folder, change):
    raw = json.loads((folder / "model.json").read_text())
    change(raw)
    (folder / "model.json").write_text(json.dumps(raw))


@pytest.mark.parametrize(
    "change", [lambda header: header.pop("trainable"), lambda header: header.update(trainable=False)]
)
def test_not_trainable(mlp, change):
    edit(mlp, lambda raw: change(raw["base_code"]))
    record, model = np.load(mlp / "io.npz"), refrt.jit.load(mlp)
    assert_same(y := model(record["call0_in0"]), record["call0_out0"])
    with pytest.raises(ValueError, match="model.json is not trainable"):
        y.sum().backward()
    refrt.jit.save(model, mlp.parent / "again")
    for each in (model, refrt.jit.load(mlp.parent / "again")):
        with pytest.raises(ValueError, match="is not trainable"):
            nn.Sequential(each).train()(refrt.to_tensor(record["call0_in0"]))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_older_versions(mlp, version):
    edit(mlp, lambda raw: raw["base_code"].update(version=version))
    assert_matches_record(refrt.jit.load(mlp), mlp)


def test_without_weights_it_can_only_be_drawn(mlp):
    (mlp / "model.pdiparams").unlink()
    model = refrt.jit.load(mlp)
    assert "matmul" in {node.name for node in model.lower().forward.graph}
    x = refrt.to_tensor(np.load(mlp / "io.npz")["call0_in0"])
    for use in (
        lambda: model(x),
        lambda: refrt.jit.to_static(nn.Sequential(model))(x),
        lambda: refrt.jit.save(model, mlp / "b"),
    ):
        with pytest.raises(FileNotFoundError, match="model.pdiparams is missing"):
            use()


def test_nodes_name_their_op_and_layer():
    nodes = refrt.jit.load(FIXTURES / "cnn_batch_norm").lower().traced.body.nodes
    where = next(node.location for node in nodes if node.name == "batch_norm")
    assert (where.function, where.file) == ("batch_norm_", str(FIXTURES / "cnn_batch_norm" / "model.json"))
    assert "BatchNorm2D" in where.layer


def test_wrong_inputs():
    model = refrt.jit.load(FIXTURES / "tensor_if")
    with pytest.raises(ValueError, match=r"input `x` of .*model.json must be f32\[\?,4\], not f32\[2,5\]"):
        model(refrt.ones([2, 5]))
    with pytest.raises(TypeError, match=r"takes the arguments \(x\), but got 2 by position"):
        model(refrt.ones([2, 4]), refrt.ones([2, 4]))
    with pytest.raises(TypeError, match="must be a .* tensor, not a str"):
        model("x")
    assert_same(model(x=refrt.ones([2, 4])), model(np.ones([2, 4], "float32")), 0)


def test_it_runs_like_any_converted_function():
    model, x, seen = refrt.jit.load(FIXTURES / "tensor_if"), refrt.ones([2, 4]), []
    expected = model(x)

    def hook(run_impl, inputs, parameters, attrs):
        seen.append((len(inputs), len(parameters)))
        return run_impl(inputs, parameters, attrs)

    with refrt.jit.replace_run_impl_guard(hook):
        assert_same(model(x), expected, 0)
    assert seen == [(1, len(model.parameters()))]
    assert model.forward.get_traced_count() == 1
    refrt.jit.enable_to_static(False)
    try:
        assert_same(model(x), expected, 0)
    finally:
        refrt.jit.enable_to_static(True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_weights(duplicate):
    model, x = refrt.jit.load(FIXTURES / "tensor_if"), refrt.ones([2, 4])
    expected, twin = model(x), duplicate(model)
    for parameter in model.parameters():
        parameter.set_value(parameter * 0)
    assert_same(twin(x), expected, 0)
    assert not np.allclose(model(x).numpy(), expected.numpy())


def test_a_model_of_the_first_version_still_opens():
    """Never write these files again: they stand for the ones that users already have."""
    folder = HERE / "version_1"
    model, record = refrt.jit.load(folder / "model"), np.load(folder / "io.npz")
    x = refrt.to_tensor(record["x"], stop_gradient=False)
    result = model(x, np.array(3))
    result["last"].sum().backward()
    assert_same(
        [result["last"], result["all"][0], x.grad, model.embed(x)], [record[f"arr_{k}"] for k in range(4)]
    )
    assert (result["rows"], result["name"]) == (5, "everything")
    refrt.seed(1)
    assert_same(
        [model.train()(x, np.array(2))["last"], model.state_dict()["norm._mean"]],
        [record["arr_4"], record["arr_5"]],
    )
