"""Each primitive's type rule against its NumPy definition."""

import numpy as np
import pytest

from op_samples import FAULTS, LOCATION, MISFITS, SAMPLES, assert_close, type_of
from refrt.ir import verify
from refrt.ops import PRIMITIVES, windows
from refrt.ops.lists import Items
from refrt.runtime import Interpreter
from refrt.runtime.backend import each_array


def test_every_primitive_has_a_sample():
    assert {sample.op.name for sample in SAMPLES} == set(PRIMITIVES)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_the_type_rule_admits_what_the_reference_gives(sample):
    for variant in (sample, sample.narrowed(), sample.narrowed(np.dtype("float16"))):
        if variant.op.skeleton == "factor" and variant.operands[0].dtype == "float16":
            continue
        for unknown_sizes in (False, True):
            program = variant.program(unknown_sizes)
            verify(program)
            (result,) = Interpreter().run(program.body, [each_array(read_only, x) for x in variant.operands])
            declared = program.body.results[0].type
            if isinstance(result, Items):
                assert all(declared.item.admits(type_of(item)) for item in result)
            else:
                assert isinstance(result, np.ndarray) and declared.admits(type_of(result))


@pytest.mark.parametrize("sample", FAULTS, ids=str)
def test_bad_values_raise_at_the_users_line(sample):
    with pytest.raises(sample.error) as caught:
        sample.expected()
    assert str(LOCATION) in caught.value.__notes__[0]


@pytest.mark.parametrize("sample", MISFITS, ids=str)
def test_shapes_that_do_not_fit_are_refused_early_or_late(sample):
    with pytest.raises(ValueError):
        sample.program()
    program = sample.program(unknown_sizes=True)
    with pytest.raises(ValueError):
        Interpreter().run(program.body, sample.operands)


@pytest.mark.parametrize("sample", [s for s in SAMPLES if isinstance(s.op, windows.Convolution)], ids=str)
def test_a_convolution_is_the_same_when_its_batch_is_cut_up(sample, monkeypatch):
    whole = sample.expected()
    monkeypatch.setattr(windows, "_CACHED_BYTES", 1)
    assert_close(sample.expected(), whole)
