"""Every primitive survives both halves of a file: Paddle's program, and the IR under the key "refrt"."""

import json

import numpy as np
import pytest

import refrt
from formats.exchange import give_inputs, in_paddle, needs_paddle, paddle_outputs
from op_samples import SAMPLES, assert_close
from refrt.formats import write_program
from refrt.formats.extras.programs import decode_region, encode_region
from refrt.ir import Builder, ListType, Program
from refrt.ops import lists
from refrt.ops.creation import Constant, Uniform
from refrt.ops.lists import Items
from refrt.runtime import Interpreter, ReferenceBackend


def on_tensors(sample, unknown_sizes):
    """A file has only tensors for inputs and outputs, so lists are built inside, and leave item by item."""
    inner, builder, arrays, operands = sample.program(unknown_sizes).body, Builder(), [], []
    for argument, operand in zip(inner.arguments, sample.operands):
        is_list = isinstance(operand, Items)
        value = builder.apply(lists.EmptyList(argument.type)) if is_list else None
        for array in operand if is_list else [operand]:
            arrays.append(array)
            item = builder.region.add_argument(argument.type.item if is_list else argument.type)
            value = builder.apply(lists.LIST_APPEND, value, item) if is_list else item
        operands.append(value)
    (result,), expected = builder.inline(inner, operands), sample.expected()
    if isinstance(result.type, ListType):
        positions = [builder.apply(Constant(np.array(k))) for k in range(len(expected))]
        items = [builder.apply(lists.LIST_GET, result, k) for k in positions]
        builder.region.results, expected = (
            [builder.apply(lists.LIST_LENGTH, result), *items],
            [np.array(len(items)), *expected],
        )
    else:
        builder.region.results, expected = [result], [expected]
    return Program.of("sample", builder.region), arrays, expected


def suits_paddle(sample):
    """Its CPU kernels lack float16, crash on overflow, and have their own ways with NaN and infinity."""
    arrays = [x for x in (*sample.operands, sample.expected()) if isinstance(x, np.ndarray)]
    if sample.op.name in (
        "relu",
        "argmax",
        "argmin",
        "log_softmax",
        "searchsorted",
        "max_pool",
        "max_pool_index",
    ):
        return all(np.isfinite(x).all() for x in arrays) and sample.operands[0].dtype != "float16"
    overflows = sample.op.name == "floor_divide" and (arrays[0] == -(2**63)).any()
    return not overflows and all(x.dtype != "float16" for x in arrays)


# Every other sample has unknown sizes.
CASES = {f"{number}-{sample}": (sample, bool(number % 2)) for number, sample in enumerate(SAMPLES)}


def check(name, outputs):
    sample, unknown = CASES[name]
    expected = on_tensors(sample, unknown)[2]
    if isinstance(sample.op, Uniform):
        assert (outputs[0].shape, outputs[0].dtype) == (expected[0].shape, expected[0].dtype)
        assert ((outputs[0] >= 0) & (outputs[0] < 1)).all()
        return
    for pair in zip(outputs, expected, strict=True):
        assert_close(*pair, looseness=100)


@pytest.mark.parametrize("name", CASES)
def test_as_refrt_json(name):
    sample, unknown = CASES[name]
    text = json.dumps(encode_region(sample.program(unknown).body), allow_nan=False)
    (result,) = Interpreter(ReferenceBackend())(
        decode_region(json.loads(text), "model.json"), sample.operands
    )
    assert_close(result, sample.expected())


@pytest.mark.parametrize("name", CASES)
def test_written_and_read_as_paddle_ops(name, tmp_path):
    program, arrays, _ = on_tensors(*CASES[name])
    write_program(tmp_path / "model", program, [])
    result = refrt.jit.load(tmp_path / "model")(*arrays)
    check(name, [y.numpy() for y in (result if isinstance(result, list) else [result])])


FOR_PADDLE = [name for name, (sample, _) in CASES.items() if suits_paddle(sample)]


@pytest.fixture(scope="module")
def run_by_paddle(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("sample") for name in FOR_PADDLE}
    for name, folder in folders.items():
        program, arrays, _ = on_tensors(*CASES[name])
        write_program(folder / "model", program, [])
        give_inputs(folder, arrays)
    in_paddle("run", *folders.values())
    return folders


@needs_paddle
@pytest.mark.parametrize("name", FOR_PADDLE)
def test_paddle_runs_it(name, run_by_paddle):
    check(name, paddle_outputs(run_by_paddle[name]))
