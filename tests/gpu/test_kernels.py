"""The CUDA kernels against the reference: every primitive, and then every skeleton."""

import numpy as np
import pytest

import gpu_cases
from op_samples import FAULTS, LOCATION, MISFITS, SAMPLES, assert_close
from refrt.core import Tensor
from refrt.core.backprop import backpropagate
from refrt.core.devices import to_device
from refrt.core.dispatch import apply
from refrt.ops import PRIMITIVES, linalg, reductions
from refrt.runtime import Executable
from refrt.runtime import gpu as eager
from refrt.runtime.backend import each_array
from refrt.runtime.gpu import lowering
from refrt_kernels.cuda.kernel import Hardware
from refrt_kernels.cuda.tiling import tilings

pytestmark = pytest.mark.usefixtures("gpu")
COMPUTING = [sample for sample in SAMPLES if sample.op.skeleton]
DIFFERENTIABLE = [s for s in COMPUTING if s.has_floats and (s.smooth or s.op.skeleton != "factor")]
SMALL, LARGE = gpu_cases.cases(8), gpu_cases.cases(384)


def on_the_gpu(sample, unknown_sizes=False):
    (result,) = Executable(sample.program(unknown_sizes), "numba", "gpu").run(sample.operands)
    return each_array(eager.download, result)


def test_every_primitive_that_computes_is_tested():
    assert {sample.op.name for sample in COMPUTING} == {
        name for name, op in PRIMITIVES.items() if op.skeleton
    }


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_float32(sample):
    assert_close(on_the_gpu(sample.narrowed()), sample.narrowed().expected())


@pytest.mark.parametrize("sample", COMPUTING, ids=str)
def test_eager_float64(sample):
    result = eager.run(sample.op, sample.operands)
    assert isinstance(result, eager.GpuArray)
    assert_close(eager.download(result), sample.expected())


@pytest.mark.parametrize("sample", DIFFERENTIABLE, ids=str)
def test_eager_gradients_match_the_cpu(sample):
    def gradients(device):
        operands = [Tensor(to_device(x, device)) for x in sample.operands]
        inputs = [x for x in operands if x.dtype.kind == "f"]
        for x in inputs:
            x.stop_gradient = False
        y = apply(sample.op, *operands)
        seed = np.asarray(np.random.default_rng(0).standard_normal(y.shape), y._data.dtype)
        return backpropagate([y], [Tensor(to_device(seed, device))], inputs)

    for got, wanted in zip(gradients("gpu"), gradients("cpu"), strict=True):
        assert (got is None) == (wanted is None)
        if got is not None:
            assert_close(got.numpy(), wanted.numpy())


@pytest.mark.parametrize(
    "sample", [s for s in COMPUTING if s.has_floats and s.op.skeleton != "factor"][::4], ids=str
)
def test_float16_with_unknown_sizes(sample):
    sample = sample.narrowed(np.dtype("float16"))
    assert_close(on_the_gpu(sample, unknown_sizes=True), sample.expected(), looseness=3)


@pytest.mark.parametrize("sample", FAULTS, ids=str)
def test_a_fault_gives_the_references_error(sample):
    with pytest.raises(sample.error) as expected:
        sample.expected()
    with pytest.raises(sample.error) as caught:
        on_the_gpu(sample)
    assert str(caught.value) == str(expected.value)
    assert str(LOCATION) in caught.value.__notes__[0]


@pytest.mark.parametrize("sample", MISFITS, ids=str)
def test_unknown_sizes_that_do_not_fit(sample):
    with pytest.raises(ValueError):
        on_the_gpu(sample, unknown_sizes=True)


@pytest.mark.parametrize(
    "hardware", [Hardware(1, 2, 4, 2, 1), Hardware(3, 4, 16, 2, 2)], ids=["tiny", "small"]
)
@pytest.mark.parametrize("name", SMALL)
def test_skeletons_in_the_simulator(name, hardware, gpu, monkeypatch):
    if gpu.hardware.warp == 32:
        pytest.skip("a card's warps cannot be made smaller")
    monkeypatch.setattr(gpu, "hardware", hardware)
    gpu_cases.check(*SMALL[name])


@pytest.mark.parametrize("number, tiling", list(enumerate(tilings(Hardware().threads, 4))), ids=str)
def test_every_tiling_of_a_full_block(number, tiling, gpu, monkeypatch):
    """The tilings take turns with each layout, with sizes that allow no wide access, and with parts."""
    tiling, odd = tiling._replace(parts=1 + (number % 5 == 0)), number % 3 == 0
    monkeypatch.setattr(gpu, "hardware", Hardware())
    monkeypatch.setattr(lowering, "choose_tiling", lambda *_, **__: tiling)
    rows, columns, depth = tiling.height - 4 + odd, tiling.width - 4 + odd, tiling.slab + 4 + odd
    op = linalg.MatMul(bool(number & 1), bool(number & 2))
    a, b = (rows, depth)[:: -1 if op.transpose_x else 1], (depth, columns)[:: -1 if op.transpose_y else 1]
    gpu_cases.check(*gpu_cases.traced(lambda a, b, c: op(a, b) * 0.1 + c, a, b, (columns,)))


@pytest.mark.gpu
@pytest.mark.parametrize("name", LARGE)
def test_skeletons_on_a_card(name):
    gpu_cases.check(*LARGE[name], looseness=10)


def test_a_softmax_of_huge_products_is_finite():
    program, arguments = gpu_cases.traced(
        lambda x, y: reductions.Softmax(0)(x * y), np.float32([1.1e20, 3]), np.float32([1.3e10, 1])
    )
    (result,) = gpu_cases.run(Executable(program, "numba", "gpu"), arguments)
    assert result.tolist() == [1, 0]
