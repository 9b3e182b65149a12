"""`refrt demo`."""

import re

import numpy as np
from click.testing import CliRunner

import refrt
from refrt.cli import demo, main
from refrt.examples.tiny import TinyNet
from refrt.ops.pointwise import COS


def test_it_trains_checks_and_writes_the_page(tmp_path):
    result = CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "demo.html")])
    assert result.exit_code == 0, result.output
    before, after = map(float, re.search(r"loss (\S+) -> (\S+)", result.output).groups())
    assert after < before / 3
    assert "pruned 1 operand and 1 result" in result.output and "Checked" in result.output
    assert "<svg" in (tmp_path / "demo.html").read_text("utf-8")


def test_the_check_covers_both_arms_and_several_trip_counts():
    refrt.seed(0)
    net, data = TinyNet(), list(demo.batches(8))
    demo.train(net, data)
    forward = refrt.jit.to_static(net).lower(refrt.to_tensor(data[0][0])).forward
    run = refrt.runtime.Interpreter(refrt.runtime.ReferenceBackend())
    paths = set()
    for x, _ in demo.trials(data):
        results = dict(
            zip(forward.body.results, run(forward.body, [x, *(p.numpy() for p in net.parameters())]))
        )
        paths.add(tuple(array.item() for value, array in results.items() if not value.type.is_float))
    trips, arms = map(set, zip(*paths))
    assert arms == {False, True} and len(trips) >= 3


def test_a_slightly_wrong_gradient_fails_the_check(monkeypatch, tmp_path):
    """Only the PyLayer's gradient uses a cosine, and only the judge computes it with NumPy."""
    monkeypatch.setattr(type(COS), "reference", staticmethod(lambda x: np.cos(x) * 1.001))
    monkeypatch.setattr(demo, "write_page", lambda *arguments: None)
    result = CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "demo.html")])
    assert result.exit_code == 1 and "MISMATCH" in result.output
    outputs, gradients = map(float, re.search(r"differ by (\S+), gradients by (\S+)", result.output).groups())
    assert outputs < demo.TOLERANCE < gradients and np.isfinite(gradients)
