"""What real Paddle saves, refrt reads, and gets Paddle's answers from."""

import os
import shutil

import numpy as np
import pytest

import refrt
from formats.exchange import HERE, assert_same, flat, in_paddle, needs_paddle, normal, paddle_outputs
from refrt import nn

pytestmark = needs_paddle

FUNCTIONS = (
    "activations convolutions pools resizing sampling norms recurrent attending indexing integers shapes"
)
FUNCTIONS += " differentiating stepping"
ARCHITECTURES = os.environ.get("ARCHITECTURES", "squeezenet1_1").split()
"""Any names from `paddle.vision.models`. All of them together take several minutes."""


class Holder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, layer = tmp_path_factory.mktemp("paddle"), Holder()
    layer.linear.weight.set_value(normal(3, 2))
    refrt.save(layer.state_dict(), folder / "state.from_refrt")
    refrt.save({"step": 7, "tensors": [refrt.to_tensor([1, 2])]}, folder / "nested.from_refrt")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ARCHITECTURES", raising=False)
        in_paddle(HERE / "made_by_paddle.py", folder)
    return folder


def assert_matches_paddle(folder, tolerance=1e-4):
    model = refrt.jit.load(folder)
    for number, path in enumerate(sorted(folder.glob("inputs*.npz"))):
        with refrt.no_grad():
            outputs = flat(model(np.load(path)["arr_0"]))
        for position, pair in enumerate(zip(outputs, paddle_outputs(folder, number), strict=True)):
            print("output", position)
            assert_same(*pair, tolerance)
    return model


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_ops(made, name, tmp_path):
    model = assert_matches_paddle(made / name)
    refrt.jit.save(model, tmp_path / "again")  # This traces it with an unknown batch size.
    for paddle_program in (False, True):
        again = refrt.jit.load(tmp_path / "again", paddle_program=paddle_program)
        assert_same(again(np.load(made / name / "inputs0.npz")["arr_0"]), paddle_outputs(made / name))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(name, tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHITECTURES", name)
    in_paddle(HERE / "made_by_paddle.py", tmp_path)
    assert_matches_paddle(tmp_path / name, tolerance=1e-3)
    shutil.rmtree(tmp_path / name)


def test_methods_share_their_parameters(made):
    model, x = assert_matches_paddle(made / "two_methods"), refrt.ones([2, 3])
    assert len(model.parameters()) == 2
    model.parameters()[0].set_value(normal(*model.parameters()[0].shape))
    assert_same(model.squashed(x), model(x).tanh())


@pytest.mark.parametrize("protocol", [2, 4])
def test_state_dict(made, protocol):
    layer, state = Holder(), refrt.load(made / f"layer{protocol}.pdparams")
    assert layer.set_state_dict(state) == ([], [])
    assert_same(layer.state_dict(), dict(np.load(made / "state.npz")), 0)
    assert state["linear.weight"].name.endswith(".w_0")


def test_optimizer_state_and_nested_checkpoint(made):
    state, nested = refrt.load(made / "adam.pdopt"), refrt.load(made / "nested.pdparams")
    (moment,) = (x for key, x in state.items() if key.endswith("w_0_moment1_0"))
    assert_same(moment, np.full([3, 2], 0.1, "float32"))
    assert state["LR_Scheduler"] == {"last_epoch": 0, "last_lr": 0.1}
    assert (nested["step"], nested["best"]) == (3, [0.5])
    assert_same(nested["model"], dict(np.load(made / "state.npz")), 0)


def test_paddle_reads_our_checkpoints(made):
    assert_same(list(np.load(made / "seen.npz").values()), [normal(3, 2), np.array([1, 2])], 0)
