"""`refrt check`, `refrt fuzz` and `refrt suite`."""

import json
import shlex
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import refrt as paddle
from refrt.cli import main
from refrt.examples import tiny

NET = "net.py:model --input f32[?,4] --input f32[4,4]"
OFF_BY_ONE = """
from refrt import oracle

class Off(oracle.Stepwise):
    def compute(self, node, operands):
        results = super().compute(node, operands)
        return [y + 1 for y in results] if node.name == {!r} else results
"""


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def test_a_right_backend(folder):
    np.savez("in.npz", np.ones((2, 4), "float32"), np.eye(4, dtype="float32"))
    result = run("check net.py:model --inputs in.npz --backend reference")
    assert result.exit_code == 0
    assert result.output.startswith("net.py:model on reference: agrees\nChecked the results and gradients.")


def test_a_wrong_backend(folder):
    result = run(f"check {NET} --backend hasty.py:Hasty --json report.json -o found")
    assert result.exit_code == 1
    assert "x = paddle.tanh(x @ w) + 1\n  in iteration 1 of the loop on line 5" in result.output
    node = json.loads((folder / "report.json").read_text())["finding"]["node"]
    assert (node["op"], node["line"], node["inside"][0]["iteration"]) == ("tanh", 6, 1)
    assert "matmul" in (folder / "found/report.svg").read_text()
    assert "matmul" not in (folder / "found/reproducer.svg").read_text()
    assert {"model.json", "inputs.npz", "expected.npz", "test_found.py"} <= {
        p.name for p in (folder / "found").iterdir()
    }


@pytest.mark.parametrize("op", ["pylayer", "identity"])
def test_a_wrong_node_that_has_no_box_is_drawn_too(folder, op):
    (folder / "off.py").write_text(OFF_BY_ONE.format(op))
    result = run(f"check {tiny.__file__}:TinyNet --input f32[2,4] --backend off.py:Off --no-shrink -o found")
    assert result.exit_code == 1
    assert f"wrong value in {op}" in (folder / "found/report.svg").read_text()


@pytest.mark.parametrize(("mode", "status"), [("right", 0), ("hasty", 1)])
def test_a_command_on_a_saved_model(folder, mode, status):
    net = paddle.nn.Sequential(paddle.nn.Linear(4, 3), paddle.nn.Tanh())
    paddle.jit.save(net, "saved/net", [paddle.static.InputSpec([None, 4])])
    command = shlex.join([sys.executable, "runner.py", mode]) + " {model} {inputs} {outputs}"
    result = run(f"check saved --no-shrink --command {shlex.quote(command)}")
    assert (result.exit_code, "wrong value in tanh" in result.output) == (status, bool(status))


def test_a_model_without_its_weights_is_not_checked(folder):
    paddle.jit.save(paddle.nn.Linear(4, 3), "net", [paddle.static.InputSpec([2, 4])])
    (folder / "net.pdiparams").unlink()
    result = run("check net --backend reference")
    assert result.exit_code == 2 and "net.pdiparams is missing" in result.output


def test_fuzz(folder):
    result = run("fuzz --backend hasty:Hasty --count 4 --json report.json -o found")
    assert result.exit_code == 1 and "--- Finding 1" in result.output
    assert json.loads((folder / "report.json").read_text())["programs"] == 4
    assert "tanh" in (folder / "found/finding-1/source.py").read_text()


def test_fuzz_on_dask(folder):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    line = "fuzz --backend hasty.py:Hasty --count 4 --no-shrink"
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        result = run(f"{line} --dask {cluster.scheduler_address}")
    assert (result.exit_code, result.stdout) == (1, run(line).stdout)


def test_suite(folder):
    assert run("suite cases --only 'relu-s*'").output == "Wrote 3 cases to cases\n"
    assert (folder / "cases/relu-small-gradient/model.json").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"check {NET}", "give either --backend or --command"),
        (f"check {NET} --backend nonesuch", "unknown backend 'nonesuch'"),
        (f"check {NET} --command 'run {{model}}'", "lacks {inputs}"),
        (f"check {NET} --command 'no-such-program {{model}} {{inputs}} {{outputs}}'", "no program"),
        (f"check {NET} --backend reference --inputs net.py", "as an .npz file"),
        (f"check {NET} --backend reference -o .", "is not empty"),
        (
            "check net.py:model --input f32[?,3] --input f32[?,4] --backend reference",
            "does not run on random",
        ),
        ("fuzz --backend reference -o net.py/found", "there is no folder net.py"),
        ("fuzz --backend refrt.oracle:Backend", "must define run"),
        ("check missing --backend reference", "no saved model"),
        ("fuzz --backend reference --count 0", "--count"),
        ("fuzz --backend reference --jobs 2 --dask nowhere", "either --jobs or --dask"),
        ("suite cases --only nonesuch", "no case matches"),
        ("suite .", "is not empty"),
    ],
)
def test_bad_input(folder, line, message):
    result = run(line)
    assert result.exit_code == 2 and message in result.output
