"""Every sample gives eager's outputs and gradients when converted, also with sizes that are not known."""

import pytest

import refrt
from versus_paddle import optimizers, samples
from versus_paddle.sides import difference

KNOWN_SIZES = {"w"}
"""A filter's height and width must be known."""
REFUSED_WITHOUT_SIZES = ("p.unique(n % 2, axis=1", 'F.conv2d_transpose(img, w, stride=2, padding="SAME")')


@pytest.mark.parametrize("line", samples.LINES, ids=lambda line: line[:40])
def test_converted_sample_matches_eager(line, reference_backend):
    names, function = samples.as_function(refrt, line)
    expected = samples.observe(refrt, names, function)
    specs = [
        refrt.static.InputSpec(x.shape if name in KNOWN_SIZES else [None] * x.ndim, x.dtype.name)
        for name, x in zip(names, map(samples.INPUTS.get, names))
    ]
    assert difference(samples.observe(refrt, names, refrt.jit.to_static(function)), expected) is None
    flexible = refrt.jit.to_static(function, specs)
    if line.startswith(REFUSED_WITHOUT_SIZES):
        with pytest.raises(refrt.jit.ConversionError, match="line 2"):
            samples.observe(refrt, names, flexible)
    else:
        assert difference(samples.observe(refrt, names, flexible), expected) is None


@pytest.mark.parametrize("case", optimizers.CASES)
def test_converted_training_step_matches_eager(case, reference_backend):
    assert (
        difference(optimizers.train(refrt, case, refrt.jit.to_static), optimizers.train(refrt, case)) is None
    )
