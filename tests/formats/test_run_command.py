import numpy as np
import pytest
from click.testing import CliRunner

from formats.exchange import FIXTURES, HERE, assert_same
from refrt.cli import main


def run(*arguments):
    return CliRunner().invoke(main, ["run", "--backend", "reference", *map(str, arguments)])


@pytest.mark.parametrize("model", ["multi_output", "multi_output/model", "multi_output/model.json"])
def test_inputs_in_and_outputs_out(tmp_path, model):
    record = np.load(FIXTURES / "multi_output" / "io.npz")
    np.savez(tmp_path / "in.npz", *(record[key] for key in sorted(record) if key[:-1] == "call0_in"))
    result = run(FIXTURES / model, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert_same(
        dict(np.load(tmp_path / "out")), [record[key] for key in sorted(record) if key[:-1] == "call0_out"]
    )


def test_made_up_inputs_and_a_nested_result():
    lines = run(HERE / "version_1").output.splitlines()
    assert lines[0].startswith("input x: f32[1,3] = ") and lines[0].endswith("(random)")
    assert [line.split(":")[0] for line in lines[2:]] == [f"output arr_{k}" for k in range(3)]


def test_bad_input(tmp_path):
    np.savez(tmp_path / "in.npz", np.zeros([2, 9], "float32"))
    inputs = "--inputs", tmp_path / "in.npz"
    for arguments, cause in [
        ([tmp_path / "absent"], "absent.json does not exist"),
        ([FIXTURES / "mlp", *inputs], "is f32[2,9]"),
        ([FIXTURES / "mlp", *inputs, "-o", inputs[1]], "would overwrite the inputs"),
    ]:
        result = run(*arguments)
        assert result.exit_code == 2 and cause in result.output
