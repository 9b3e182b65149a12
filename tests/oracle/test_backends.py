"""How backends are found, what they may declare, and what happens when they misbehave."""

import json
import os
import runpy
import shlex
import sys
import threading
import time

import numpy as np
import pytest

import refrt as paddle
import refrt.nn.functional as F
from refrt import oracle

X = np.linspace(-2, 2, 6, dtype="float32").reshape(2, 3)


def model(x):
    h = paddle.sin(x) * 2
    return F.gelu(paddle.tanh(h))


def at_tanh(act, **declared):
    class Odd(oracle.Stepwise):
        def compute(self, node, operands):
            return act(*operands) if node.name == "tanh" else super().compute(node, operands)

    vars(backend := Odd()).update(declared)
    return backend


def check(function=model, *inputs, **options):
    return oracle.check(function, *(inputs or [X]), **{"isolate": False} | options)


def test_a_crash_is_a_finding():
    def die(x):
        print("last words", flush=True)
        os._exit(3)

    finding = check(backend=at_tanh(die), isolate=True, shrink=False).finding
    assert (finding.title, finding.reproducer.size) == ("crash in tanh", 1)
    assert finding.failure.message == "it ended with status 3\nlast words"


def test_a_process_may_die_to_decline():
    def die(x):
        print("there is no such op", flush=True)
        os._exit(1)

    report = check(backend=at_tanh(die, last_words_to_decline=["no such type", "no such op"]), isolate=True)
    assert (report.verdict, report.declined) == ("unsupported", {"forward": "there is no such op"})


def test_a_backends_own_composite_keeps_its_meaning_in_the_backward_program():
    class OwnSilu(oracle.Stepwise):
        def compute(self, node, operands):
            if node.name == "silu":
                return [operands[0] / (1 + np.exp(-operands[0]))]
            return super().compute(node, operands)

    report = check(lambda x: F.silu(x).sin(), backend=OwnSilu)
    assert (report.verdict, report.checked) == ("agrees", ["forward", "gradient"])


def test_a_hang_is_a_finding():
    backend = at_tanh(lambda x: time.sleep(600))
    finding = check(lambda x: x.tanh(), backend=backend, isolate=True, shrink=False, timeout=1).finding
    assert (finding.title, finding.failure.message) == ("hang in tanh", "no answer in 1 s")


def test_an_error_is_shrunk_without_drifting_to_another():
    def fail(x):
        raise (KeyError if x.size > 2 else TypeError)("no kernel")

    finding = check(backend=at_tanh(fail)).finding
    assert (finding.title, finding.failure.message) == ("error in tanh", "KeyError: 'no kernel'")
    assert finding.reproducer.arrays[0].size in (3, 4)


@pytest.mark.parametrize("change", [lambda y: y.astype("float64"), lambda y: y[None]])
def test_a_wrong_dtype_or_shape(change):
    assert check(backend=at_tanh(lambda x: [change(np.tanh(x))])).finding.title == "wrong type in tanh"


def test_a_fault_in_how_results_are_returned():
    class OnceOnly(oracle.Stepwise):
        def run(self, program, arrays):
            results = program.body.results
            return [y * (results[k] not in results[:k]) for k, y in enumerate(super().run(program, arrays))]

    program = oracle.Case.of(lambda x: (x.sin().tanh(), x.cos()), X).program
    program.body.results.append(program.body.results[0])
    finding = check(paddle.ir.Program.of("twice", program.body), backend=OnceOnly).finding
    assert (finding.node.name, finding.reproducer.size) == ("tanh", 1)


def test_a_fault_that_does_not_come_back():
    answers = iter([[X * 9]])
    report = check(lambda x: x.tanh(), backend=at_tanh(lambda x: next(answers, [np.tanh(x)])))
    assert report.verdict == "differs" and report.finding.cause == "unknown"
    assert "no node can be blamed" in str(report)


def test_results_that_are_no_list():
    class Bare(oracle.Backend):
        def run(self, program, arrays):
            return arrays[0]

    assert "a list of 1 results, not a ndarray" in str(check(backend=Bare))


def test_a_backend_may_write_to_its_inputs():
    before = X.copy()
    assert check(lambda x: x.tanh(), backend=at_tanh(lambda x: [np.tanh(x, out=x)]), gradients=False).ok
    np.testing.assert_array_equal(X, before)


def test_declared_ops_and_dtypes():
    ops = {"sin", "multiply", "tanh", "erf", "add"}
    report = check(backend=at_tanh(lambda x: [np.tanh(x)], ops=ops))
    assert (report.verdict, report.checked, list(report.declined)) == ("agrees", ["forward"], ["gradient"])
    report = check(backend=at_tanh(None, ops=ops - {"erf"}))
    assert (report.verdict, report.declined) == ("unsupported", {"forward": "it does not declare the op erf"})
    assert check(backend=at_tanh(None, dtypes=["float16"])).verdict == "unsupported"


