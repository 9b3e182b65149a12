"""Every primitive's CPU kernel against its reference, on the table of samples."""

import numpy as np
import pytest

from op_samples import FAULTS, LOCATION, MISFITS, SAMPLES, assert_close
from refrt.ops import PRIMITIVES, indexing, linalg, pointwise, reductions
from refrt.runtime import CUDAGraphState, Executable
from term_programs import check

COMPUTING = [sample for sample in SAMPLES if sample.op.skeleton]
STATES = [CUDAGraphState.DISABLE, CUDAGraphState.CAPTURE]


def run(sample, state=None, unknown_sizes=False):
    return Executable(sample.program(unknown_sizes), "numba").run(sample.operands, state)[0]


def test_every_primitive_that_computes_has_a_sample():
    assert {sample.op.name for sample in COMPUTING} == {
        name for name, op in PRIMITIVES.items() if op.skeleton
    }


@pytest.mark.parametrize("sample", COMPUTING, ids=str)
def test_float32_matches_the_reference(sample):
    sample = sample.narrowed()
    for state in STATES:
        for unknown_sizes in (False, True):
            assert_close(run(sample, state, unknown_sizes), sample.expected())


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
@pytest.mark.parametrize("sample", {x.op.name: x for x in COMPUTING[::-1] if x.has_floats}.values(), ids=str)
def test_other_floats_match_the_reference(sample, dtype):
    has_reference = dtype != np.float16 or sample.op.skeleton != "factor"
    expected = sample.narrowed(dtype).expected() if has_reference else sample.expected().astype(dtype)
    assert_close(run(sample.narrowed(dtype)), expected)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("sample", FAULTS + MISFITS, ids=str)
def test_errors_are_those_of_the_reference(sample, state):
    with pytest.raises(sample.error or ValueError) as caught:
        run(sample, state, unknown_sizes=True)
    assert caught.value.__notes__[0].endswith(str(LOCATION))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.int64])
def test_integers_wrap_as_in_numpy(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, low + 1, high, high - 1, 0, 1, 2, 7], dtype)[:, None].repeat(8, 1)
    y = np.where(x == 0, np.array(-1).astype(dtype), x).T.copy()

    def function(x, y):
        binary = pointwise.ADD, pointwise.MULTIPLY, pointwise.FLOOR_DIVIDE, pointwise.REMAINDER, pointwise.POW
        unary = pointwise.NEGATIVE, pointwise.ABS, pointwise.SIGN, pointwise.NOT, pointwise.RELU
        along = reductions.Sum((0,)), reductions.Min((0,)), reductions.CumProd(0), indexing.ArgSort(0, True)
        return *(op(x, y) for op in (*binary, linalg.MatMul())), *(op(x) for op in unary + along)

    check(function, x, y)
