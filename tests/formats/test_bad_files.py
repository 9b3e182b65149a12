"""Whatever is wrong with a file, the answer is one message that names it and the cause."""

import io
import json
import os
import pickle
import shutil
import warnings
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refrt
from formats.exchange import FIXTURES, assert_same, normal
from refrt.formats import ModelError
from refrt.formats.document import MAX_BYTES, MAX_DEPTH

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
MLP, WEIGHTS = ((FIXTURES / "mlp" / name).read_bytes() for name in ("model.json", "model.pdiparams"))
fuzz = settings(
    max_examples=int(os.environ.get("EXAMPLES", 100)), derandomize=True, database=None, deadline=None
)


def nested(depth):
    block = '{"#":"r","blocks":[{"#":"b","args":[],"ops":[%s]}]}'
    region = block % ""
    for _ in range(depth):
        region = block % f'{{"#":"1.pylayer","A":[],"I":[],"O":[],"regions":[{region}]}}'
    return f'{{"base_code":{{"magic":"pir","version":4}},"program":{{"regions":[{region}]}}}}'.encode()


@pytest.mark.parametrize(
    ("file", "contents", "cause"),
    [
        ("model.json", MLP[:500], "not valid JSON"),
        ("model.json", b"", "not valid JSON"),
        ("model.json", b"\xff\xfe\xfd", "not valid JSON"),
        ("model.json", b"[1]", "not a Paddle program"),
        ("model.json", b"[" * 100_000, "nested too deeply"),
        ("model.json", nested(MAX_DEPTH + 1), f"nested more than {MAX_DEPTH} deep"),
        ("model.json", LFS, "Git LFS pointer"),
        ("model.json", MLP.replace(b'"version":4', b'"version":5'), "format version 5"),
        (
            "model.json",
            MLP.replace(b"1.matmul", b"1.fft").replace(b"1.add", b"3.mine"),
            "not have: custom_op.mine, fft$",
        ),
        ("model.json", MLP.replace(b"transpose_x", b"other"), "lacks its attribute `transpose_x`"),
        ("model.json", MLP.replace(b'{"%":1}', b'{"%":99}'), "%99, which is not defined"),
        ("model.json", MLP.replace(b"t_f32", b"t_bf16"), "type bf16"),
        ("model.json", MLP[:-1] + b',"refrt":{"version":2}}', "version 2.*upgrade refrt"),
        ("model.pdiparams", WEIGHTS[:-1], "truncated"),
        ("model.pdiparams", b"", "truncated"),
        ("model.pdiparams", WEIGHTS * 2, "another model"),
        (
            "model.pdiparams",
            (FIXTURES / "lstm" / "model.pdiparams").read_bytes(),
            "where the program needs `linear_0.b_0`",
        ),
        ("model.pdiparams", pickle.dumps({"weight": normal(9)}), "no tensor record"),
        ("model.pdiparams", LFS, "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_models(tmp_path, file, contents, cause):
    shutil.copytree(FIXTURES / "mlp", tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_bytes(contents)
    for path in (tmp_path, tmp_path / "model", tmp_path / "model.json"):
        with pytest.raises(ModelError, match=cause) as caught:
            refrt.jit.load(path)
        assert str(caught.value).startswith(f"{tmp_path / file}: ")


def test_sizes_are_checked_before_anything_is_allocated(tmp_path):
    declared = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [2**49], "NCHW", [], 0]}
    parameter = json.dumps({"#": "p", "A": [0, 1, 1, "w"], "O": {"%": 1, "TT": declared}})
    (tmp_path / "model.json").write_text(nested(0).decode().replace('"ops":[', f'"ops":[{parameter}'))
    (tmp_path / "model.pdiparams").write_bytes(bytes(16) + b"\x0b\0\0\0\x08\x05\x10" + b"\x80" * 7 + b"\x01")
    with pytest.raises(ModelError, match="`w` lacks 2,251,799,813,685,248 bytes"):
        refrt.jit.load(tmp_path)
    os.truncate(tmp_path / "model.json", MAX_BYTES + 1)
    with pytest.raises(ModelError, match="may have at most"):
        refrt.jit.load(tmp_path)


def test_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="model.json does not exist"):
        refrt.jit.load(tmp_path / "model")
    with pytest.raises(FileNotFoundError, match="holds no saved model"):
        refrt.jit.load(tmp_path)
    (tmp_path / "old.pdmodel").write_bytes(b"\n")
    for path in (tmp_path, tmp_path / "old", tmp_path / "old.pdmodel"):
        with pytest.raises(ModelError, match="old.pdmodel: .*Paddle 2"):
            refrt.jit.load(path)
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_bytes(MLP)
    with pytest.raises(ModelError, match=r"several models \(a, b\)"):
        refrt.jit.load(tmp_path)


def test_text_cannot_pose_as_a_number(tmp_path):
    """Attributes are pasted into the source of kernels."""
    refrt.jit.save(refrt.nn.LayerNorm(2, epsilon=0.25), tmp_path / "model", [refrt.ones([1, 2])])
    text = (tmp_path / "model.json").read_text()
    for old, new in [
        ('"0.a_f32","D":0.25', '"0.a_str","D":"print(1)"'),
        ('"epsilon":0.25', '"epsilon":"print(1)"'),
    ]:
        (tmp_path / "model.json").write_text(text.replace(old, new))
        with pytest.raises(ModelError, match=r"print\(1\)"), warnings.catch_warnings(action="ignore"):
            refrt.jit.load(tmp_path)


def places(tree):
    for key, item in (
        tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    ):
        yield tree, key
        yield from places(item)


JUNK = st.sampled_from(
    [None, True, -1, 0, 1, 2, 3, 7, 2**70, 0.5, "", "1.tanh", "1.while", "if", [], {}, [[]], [-1, 0]]
)


@fuzz
@given(st.sampled_from(["list_append", "cnn_batch_norm", "pylayer", "lstm", "../version_1"]), st.data())
def test_fuzzed_programs(tmp_path_factory, name, data):
    folder = tmp_path_factory.getbasetemp() / "fuzzed"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(FIXTURES / name, folder)
    raw = json.loads((folder / "model.json").read_text())
    found = list(places(raw.get("refrt", raw)))
    parent, key = found[data.draw(st.randoms(use_true_random=True)).randrange(len(found))]
    parent[key] = data.draw(JUNK)
    if data.draw(st.integers(0, 3)) == 3:
        del parent[key]
    (folder / "model.json").write_text(json.dumps(raw))
    try:
        with warnings.catch_warnings(action="ignore"):
            refrt.ir.verify(refrt.jit.load(folder / "model").lower().traced)
    except ModelError as error:
        assert str(error).startswith(str(folder))


@st.composite
def damaged(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(data)


@fuzz
@given(damaged((FIXTURES / "inplace_and_constants" / "model.pdiparams").read_bytes()))
def test_fuzzed_weights(tmp_path_factory, contents):
    folder = tmp_path_factory.getbasetemp() / "weights"
    shutil.copytree(FIXTURES / "inplace_and_constants", folder, dirs_exist_ok=True)
    (folder / "model.pdiparams").write_bytes(contents)
    try:
        assert sorted(x.size for x in refrt.jit.load(folder).parameters()) == [4, 4, 4, 16]
    except ModelError as error:
        assert str(error).startswith(str(folder / "model.pdiparams"))


CHECKPOINT = OrderedDict(a=("name", normal(2)), b=[np.float32(1), np.arange(2)], c="text")


@fuzz
@given(st.sampled_from([2, 4]).flatmap(lambda protocol: damaged(pickle.dumps(CHECKPOINT, protocol))))
def test_fuzzed_checkpoints(contents):
    try:
        with warnings.catch_warnings(action="ignore"):
            refrt.load(io.BytesIO(contents))
    except ModelError as error:
        assert str(error).startswith("the checkpoint: ")


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (pickle.dumps({"w": Calls(eval, "1")}), "`builtins.eval`"),
        (pickle.dumps(np.array([None])), "not a kind of number"),
        (pickle.dumps(Calls(np.ndarray, (2**40,))), "argument"),
        (pickle.dumps(("w", np.zeros(2, "uint16"))), "bfloat16"),
        (pickle.dumps(CHECKPOINT)[:-20], "truncated"),
        (b"\x80\x04\x8e" + (2**50).to_bytes(8, "little"), "truncated"),
        (b"", "truncated"),
        (LFS, "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_checkpoints(tmp_path, contents, cause):
    (tmp_path / "bad.pdparams").write_bytes(contents)
    with pytest.raises(ModelError, match=f"bad.pdparams: .*{cause}"):
        refrt.load(tmp_path / "bad.pdparams")


def test_a_failed_checkpoint_leaves_the_old_one(tmp_path):
    refrt.save(refrt.ones([2]), tmp_path / "state")
    with pytest.raises(TypeError, match=r"a Linear cannot be saved; save its state_dict\(\)"):
        refrt.save({"model": refrt.nn.Linear(1, 1)}, tmp_path / "state")
    assert_same(refrt.load(tmp_path / "state"), refrt.ones([2]), 0)


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_checkpoint_that_pickle_itself_wrote(tmp_path, protocol):
    cube = np.arange(24, dtype="float32").reshape(2, 3, 4)
    arrays = {"rows": cube, "columns": cube.T, "neither": cube.transpose(1, 2, 0), "none": cube[:0]}
    (tmp_path / "plain.pdparams").write_bytes(pickle.dumps(arrays, protocol))
    for name, tensor in refrt.load(tmp_path / "plain.pdparams").items():
        np.testing.assert_array_equal(tensor.numpy(), arrays[name], strict=True)
