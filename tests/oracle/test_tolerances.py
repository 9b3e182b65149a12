"""Correct backends raise no alarm, however they round. Wrong ones do, however large the numbers."""

import numpy as np
import pytest

import refrt as paddle
import refrt.nn.functional as F
from op_samples import SAMPLES, sample
from planted_faults import FAULTS, Planted, case_of
from refrt import oracle
from refrt.ops.lists import Items
from refrt.ops.reductions import Sum
from refrt.oracle.precision import FORMATS

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("float32")


def check(function, *inputs, backend, **options):
    return oracle.check(function, *inputs, backend=backend, isolate=False, **options)


class Rounding(oracle.Stepwise):
    """Each op works in float32 or better, and rounds its result to `rounds_to`."""

    def __init__(self, rounds_to, declares=None):
        self.rounds_to, self.precision = FORMATS[rounds_to], declares or rounds_to

    def compute(self, node, operands):
        if node.regions or any(isinstance(x, Items) for x in operands):
            return super().compute(node, operands)
        (y,) = super().compute(node, [x.astype("float32") if x.dtype == "float16" else x for x in operands])
        if isinstance(y, Items):
            return [y]
        y = y.astype(node.results[0].type.dtype)
        return [self.rounds_to.round(y) if y.dtype == "float32" else y]


class Sloppy(oracle.Stepwise):
    """Its functions are 3 ulp too large, all of them, and it adds up from left to right."""

    def compute(self, node, operands):
        if node.name == "matmul":
            a, b = (x.mT if flip else x for x, flip in zip(operands, node.op.attributes.values()))
            products = a[..., None] * b[..., None, :, :]
            return [products.cumsum(-2)[..., -1, :] if products.size else a @ b]
        results = super().compute(node, operands)
        if node.name in ("exp", "log", "tanh", "sigmoid", "erf", "sin", "cos", "log1p", "expm1"):
            return [np.where(np.isfinite(y), y + 3 * np.spacing(y) * (y != 0), y) for y in results]
        return results


class Replacing(oracle.Stepwise):
    def __init__(self, **ops):
        self.replaced = ops

    def compute(self, node, operands):
        if node.name in self.replaced:
            return [np.asarray(self.replaced[node.name](*operands))]
        return super().compute(node, operands)


def test_every_primitive_has_a_tolerance_that_numpy_meets():
    for each in SAMPLES:
        if not any(isinstance(x, Items) for x in each.operands):
            for narrowed in (each, each.narrowed()):
                report = check(narrowed.program(), *narrowed.operands, backend="reference", gradients=False)
                assert report.verdict == "agrees", report


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        (Sloppy(), "float32"),
        (Sloppy(), "float64"),
        (Rounding("bfloat16"), "float32"),
        (Rounding("float16"), "float32"),
        (Rounding("float32"), "float16"),
    ],
    ids=["sloppy", "sloppy64", "bfloat16", "as-float16", "float16"],
)
def test_no_false_alarm_on_generated_programs(backend, dtype):
    campaign = oracle.fuzz(backend, 20, seed=100, dtypes=[dtype], isolate=False)
    assert campaign.ok, campaign
    assert campaign.counts["agrees"] >= 15


@pytest.mark.parametrize("depth", [64, 1024, 4096])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_product_is_judged_by_its_terms(depth, scale):
    a, b = normal(16, depth) * np.float32(scale), normal(depth, 16)
    assert check(paddle.matmul, a, b, backend=Sloppy()).verdict == "agrees"
    rough = Replacing(matmul=lambda a, b: FORMATS["tfloat32"].round(a) @ FORMATS["tfloat32"].round(b))
    assert check(paddle.matmul, a, b, backend=rough, shrink=False).finding.node.name == "matmul"


def test_a_plain_loop_may_add_up_equal_terms():
    x = np.full(100_000, 0.1, "float32")
    assert check(paddle.sum, x, backend=Replacing(sum=lambda x: x.cumsum()[-1])).verdict == "agrees"


def test_precision_must_be_declared():
    inputs = normal(4, 8), normal(8, 4)
    assert check(paddle.matmul, *inputs, backend=Rounding("bfloat16")).verdict == "agrees"
    assert check(paddle.matmul, *inputs, backend=Rounding("bfloat16", "float16")).verdict == "differs"
    assert check(paddle.matmul, *inputs, backend=Rounding("float16", "float32")).verdict == "differs"


def test_a_half_accumulator_must_be_declared():
    x = abs(normal(3000)).astype("float16")
    program = sample(Sum((0,)), x).program()  # `paddle.sum` would widen it first.
    backend = Replacing(sum=lambda x: x.cumsum()[-1])
    assert check(program, x, backend=backend, shrink=False).verdict == "differs"
    backend.accumulator = "float16"
    assert check(program, x, backend=backend).verdict == "agrees"