def test_expected_failures():
    report = check(backend=at_tanh(lambda x: [x], expected_failures={"tanh": "not written yet"}))
    assert (report.verdict, report.ok, report.excuse) == ("expected failure", True, "not written yet")
    assert not check(backend=at_tanh(lambda x: [x], expected_failures={"sin": "another matter"})).ok


def test_a_backend_with_its_own_gradients():
    class Differentiating(oracle.Stepwise):
        differentiates = True

        def gradients(self, program, arrays, seeds):
            backward = oracle.Case(program, arrays).backward(seeds)
            return at_cos_halved.run(backward.program, backward.arrays)

    class Halved(oracle.Stepwise):
        def compute(self, node, operands):
            return [y / 2 if node.name == "cos" else y for y in super().compute(node, operands)]

    at_cos_halved = Halved()
    finding = check(backend=Differentiating).finding
    assert (finding.title, finding.reproducer.size) == ("wrong value in the gradient of sin", 1)


def test_finding_backends(folder):
    (info := folder / "hasty-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: hasty\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[refrt.backends]\nquick = hasty:Hasty\n")
    for name in ("quick", "hasty:Hasty", "hasty.py:Hasty"):
        assert oracle.find_backend(name).name == "Hasty"


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("nonesuch", "unknown backend 'nonesuch'; give .*numba"),
        ("no_module:Backend", "cannot load the backend"),
        ("json:loads", "is no backend"),
        (at_tanh(None, precision="float8"), "computes in 'float8'"),
        (at_tanh(None, lock=threading.Lock()), "cannot be sent to another process"),
    ],
)
def test_bad_backends(backend, message):
    with pytest.raises(ValueError, match=message):
        oracle.check(model, X, backend=backend)


def test_bad_inputs():
    program = oracle.Case.of(model, X).program
    with pytest.raises(ValueError, match=r"input x must be f32\[2,3\], not f32\[3,2\]"):
        check(program, X.T, backend="reference")

    def asserts(x):
        assert x.sum() > 100, "too small"
        return x * 2

    with pytest.raises(AssertionError, match="too small"):
        check(asserts, backend="reference")
    assert check(lambda x: None, backend="reference").verdict == "unsupported"
    with pytest.raises(IndexError):
        check(lambda x, k: x[k], X, np.array(9), backend="reference")


def test_effects_are_left_out_and_lists_are_compared(capsys):
    def collects(x, n):
        items = []
        for _ in range(n):
            print("step")
            items.append(x := paddle.tanh(x))
        return items

    assert check(collects, X, np.array(3), backend="reference").checked == ["forward", "gradient"]
    assert check(collects, X, np.array(3), backend=at_tanh(lambda x: [x])).finding.node.name == "tanh"
    assert capsys.readouterr().out == ""


def test_a_layer_is_blamed_by_path_and_left_unchanged():
    net = paddle.nn.Sequential(
        paddle.nn.Linear(3, 3), paddle.nn.BatchNorm1D(3), paddle.nn.Dropout(), paddle.nn.Tanh()
    )
    before = {key: value.numpy().copy() for key, value in net.state_dict().items()}
    assert check(net, backend="reference").verdict == "agrees"
    assert check(net, backend=at_tanh(lambda x: [x])).finding.node.location.layer == "3"
    np.testing.assert_equal({key: value.numpy() for key, value in net.state_dict().items()}, before)


def test_the_reproducers_test_fails_until_the_fault_is_fixed(folder):
    report = check(backend="hasty.py:Hasty")
    path = oracle.write_reproducer(report, "found")
    (x,), (y,) = (np.load(path / name).values() for name in ("inputs.npz", "expected.npz"))
    np.testing.assert_allclose(y, np.tanh(x), rtol=1e-6)
    np.testing.assert_allclose(paddle.jit.load(path / "model")(x).numpy(), y, rtol=1e-6)
    assert json.loads((path / "report.json").read_text())["finding"]["node"]["op"] == "tanh"
    with pytest.raises(FileExistsError):
        oracle.write_reproducer(report, "found")

    test = runpy.run_path(str(path / "test_found.py"))["test_reproducer"]
    with pytest.raises(AssertionError, match="wrong value in tanh"):
        test()
    source = folder / "hasty.py"
    source.write_text(source.read_text().replace("operands[0].clip(-1, 1)", "np.tanh(operands[0])"))
    test()


@pytest.mark.parametrize(
    ("script", "verdict", "text"),
    [
        ("import sys; sys.exit('broken')", "differs", "it ended with status 1\n  broken"),
        ("import time; time.sleep(600)", "differs", "no answer in 1 s"),
        ("pass", "differs", "wrote no file"),
        ("import sys; print('no tanh'); sys.exit(77)", "unsupported", "no tanh"),
    ],
)
def test_commands_that_give_no_answer(script, verdict, text):
    backend = oracle.Command(shlex.join([sys.executable, "-S", "-c", script]) + " {model} {inputs} {outputs}")
    report = check(lambda x: x.tanh(), backend=backend, shrink=False, timeout=1)
    assert report.verdict == verdict and text in str(report)
