"""`refrt.save` and `refrt.load`. The exchange with Paddle is in `test_from_paddle.py`."""

import io
import pickle

import numpy as np
import pytest

import refrt
from formats.exchange import assert_same, normal
from formats.models import seeded


def test_training_resumes_exactly(tmp_path):
    def start():
        attributes = (refrt.ParamAttr(name) for name in "wb")
        layer, schedule = (
            seeded(refrt.nn.Linear(3, 2, *attributes)),
            refrt.optimizer.lr.StepDecay(0.1, 1, 0.5),
        )
        return layer, refrt.optimizer.Adam(schedule, parameters=layer.parameters()), schedule

    def step(layer, optimizer, schedule):
        (layer(refrt.to_tensor(normal(4, 3))) ** 2).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return layer.state_dict()

    step(*(first := start()))
    second = start()
    for old, new, name in zip(first, second, ("run/model.pdparams", "run/model.pdopt")):
        refrt.save(old.state_dict(), tmp_path / name)
        new.set_state_dict(refrt.load(tmp_path / name))
    assert_same(step(*second), step(*first), 0)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_containers_and_streams(protocol):
    tensors = [refrt.to_tensor(normal(2, 3)).T, refrt.to_tensor(True), refrt.zeros([0])]
    refrt.save({"tensors": tensors, "rest": (1, None, "text", np.int16(3))}, stream := io.BytesIO(), protocol)
    loaded = refrt.load(io.BytesIO(stream.getvalue()))
    assert loaded["rest"] == (1, None, "text", 3)
    assert [x.name for x in loaded["tensors"]] == [x.name for x in tensors]
    assert_same(loaded["tensors"], tensors, 0)
    assert type(refrt.load(io.BytesIO(stream.getvalue()), return_numpy=True)["tensors"][0]) is np.ndarray


def test_arrays_that_paddle_cut_up_or_another_machine_wrote():
    cut = {"w": {"OriginShape": (2, 2), "slices": ["w@@.0", "w@@.1"]}}
    pieces = {"w@@.0": np.arange(3), "w@@.1": np.array([3]), "UnpackBigParamInfor@@": cut}
    others = {"swapped": np.arange(3, dtype=">f4"), "fortran": np.asfortranarray([[1, 2], [3, 4]])}
    loaded = refrt.load(io.BytesIO(pickle.dumps(pieces | others, 2)))
    expected = {"w": [[0, 1], [2, 3]], "swapped": [0, 1, 2], "fortran": [[1, 2], [3, 4]]}
    assert {key: x.tolist() for key, x in loaded.items()} == expected
