"""Programs written for Paddle. The files beside them hold Paddle 3.3.1's eager results on the CPU.

Every case runs eagerly, converted and saved on the reference backend, and a seeded sample on Numba.
Set REFRT_FULL_CORPUS=1 to run them all on Numba too.
"""

import importlib.util
import json
import os
import random
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import casekit
import refrt as paddle


def load_corpus():
    for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
        casekit.CASES.clear()
        spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        expected = json.loads(path.with_suffix(".json").read_text())
        yield from [(path, case, expected[case.name]) for case in casekit.CASES]


CORPUS = list(load_corpus())
# These cannot be one program. Every other case must convert, even those that are allowed to refuse.
REFUSED = {
    "rank_differs_between_branches", "dict_key_on_one_branch_only", "recursion_on_tensor_value",
    "host_read_through_numpy",
}  # fmt: skip


def cases(mode, sample=None):
    chosen = [entry for entry in CORPUS if mode in entry[1].modes]
    if sample and not os.environ.get("REFRT_FULL_CORPUS"):
        chosen = random.Random(0).sample(chosen, sample)
    params = [pytest.param(*entry, id=f"{entry[0].stem}-{entry[1].name}") for entry in chosen]
    return pytest.mark.parametrize(("path", "case", "expected"), params)


def leaves(value, path):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{key}")
    else:
        yield path, value


def as_tensors(value, grad):
    if isinstance(value, np.ndarray):
        return paddle.to_tensor(value, stop_gradient=not (grad and value.dtype.kind == "f"))
    if isinstance(value, dict):
        return {key: as_tensors(item, grad) for key, item in value.items()}
    return type(value)(as_tensors(item, grad) for item in value) if isinstance(value, list | tuple) else value


def build(case):
    """The function, or a Layer whose weights depend only on their names."""
    if not isinstance(case.target, type):
        return case.target
    layer = case.target()
    for name, parameter in layer.named_parameters():
        noise = casekit.f32(*parameter.shape, seed=zlib.crc32(name.encode()))
        parameter.set_value((np.abs(noise) + 1 if name.endswith("_variance") else noise) * np.float32(0.3))
    return layer.train() if case.train else layer.eval()


def observe(case, model, call, with_grad):
    """The outputs of one call, the gradients of a fixed weighted sum of them, and the buffers."""
    args = as_tensors(call, with_grad)
    is_layer = isinstance(case.target, type)
    inputs = [*leaves(args, "in"), *(model.named_parameters() if is_layer else ())]
    wanted = {name: x for name, x in inputs if isinstance(x, paddle.Tensor) and not x.stop_gradient}
    paths, outputs = zip(*leaves(model(*args), "out"))
    seen = {f"out.{k}": y for k, y in enumerate(outputs)} | {"structure": " ".join(paths)}
    for k, y in enumerate(outputs if with_grad else ()):
        if isinstance(y, paddle.Tensor) and not y.stop_gradient and y.dtype.kind == "f":
            weights = paddle.to_tensor(casekit.f32(*y.shape, seed=k, mean=1)).astype(y.dtype)
            seen["loss"] = seen.get("loss", 0) + (y * weights).sum().astype("float64")
    if "loss" in seen:
        seen.pop("loss").backward()
    for name, x in wanted.items() if with_grad else ():
        seen[f"grad({name})"] = paddle.zeros_like(x) if x.grad is None else x.grad.clone()
        x.clear_grad()
    if is_layer and case.train:
        seen |= {f"state({name})": x for name, x in model.state_dict().items() if name not in wanted}
    return seen


def assert_matches(got, want, tolerance, where):
    if "dtype" in want:
        assert (str(got.dtype), got.shape) == (want["dtype"], want["shape"]), where
    if want["value"] is None or isinstance(want["value"], str):
        assert got == want["value"], where
        return
    a, b = np.ravel(got.numpy() if isinstance(got, paddle.Tensor) else got), np.ravel(want["value"])
    scale = max(np.abs(b[np.isfinite(b)]).max(initial=0.0), 0.1) if b.dtype.kind == "f" else 0
    np.testing.assert_allclose(
        a, b, rtol=tolerance * bool(scale), atol=tolerance * 0.1 * scale, err_msg=where
    )


def check(case, model, expected, only_outputs=False):
    for call, wanted in zip(case.calls, expected, strict=True):
        seen = observe(case, model, call, case.grad and not only_outputs)
        keys = {key for key in wanted | seen if key.startswith("out.") or not only_outputs}
        for key in keys:
            assert_matches(seen[key], wanted[key], case.tolerance, key)


def check_converted(path, case, expected, backend):
    model = paddle.jit.to_static(build(case), backend=backend)
    if case.name not in REFUSED:
        check(case, model, expected)
        if "saved" in case.modes and not isinstance(case.target, type):  # Only new shapes may cause a trace.
            signatures = {repr([(x.shape, x.dtype) for x in call]) for call in case.calls}
            assert model.get_traced_count() == len(signatures), model.retrace_reasons
        return
    with pytest.raises(paddle.jit.ConversionError, match=rf'{path.name}", line \d+'):
        check(case, model, expected)


@cases("eager")
def test_eager(path, case, expected):
    check(case, build(case), expected)


@cases("static")
def test_converted(path, case, expected):
    check_converted(path, case, expected, "reference")


@cases("static", sample=24)
def test_compiled(path, case, expected):
    check_converted(path, case, expected, "numba")


@pytest.mark.gpu
@cases("static")
def test_compiled_on_the_gpu(path, case, expected):
    paddle.set_device("gpu")
    try:
        check_converted(path, case, expected, "numba")
    finally:
        paddle.set_device("cpu")


@pytest.mark.gpu
@cases("eager")
def test_eager_on_the_gpu(path, case, expected):
    paddle.set_device("gpu")
    try:
        check(case, build(case), expected)
    finally:
        paddle.set_device("cpu")


@cases("saved")
def test_saved(path, case, expected, tmp_path, reference_backend):
    specs = []
    for arrays in zip(*case.calls):
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(a.shape for a in arrays))]
        specs.append(paddle.static.InputSpec(shape, arrays[0].dtype))
    model, prefix = paddle.jit.to_static(build(case), input_spec=specs), str(tmp_path / "model")
    if case.name in REFUSED:
        with pytest.raises(paddle.jit.ConversionError):
            paddle.jit.save(model, prefix)
        return
    paddle.jit.save(model, prefix)
    check(case, paddle.jit.load(prefix), expected, only_outputs=True)


@cases("static", sample=24)
def test_interpreted(path, case, expected):
    """Under a hook the state is `DISABLE`, where `test_compiled` captures and replays."""
    with paddle.jit.replace_run_impl_guard(lambda run_impl, *arguments: run_impl(*arguments)):
        check_converted(path, case, expected, "numba")


@cases("static", sample=24)
def test_eager_and_compiled_on_the_gpu_or_its_simulator(path, case, expected, gpu):
    if path.stem == "models" and not os.environ.get("REFRT_FULL_CORPUS"):
        pytest.skip("whole models are slow in the simulator")
    paddle.set_device("gpu")
    try:
        if "eager" in case.modes:
            check(case, build(case), expected)
        check_converted(path, case, expected, "numba")
    finally:
        paddle.set_device("cpu")
