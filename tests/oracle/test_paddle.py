"""Real Paddle and ONNX Runtime. Paddle is only ever imported in a child process."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import refrt as paddle
import refrt.nn.functional as F
from refrt import oracle
from refrt.oracle.checking import Checker, running

X = np.linspace(-2, 2, 6, dtype="float32").reshape(2, 3)

SHADOWED = """
import paddle
from refrt import oracle

class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = paddle.nn.Linear(3, 2), paddle.nn.BatchNorm1D(2)

    def forward(self, x):
        y = self.norm(self.linear(x))
        if x.sum() > 0:
            y = y.tanh()
        return y

def rectify(x):
    return paddle.nn.functional.relu(x * 2)

net, rectify = (paddle.jit.to_static(f, full_graph=True) for f in (Net(), rectify))
noisy = paddle.jit.to_static(paddle.nn.Dropout(), full_graph=True)
x = paddle.arange(12, dtype="float32").reshape([4, 3]).sin()
with oracle.shadow_paddle() as reports:
    net(x).sum().backward()
    net(-x)
    noisy(x)
    rectify(paddle.to_tensor([1.0, float("nan")]))
print([report.verdict for report in reports], reports[0].checked, reports[-1].finding.title)
"""


def needs(*modules):
    return pytest.mark.skipif(not all(map(importlib.util.find_spec, modules)), reason=f"needs {modules}")


def checked(name, *cases):
    with running(name, isolate=True, timeout=300) as backend:
        return [Checker(backend).check(case) for case in cases]


@needs("paddle")
def test_paddle():
    names = "linear-small", "layer_norm-odd", "if-small", "while-small", "pylayer-small"
    cases = [oracle.conformance_case(name).case for name in names]
    cases.append(oracle.conformance_case("batch_norm-small", "float64").case)  # Paddle's epsilon is float32.
    of_nan = oracle.Case.of(F.relu, np.float32([1, np.nan]))
    *reports, relu = checked("paddle", *cases, of_nan)
    for report in reports:
        assert (report.verdict, report.checked) == ("agrees", ["forward", "gradient"]), report
    assert relu.finding.title == "wrong value in relu"  # Paddle 3.3 turns NaN into 0.


@needs("paddle", "paddle2onnx", "onnxruntime")
def test_onnxruntime():
    right, wrong, declined = checked(
        "onnxruntime",
        oracle.Case.of(
            paddle.nn.Sequential(paddle.nn.Linear(3, 4), paddle.nn.GELU(), paddle.nn.Softmax()), X
        ),
        oracle.Case.of(lambda x: F.gelu(x * 2, approximate=True), X),  # paddle2onnx 2.1 drops the flag.
        oracle.Case.of(lambda x: x.expm1(), X),
    )
    assert (right.verdict, wrong.finding.title, declined.verdict) == (
        "agrees",
        "wrong value in gelu",
        "unsupported",
    )


@needs("paddle", "paddle2onnx", "onnxruntime")
def test_a_feature_that_paddle2onnx_refuses_is_no_crash():
    lowered = paddle.jit.to_static(lambda x: x.flip(0)).lower(paddle.static.InputSpec([None, 3]))
    (report,) = checked("onnxruntime", oracle.Case.of(lowered.traced, X))
    assert "unsupported features" in report.declined["forward"]


@needs("paddle", "paddle2onnx", "onnxruntime")
def test_loops_and_transposed_convolutions_survive_paddle2onnx():
    def doubled(x, n):
        for _ in range(n):
            x = x * 2
        return x

    def widened(x):
        return F.conv2d_transpose(x, x, stride=2, padding=1, output_padding=1)

    cases = oracle.Case.of(doubled, X, np.array(3)), oracle.Case.of(widened, X[None, None])
    assert [report.verdict for report in checked("onnxruntime", *cases)] == ["agrees"] * 2


@needs("paddle")
def test_shadow_inside_paddle(tmp_path):
    (script := tmp_path / "shadowed.py").write_text(SHADOWED)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    expected = "['agrees', 'agrees', 'unsupported', 'differs'] ['forward', 'gradient'] wrong value in relu\n"
    assert run.stdout == expected, run.stderr
