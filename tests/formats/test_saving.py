"""A model that refrt saves behaves, once loaded, as it did before."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import refrt
from formats.exchange import assert_same, normal
from formats.models import SPECS, Everything, Reversed, saved, seeded
from refrt import nn
from refrt.formats import ModelError
from refrt.static import InputSpec


def training_steps(model):
    refrt.seed(3)
    optimizer, seen = refrt.optimizer.SGD(0.1, parameters=model.train().parameters()), []
    for rows, steps in [(4, 2), (6, 0), (3, 3)]:
        result = model(refrt.to_tensor(normal(rows, 3, seed=rows)), refrt.to_tensor(steps))
        (result["all"][0] ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        seen += [result["last"].numpy(), *(x.numpy() for x in model.state_dict().values())]
    return seen


def test_training_goes_on_after_loading(tmp_path):
    """That takes a PyLayer's backward, dropout, batch norm's updates, tied weights and loop gradients."""
    layer = seeded(Everything())
    loaded = saved(layer, tmp_path, *SPECS)
    again = saved(loaded, tmp_path / "again")
    assert list(loaded.state_dict()) == list(layer.state_dict())
    assert len(loaded.parameters()) == len(layer.parameters())
    expected = training_steps(layer)
    assert_same(training_steps(loaded), expected)
    assert_same(training_steps(again), expected)


def test_results_methods_and_checks(tmp_path):
    layer, x = seeded(Everything()), refrt.to_tensor(normal(5, 3))
    loaded = saved(layer, tmp_path, *SPECS)
    assert layer.training and layer.calls == 0
    result, expected = loaded(x, steps=refrt.to_tensor(2)), layer.eval()(x, refrt.to_tensor(2))
    assert_same([result["last"], result["all"][0]], [expected["last"], expected["all"][0]])
    assert (list(result), result["all"][1], result["rows"], result["name"]) == (
        list(expected),
        None,
        5,
        "everything",
    )
    assert_same(loaded.embed(x), layer.first(x))
    assert [spec.name for spec in (*loaded.forward.specs, *loaded.embed.specs)] == ["x", "steps", "rows"]
    with pytest.raises(AssertionError, match="steps cannot be negative"):
        loaded(x, refrt.to_tensor(-1))
    assert str(Path(__file__).parent) not in (tmp_path / "model.json").read_text()


def test_inside_a_converted_training_step(tmp_path):
    def losses(backbone, convert):
        model = nn.Sequential(backbone, seeded(nn.Linear(4, 1))).train()
        optimizer = refrt.optimizer.SGD(0.1, parameters=model.parameters())

        def step(x):
            loss = (model(x) ** 2).mean() if x.sum() > 0 else model(-x).abs().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        step = convert(step)
        return [step(refrt.to_tensor(normal(5, 3, seed=seed))) for seed in range(4)], model.state_dict()

    layer = seeded(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4)))
    loaded = saved(layer, tmp_path, InputSpec([None, 3]))
    assert_same(losses(loaded, refrt.jit.to_static), losses(layer, lambda step: step))


def test_a_call_knows_its_sizes(tmp_path):
    loaded = saved(lambda x: x.reshape([x.shape[0] * 2, -1])[1:].mean(0), tmp_path, InputSpec([None, 6]))
    assert not all(y.type.is_static for node in loaded.lower().traced.body.walk() for y in node.results)
    assert all(
        y.type.is_static for node in loaded.lower(refrt.ones([4, 6])).traced.body.walk() for y in node.results
    )


@pytest.mark.parametrize("paddle_program", [False, True])
def test_gradients_stop_where_they_did(tmp_path, paddle_program):
    def function(x):
        with refrt.no_grad():
            scale = x * 3
        return x * scale + x.detach() ** 2

    saved(function, tmp_path, InputSpec([2], stop_gradient=True))
    x = refrt.to_tensor([1.0, 2.0], stop_gradient=False)
    refrt.jit.load(tmp_path, paddle_program=paddle_program)(x).sum().backward()
    assert x.grad.tolist() == [3, 6]


def test_frozen_parameters_stay_frozen_until_thawed(tmp_path):
    layer = nn.Linear(2, 1)
    layer.weight.stop_gradient = True
    loaded = saved(layer, tmp_path, InputSpec([None, 2]))
    loaded(refrt.ones([3, 2])).sum().backward()
    assert loaded.weight.grad is None
    loaded.weight.stop_gradient = False
    loaded(refrt.ones([3, 2])).sum().backward()
    assert loaded.weight.grad.tolist() == [[3], [3]]


def test_a_pylayer_on_a_weight_that_was_frozen(tmp_path):
    class Quantised(nn.Linear):
        def forward(self, x):
            return x @ Reversed.apply(self.weight)

    layer = Quantised(2, 1)
    layer.weight.stop_gradient = True
    loaded = saved(layer, tmp_path, InputSpec([2]))
    loaded.weight.stop_gradient = False
    assert_same(y := loaded(refrt.ones([2])), layer(refrt.ones([2])))
    with pytest.raises(ValueError, match="backward of `Reversed` was not saved"):
        y.sum().backward()


def test_a_loaded_model_can_be_converted_again(tmp_path):
    layer = seeded(nn.Linear(2, 2))
    converted = refrt.jit.to_static(saved(layer, tmp_path, InputSpec([None, 2])))
    assert_same(converted(refrt.ones([3, 2])), layer(refrt.ones([3, 2])))
    assert "linear" in {node.name for node in converted.lower(refrt.ones([1, 2])).forward.graph}


def test_the_last_signature_and_nested_arguments(tmp_path):
    @refrt.jit.to_static
    def function(pair, scale, *, named):
        return (pair[0] - pair[1]) * scale + named["a"] * 10 + named["b"]

    with pytest.raises(ValueError, match="give input_spec"):
        refrt.jit.save(function, tmp_path / "model")
    a, b, c, d = (refrt.full([2], float(k)) for k in (5, 1, 3, 7))
    expected = function([a, b], 2.0, named={"a": c, "b": d})
    loaded = saved(function, tmp_path)
    assert_same([loaded(a, b, c, d), loaded((a, b), named={"b": d, "a": c})], [expected] * 2, 0)
    with pytest.raises(ValueError, match="`scale` was 2.0 when the model was saved"):
        loaded([a, b], 3.0, {"a": c, "b": d})


def test_hooks_are_saved_once(tmp_path):
    layer = refrt.jit.to_static(seeded(nn.Linear(2, 2)), [InputSpec([1, 2], name="x")])
    layer.register_forward_post_hook(lambda layer, inputs, output: output + 1)
    assert_same(saved(layer, tmp_path)(refrt.ones([1, 2])), layer(refrt.ones([1, 2])))


class Stateful(nn.Layer):
    def __init__(self, update):
        super().__init__()
        self.memory, self.count, self.update = refrt.zeros([2]), 0, update

    def forward(self, x):
        before = self.memory
        self.update(self, x)
        return before + x


@pytest.mark.parametrize("paddle_program", [False, True])
def test_a_tensor_attribute_that_is_assigned_carries_over(tmp_path, paddle_program):
    def update(layer, x):
        layer.memory = layer.memory + x

    saved(Stateful(update), tmp_path, InputSpec([2]))
    loaded = refrt.jit.load(tmp_path, paddle_program=paddle_program)
    assert [loaded(refrt.ones([2])).tolist() for _ in range(3)] == [[1, 1], [2, 2], [3, 3]]


def test_state_that_cannot_carry_over(tmp_path):
    def grow(layer, x):
        layer.memory = refrt.concat([layer.memory, x])

    def count(layer, x):
        layer.count += 1

    with pytest.raises(refrt.jit.ConversionError, match="memory` is read, and then replaced"):
        saved(Stateful(grow), tmp_path, InputSpec([2]))
    assert not list(tmp_path.iterdir())
    with pytest.raises(refrt.jit.ConversionError, match="`self.count` is read and then changed"):
        saved(Stateful(count), tmp_path, InputSpec([2]))


def test_a_list_of_run_time_length_cannot_be_returned(tmp_path):
    def function(n):
        found = []
        for k in range(n):
            found.append(n * k)
        return found

    with pytest.raises(refrt.jit.ConversionError, match="`stack` it"):
        saved(function, tmp_path, InputSpec([], "int64"))


def test_a_model_that_needs_labels_to_train(tmp_path):
    class Supervised(nn.Layer):
        def forward(self, x, label=None):
            return (x - label).sum() if self.training else x * 2

    with pytest.warns(UserWarning, match="eval mode only"):
        loaded = saved(Supervised(), tmp_path, InputSpec([1]))
    assert loaded(refrt.ones([1])).tolist() == [2]
    with pytest.raises(ValueError, match="not trainable"):
        loaded.train()(refrt.ones([1]))


def test_saved_as_not_trainable(tmp_path):
    loaded = saved(nn.Linear(1, 1), tmp_path, InputSpec([1]), trainable=False)
    assert json.loads((tmp_path / "model.json").read_text())["base_code"]["trainable"] is False
    with pytest.raises(ValueError, match="not trainable"):
        loaded.train()(refrt.ones([1]))


def test_parameters_with_one_name_stay_apart(tmp_path):
    left, right = (seeded(nn.Linear(2, 2, refrt.ParamAttr("same"))) for _ in range(2))
    right.weight.set_value(right.weight * 2)
    layer = nn.Sequential(left, right)
    assert_same(saved(layer, tmp_path, InputSpec([2]))(refrt.ones([2])), layer(refrt.ones([2])))


@pytest.mark.parametrize("encode", [
    lambda raw: json.dumps(raw, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    lambda raw: json.dumps(raw).encode("utf-16"),
    lambda raw: json.dumps(raw).replace(".0,", ",").replace(".0}", "}").encode(),
])  # fmt: skip
def test_a_file_that_an_editor_saved_again(tmp_path, encode):
    expected = training_steps(saved(seeded(Everything()), tmp_path, *SPECS))
    for path in tmp_path.glob("*.json"):
        path.write_bytes(encode(json.loads(path.read_text())))
    assert_same(training_steps(refrt.jit.load(tmp_path)), expected, 0)


def test_an_edited_program_wins_over_the_extras(tmp_path):
    saved(refrt.tanh, tmp_path, InputSpec([1]))
    (tmp_path / "model.json").write_text((tmp_path / "model.json").read_text().replace("1.tanh", "1.exp"))
    with pytest.warns(UserWarning, match="was edited"):
        assert refrt.jit.load(tmp_path)(refrt.zeros([1])).tolist() == [1]


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("failure", range(4))
def test_an_interrupted_save(tmp_path, monkeypatch, step, failure):
    """It writes four files, and then renames them."""
    old, new, x = seeded(Everything()), Everything(), refrt.ones([1, 3])
    expected, real, calls = saved(old, tmp_path, *SPECS).embed(x), getattr(os, step), iter(range(4))

    def failing(*args):
        if next(calls) == failure:
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(os, step, failing)
    with pytest.raises(KeyboardInterrupt):
        refrt.jit.save(new, tmp_path / "model", SPECS)
    assert len(list(tmp_path.iterdir())) == 4
    if step == "fsync" or failure == 0:
        assert_same(refrt.jit.load(tmp_path).embed(x), expected, 0)
    else:
        with pytest.raises(ModelError, match="interrupted"):
            refrt.jit.load(tmp_path)


def test_saving_over_a_model_removes_only_its_stale_files(tmp_path):
    saved(Everything(), tmp_path, *SPECS)
    (tmp_path / "model.config.json").write_text("{}")
    saved(refrt.tanh, tmp_path, InputSpec([1]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.config.json", "model.json"]


@pytest.mark.parametrize("path", ["", "folder/", "."])
def test_a_path_needs_a_prefix(path):
    with pytest.raises(ValueError, match="must end in a prefix"):
        refrt.jit.save(refrt.tanh, path, [InputSpec([1])])


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
)
def test_every_dtype_as_a_weight(tmp_path, dtype):
    layer = nn.Layer()
    for name, shape in {"scalar": (), "empty": (0, 2), "wide": (2, 300)}.items():
        layer.register_buffer(name, refrt.to_tensor(np.abs(normal(*shape) * 9).astype(dtype)).T)
    layer.forward = lambda: layer.wide
    assert_same(saved(layer, tmp_path).state_dict(), layer.state_dict(), 0)
