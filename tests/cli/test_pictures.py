"""`refrt draw` and `refrt explain`."""

import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from refrt import jit, nn, static
from refrt.cli import main
from refrt.examples import tiny

TINY = [f"{tiny.__file__}:TinyNet", "--input", "f32[8,4]"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "pylayer Sine"),
        ("--view backward", "linear_grad"),
        ("--view joint", "saved for backward"),
        ("--view pylayer", "nobody uses it"),
        ("--view schedule", "live memory"),
        ("--stage fused", "fused kernel"),
        ("--stage inlined --against traced", "+ matmul"),
        ("--depth 0", "box3d"),
        ("--focus head", "TinyNet: forward, head"),
    ],
)
def test_draw(options, words):
    result = CliRunner().invoke(main, ["draw", *TINY, *options.split(), "-o", "out.dot"])
    assert result.exit_code == 0, result.output
    assert words in Path("out.dot").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-o out.jpg", "must end in one of"),
        ("--view diff", "needs --against"),
        ("--view joint --stage fused", "has no use for"),
        ("--stage baked", "The stages are traced"),
        ("--focus tail", "such as embed, head"),
        ("--timeout 0.001", "did not finish the layout"),
    ],
)
def test_draw_refuses(options, words):
    result = CliRunner().invoke(main, ["draw", *TINY, "-o", "out.svg", *options.split()])
    assert (result.exit_code, words in result.output) == (2, True)
    assert not list(Path().iterdir())


def test_explain_a_function_with_no_gradient_and_an_unknown_size():
    Path("positives.py").write_text("def f(x):\n    return (x > 0).sum()\n")
    result = CliRunner().invoke(main, ["explain", "positives.py:f", "--input", "f32[?]"])
    assert result.exit_code == 0, result.output
    page = Path("refrt-explain.html").read_text("utf-8")
    assert 'data-name="schedule"' in page and 'data-name="backward"' not in page
    assert "Kernels are planned for known sizes" in page


def test_two_saved_models_are_compared_and_explained_by_layer():
    for name, activation in [("old", nn.Tanh()), ("new", nn.Sigmoid())]:
        net = nn.Sequential(nn.Linear(4, 4), activation, nn.Linear(4, 2))
        jit.save(net, name, [static.InputSpec([None, 4])])
    assert CliRunner().invoke(main, ["draw", "new", "--against", "old", "-o", "out.dot"]).exit_code == 0
    dot = Path("out.dot").read_text("utf-8")
    assert "− tanh" in dot and "+ sigmoid" in dot and "1 added, 1 removed" in dot

    assert CliRunner().invoke(main, ["explain", "new", "--input", "f32[3,4]"]).exit_code == 0
    page = Path("refrt-explain.html").read_text("utf-8")
    assert "<h2>Layers</h2>" in page and "<h3>CPU</h3>" in page