def test_a_bfloat16_backend_can_still_be_wrong():
    class Wrong(Rounding):
        def compute(self, node, operands):
            results = super().compute(node, operands)
            return [results[0] * np.float32(1.03)] if node.name == "softmax" else results

    report = check(
        lambda x, w: F.softmax(paddle.tanh(x @ w)) @ w, normal(4, 8), normal(8, 8), backend=Wrong("bfloat16")
    )
    assert report.finding.node.name == "softmax"


def test_tolerances_do_not_explode_with_depth():
    def deep(x, w):
        for _ in range(40):
            x = F.layer_norm(x + F.relu(x @ w), [32])
        return x

    inputs = normal(4, 32), normal(32, 32) / np.float32(32)
    assert check(deep, *inputs, backend=Sloppy()).verdict == "agrees"
    off = Replacing(relu=lambda x: np.maximum(x, 0) * np.float32(1.01))
    assert check(deep, *inputs, backend=off, every_node=False).finding.symptom is not None


def test_a_large_program_gets_a_second_look(monkeypatch):
    monkeypatch.setattr("refrt.oracle.judge.LARGE", 0)
    fault = FAULTS["multiply then exp"]
    assert check(case_of(fault.model), backend=Sloppy()).verdict == "agrees"
    assert check(case_of(fault.model), backend=Planted(fault)).finding.cause == "fusion"


def test_cancellation_is_not_blamed_on_the_next_op():
    def cancels(x):
        return paddle.exp(((x + 1e4) - 1e4) * 5)

    assert check(cancels, normal(50), backend=Sloppy()).verdict == "agrees"


def test_a_fault_that_the_results_hide_is_still_found():
    def hides(x):
        return paddle.sin(x) * 1e-9 + 1

    backend, x = Replacing(sin=np.cos), normal(3)
    assert check(hides, x, backend=backend, gradients=False, every_node=False).verdict == "agrees"
    finding = check(hides, x, backend=backend, gradients=False).finding
    assert (finding.node.name, finding.symptom) == ("sin", None)


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 0.0])
def test_overflow_and_nan_must_be_matched(wrong):
    x = np.float32([100, np.nan, -np.inf, 1])
    assert check(paddle.exp, x, backend="reference").verdict == "agrees"
    backend = Replacing(exp=lambda x: np.where(x > 99, np.float32(wrong), np.exp(x.clip(None, 9))))
    assert check(paddle.exp, x, backend=backend, gradients=False).ok == (wrong == np.inf)


def test_large_integers_are_compared_exactly():
    assert not check(
        lambda x: x * 3, np.array([2**60]), backend=Replacing(multiply=lambda a, b: a * b + 1)
    ).ok


# In float64 the sum is a little over 0.3 and so is 0.3 itself. In float32 they are equal.
PARTS = np.float32([0.1, 0.2])


def branches(x):
    if x.sum() < 0.3:
        return x * 2
    return -paddle.sin(x)


def loops(x):
    total = x.sum()
    while total < 0.3:
        total = total + 5
    return total


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (branches, "less_than"),
        (loops, "less_than"),
        (lambda x: x.sum() < 0.3, "less_than"),
        (lambda x: paddle.stack([paddle.full([], 0.3), x.sum()]).argmin(), "argmin"),
        (lambda x: paddle.stack([paddle.full([], 0.3), x.sum()]).argsort(), "argsort"),
        (lambda x: x[x.sum() * paddle.ones([2]) < 0.3], "less_than"),
    ],
)
def test_a_close_call_is_no_fault(function, op):
    report = check(function, PARTS, backend="reference")
    assert report.verdict == "too close to call" and report.ok
    assert report.close_calls[0].node.name == op
    assert f"{op} on line" in str(report)


def test_a_close_call_does_not_cover_for_a_fault():
    def both(x):
        return branches(x) + paddle.cos(x)

    assert check(both, PARTS, backend=Replacing(cos=np.sin), every_node=False).finding.node.name == "cos"


def test_a_close_call_excuses_only_its_own_elements():
    def compares(x):
        return paddle.stack([x.sum(), x[0]]) < 0.3

    report = check(compares, PARTS, backend=Replacing(less_than=lambda a, b: a > b), every_node=False)
    assert report.finding.symptom.element == (1,)


def test_ties_that_rounding_makes_are_no_fault():
    def saturated(x):
        y = paddle.tanh(x)
        ties = (y == y.max()).astype("float32")
        return ties / ties.sum()

    x = np.float32([11, 12, *np.linspace(7, 7.5, 200)])
    report = check(saturated, x, backend="reference", gradients=False)
    assert report.verdict == "too close to call"


def test_counting_in_floats_is_exact():
    def counts(x):
        step = paddle.zeros([])
        while step < 3:
            step, x = step + 0.5, x * 1.1
        return x

    assert check(counts, normal(2), backend="reference").close_calls == []
