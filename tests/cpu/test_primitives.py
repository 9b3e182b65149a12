"""Every primitive's CPU kernel against its reference, on the table of samples."""

import numpy as np
import pytest

from op_samples import FAULTS, LOCATION, MISFITS, SAMPLES, assert_close
from refrt.ops import PRIMITIVES
from refrt.runtime import CUDAGraphState, Executable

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
