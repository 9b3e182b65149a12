"""Compiling for an H100, which needs no card. The simulator cannot see types or registers; PTX shows both."""

import functools
import os
import re

import numpy as np
import pytest

import gpu_cases
from op_samples import SAMPLES
from refrt.ops import PRIMITIVES
from refrt.runtime import Interpreter
from refrt.runtime.gpu.backend import GpuBackend
from refrt.runtime.gpu.commands import kernels_of
from refrt.runtime.gpu.lowering import Lowering
from refrt_kernels import workers
from refrt_kernels.cuda.control import NOTHING, REPORT, write_test
from refrt_kernels.cuda.kernel import Hardware
from refrt_kernels.views import View

pytestmark = pytest.mark.skipif(os.environ.get("NUMBA_ENABLE_CUDASIM") == "1", reason="has no compiler")
CASES = gpu_cases.cases(384)

# libdevice reduces a huge angle exactly, in a rarely taken branch that uses both.
MAY_USE_FLOAT64_AND_LOCAL_MEMORY = {"sin", "cos", "tan"}


@pytest.fixture(autouse=True)
def compiler(gpu):
    from refrt_kernels.cuda.compiler import can_compile

    if not can_compile():
        pytest.skip("needs the compiler of the cuda12 or cuda13 extra")


@functools.cache
def compiled(text, threads, capability=(9, 0)):
    from refrt_kernels.cuda.compiler import compile_ptx

    ptx = compile_ptx(text, threads, capability)
    assert len(re.findall(r"\.entry \w+", ptx)) == 1
    return ptx


def ptx_of(kernels):
    return "".join(compiled(kernel.text, kernel.threads) for kernel in kernels)


def ptx_of_sample(sample):
    """Some plans depend on what earlier ones computed, so they are collected from a run."""
    kernels = []

    class Collector(GpuBackend):
        def load(self, plan):
            kernels.extend(kernels_of(Lowering(plan, Hardware()).commands))
            return super().load(plan)

    backend = Collector()
    Interpreter(backend)(backend.prepare(sample.program()).body, sample.operands)
    return ptx_of(kernels)


@pytest.mark.parametrize("name", [name for name, op in PRIMITIVES.items() if op.skeleton])
def test_every_primitive_compiles_and_float32_stays_float32(name):
    samples = [s.narrowed() for s in SAMPLES if s.op.name == name]
    one_per_dtype = {tuple(x.dtype for x in sample.operands): sample for sample in samples[::-1]}
    texts = [(sample, ptx_of_sample(sample)) for sample in one_per_dtype.values()]
    assert any(ptx for _, ptx in texts)
    for sample, ptx in texts:
        if name not in MAY_USE_FLOAT64_AND_LOCAL_MEMORY and sample.expected().dtype != np.float64:
            assert ".f64" not in ptx and ".local" not in ptx


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("name", ["floor_divide", "pow", "softmax", "matmul", "put", "argsort"])
def test_other_precisions_compile(name, dtype):
    sample = [s for s in SAMPLES if s.op.name == name and s.has_floats][0].narrowed(np.dtype(dtype))
    assert f".f{dtype[-2:]}" in ptx_of_sample(sample)


@pytest.mark.parametrize("name", CASES)
def test_skeletons_keep_to_registers_and_use_wide_accesses(name):
    ptx = ptx_of(gpu_cases.kernels(CASES[name][0], Hardware()))
    assert ".f64" not in ptx and ".local" not in ptx and "call" not in ptx
    wanted = {
        "wide map": ["ld.global.v4", "st.global.v4"],
        "wide rows": ["ld.global.v4", "st.global.v4", "shfl.sync.bfly"],
        "large tiles": ["ld.global.v4", "ld.shared.v4", "st.global.v4", "fma.rn.f32"],
        "scatter": ["atom.global.add.f32"],
        "small loop": ["ld.global.v4", "st.shared", "red.release", "ld.acquire"],
    }
    assert [word for word in wanted.get(name, ()) if word not in ptx] == []
    assert name != "misaligned map" or "ld.global.v4" not in ptx


def test_the_kernels_of_conditional_nodes_compile():
    test = write_test(View.new(np.dtype(bool), ()))
    assert "cudaGraphSetConditional" in compiled(test.text, 1)
    assert "ret;" in compiled(NOTHING.text, 1)


def test_only_a_card_that_can_overlap_kernels_is_asked_to():
    assert "griddepcontrol.wait" in compiled(REPORT.text, 1)
    assert "griddepcontrol" not in compiled(REPORT.text, 1, (8, 0))


def test_other_processes_compile_the_same_machine_code(monkeypatch, tmp_path):
    from refrt_kernels.cuda import compiler

    test = write_test(View.new(np.dtype(bool), ()))
    sources = [(kernel.text, 1) for kernel in (test, REPORT, NOTHING)]
    monkeypatch.setenv("REFRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(workers, "LINES_PER_WORKER", 1)
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    for name, code in zip(
        (b"cudaGraphSetConditional", b"report", b"nothing"), compiler.compile_all(sources, (9, 0))
    ):
        assert code.startswith(b"\x7fELF") and name in code
