"""Each primitive's gradient rule against finite differences, along a random direction."""

import numpy as np
import pytest

from op_samples import SAMPLES, sample
from refrt.ir import Builder, ListType, Program, verify
from refrt.ops import PRIMITIVES, Primitive, linalg, lists, marks, pointwise, reductions
from refrt.ops.lists import Items
from refrt.ops.term import Term, pull_back
from refrt.runtime import Interpreter
from refrt.runtime.backend import each_array

STEP = 1e-6
SMOOTH = [s for s in SAMPLES if s.smooth and s.has_floats and s.program().body.results[0].type.is_float]


def floats(values):
    return [value for value in values if value.type.is_float]


def differentiate(region):
    """(*arguments, *one gradient per result) -> one gradient per float argument. Uses only the rules."""
    builder = Builder()
    arguments = [builder.region.add_argument(value.type) for value in region.arguments]
    seeds = [builder.region.add_argument(value.type) for value in region.results]
    results = builder.inline(region, arguments)
    gradients = {}

    def add(value, gradient):
        plus = lists.LIST_ADD if isinstance(value.type, ListType) else pointwise.ADD
        gradients[value] = builder.apply(plus, gradients[value], gradient) if value in gradients else gradient

    forward = list(builder.region.nodes)
    for result, seed in zip(results, seeds):
        add(result, seed)
    for node in reversed(forward):
        (y,) = node.results
        for index, operand in enumerate(node.operands):
            if y in gradients and operand.type.is_float:
                gradient = pull_back(builder, node.op, index, gradients[y], y, node.operands)
                if gradient is not None:
                    add(operand, gradient)
    builder.region.results = [
        gradients.get(x) or Term(builder, x).zeros_like().item for x in floats(arguments)
    ]
    verify(Program.of("gradient", builder.region))
    return builder.region


def arrays(buffers):
    return [array for buffer in buffers for array in (buffer if isinstance(buffer, Items) else [buffer])]


def dot(these, those):
    pairs = list(zip(arrays(these), arrays(those), strict=True))
    assert all(a.shape == b.shape for a, b in pairs)
    return sum((a * b).sum() for a, b in pairs)


def nudged(x, direction, step):
    if isinstance(x, Items):
        return Items([nudged(*pair, step) for pair in zip(x, direction)])
    return np.asarray(x + step * direction)


def check(region, operands, rng, symmetric):
    """Compare one directional derivative, and return the gradient's own region and operands."""

    def noise(buffer):
        return each_array(lambda array: np.asarray(rng.standard_normal(array.shape)), buffer)

    run = Interpreter().run
    seeds = [noise(result) for result in run(region, operands)]
    directions = {k: noise(operands[k]) for k, x in enumerate(region.arguments) if x.type.is_float}
    if symmetric:
        directions[0] += directions[0].mT

    def loss(step):
        moved = [nudged(x, directions[k], step) if k in directions else x for k, x in enumerate(operands)]
        return dot(run(region, moved), seeds)

    gradient = differentiate(region)
    claimed = dot(run(gradient, [*operands, *seeds]), directions.values())
    assert claimed == pytest.approx((loss(STEP) - loss(-STEP)) / (2 * STEP), rel=1e-5, abs=1e-6)
    return gradient, [*operands, *seeds]


@pytest.mark.parametrize("unknown_sizes", [False, True], ids=["known", "unknown"])
@pytest.mark.parametrize("sample", SMOOTH, ids=str)
def test_first_and_second_derivatives(sample, unknown_sizes):
    rng, symmetric = np.random.default_rng(1), isinstance(sample.op, linalg.Cholesky)
    gradient, operands = check(sample.program(unknown_sizes).body, sample.operands, rng, symmetric)
    if sample.smooth != "once":
        check(gradient, operands, rng, symmetric)


def test_every_gradient_rule_is_checked():
    def has_rule(kind):
        return kind.derivatives if kind.grad is pointwise.Pointwise.grad else kind.grad is not Primitive.grad

    unchecked = {name for name, kind in PRIMITIVES.items() if has_rule(kind)} - {s.op.name for s in SMOOTH}
    assert unchecked == {"overwrite"}  # Its gradient is not a derivative: see the last test.


def gradients_of(op, *operands):
    case = sample(op, *operands)
    region = differentiate(case.program().body)
    return [g.tolist() for g in Interpreter().run(region, [*case.operands, np.ones_like(case.expected())])]


def test_gradients_where_there_is_no_derivative():
    assert gradients_of(pointwise.MAXIMUM, [1.0, 2.0], [1.0, 0.0]) == [[0.5, 1], [0.5, 0]]
    assert gradients_of(reductions.Max((0,)), [3.0, 1.0, 3.0]) == [[0.5, 0, 0.5]]
    assert gradients_of(pointwise.RELU, [0.0]) == gradients_of(pointwise.ABS, [0.0]) == [[0]]
    assert gradients_of(pointwise.POW, [0.0, 0.0], [0.0, 2.0]) == [[0, 0], [0, 0]]
    assert gradients_of(marks.DETACH, [1.0]) == [[0]]
    assert gradients_of(marks.OVERWRITE, [1.0], [2.0]) == [[0], [1]]
