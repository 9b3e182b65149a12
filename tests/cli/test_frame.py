"""Bad input gives one message and exit code 2, whichever command meets it."""

import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from refrt.cli import COMMANDS, main
from refrt.cli.errors import BadInput
from refrt.cli.options import parse_spec
from refrt.cli.target import open_target, read_inputs

SCRIPT = """\
import refrt as paddle

def plain(x, y):
    return x + y

converted = paddle.jit.to_static(plain)

class Net(paddle.nn.Layer):
    def forward(self, x, y):
        return x * y

class Wide(paddle.nn.Layer):
    def __init__(self, width):
        super().__init__()

net, number = Net(), 3

def refused(x):
    if x.sum() > 0:
        x = x.sum()
    return x + 1

if __name__ == "__main__":
    raise SystemExit("this part must not run")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "raises.py").write_text("x = 1\ny = x / 0\n")
    (tmp_path / "exits.py").write_text("import sys\nsys.exit(1)\n")
    (tmp_path / "garbled.py").write_text("def f(:\n")


def test_help_lists_the_commands_without_importing_them():
    script = (
        "import sys; from refrt.cli import main; main(['--help'], standalone_mode=False); "
        "assert not {'numba', 'refrt_viz', 'networkx', 'refrt.cli.demo'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert all(name in printed.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", ["plain", "converted", "Net", "net"])
def test_what_a_target_may_be(name):
    target = open_target(f"script.py:{name}", [parse_spec("f32[2, ?]"), parse_spec("float32[]")])
    assert [(value.name, str(value.type)) for value in target.inputs] == [("x", "f32[2,?]"), ("y", "f32[]")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("script.py:plain --input f32(2)", "is not a type"),
        ("script.py:plain --input q8[2]", "The element types are"),
        ("script.py:plain", "give one --input"),
        ("script.py:plain --input f32[2] --input f32[3]", "return x + y"),
        ("script.py:refused --input f32[2]", "ConversionError"),
        ("script.py:missing", "has no `missing`"),
        ("script.py:number", "not a function or a Layer"),
        ("script.py:Wide", "cannot build Wide()"),
        ("script.py", "say which function"),
        ("script.py:", "say which function"),
        ("script:plain", "as in script.py:plain"),
        ("script.py:net --input f32[None] --input f32[] --against fusd", "The stages are traced"),
        ("script.py:net --timeout nan", "not a number of seconds"),
        ("absent.py:f", "there is no file absent.py"),
        ("absent", "cannot load absent"),
        ("raises.py:f", 'raises.py", line 2'),
        ("exits.py:f", "cannot import exits.py"),
        ("garbled.py:f", "SyntaxError"),
        ("script.py:net -o nowhere/out.svg", "there is no folder nowhere"),
        ("script.py:net -o script.py/out.svg", "there is no folder script.py"),
        (f"script.py:net --input f32[] --input f32[] -o {'long' * 99}.dot", "cannot write"),
    ],
)
def test_bad_input(arguments, words):
    result = CliRunner().invoke(main, ["draw", "-o", "out.dot", *arguments.split()])
    assert result.exit_code == 2
    assert words in result.output and "Traceback" not in result.output


def test_inputs_go_by_name_or_by_position():
    inputs = open_target("script.py:plain", [parse_spec("f32[?]"), parse_spec("f32[]")]).inputs
    x, y = np.ones(3, np.float32), np.float32(5)
    np.savez("mixed.npz", x, y=y, expected=0)
    assert [array.tolist() for array in read_inputs("mixed.npz", inputs)] == [[1, 1, 1], 5]

    np.savez("short.npz", x)
    np.savez("wide.npz", x.astype(np.float64), y)
    np.savez("objects.npz", np.array([None]), y)
    np.save("bare.npy", x)
    for file, words in [
        ("short.npz", "no array 'y' or 'arr_1'"),
        ("wide.npz", r"must be f32\[\?\], but 'arr_0' in wide.npz is f64\[3\]"),
        ("objects.npz", "cannot read"),
        ("bare.npy", "one bare array"),
        ("script.py", "cannot read"),
    ]:
        with pytest.raises(BadInput, match=words):
            read_inputs(file, inputs)
