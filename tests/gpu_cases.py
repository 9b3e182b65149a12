"""Programs that lead to each CUDA skeleton. `n` scales them, from the simulator's size to a card's."""

import numpy as np

from op_samples import assert_close
from refrt.ir import FLOAT32, Builder, Location, Program, TensorType
from refrt.ops import control, indexing, layout, linalg, pointwise, reductions, windows
from refrt.ops.term import Term
from refrt.passes.pipeline import optimise
from refrt.runtime import Executable, Interpreter, ReferenceBackend
from refrt.runtime.capture.planner import make_plan
from refrt.runtime.gpu import download
from refrt.runtime.gpu.commands import kernels_of
from refrt.runtime.gpu.lowering import Lowering

MATMUL, TANH = linalg.MatMul(), pointwise.TANH


def traced(function, *arguments):
    """A program and its arguments. A shape stands for random floats."""
    rng, builder = np.random.default_rng(0), Builder()
    builder.location = Location("model.py", 3, function.__name__)
    arrays = [rng.standard_normal(x, FLOAT32) if isinstance(x, tuple) else np.asarray(x) for x in arguments]
    values = [builder.region.add_argument(TensorType(x.dtype, x.shape)) for x in arrays]
    results = function(*(Term(builder, value) for value in values))
    builder.region.results = [term.item for term in (results if isinstance(results, list) else [results])]
    return Program.of(function.__name__, builder.region), arrays


def repeat(count, step, *carried):
    """for i in range(count): carried = step(i, *carried)"""
    builder, zero = count.applier, count.constant(0, count.type.dtype)
    with builder.inside() as body:
        i, *inside = (Term(builder, body.add_argument(term.type)) for term in (zero, *carried))
        body.results = [term.item for term in (i + 1 < count, i + 1, *step(i, *inside))]
    operands = [term.item for term in (zero < count, zero, *carried)]
    loop = builder.emit(control.WHILE, [*operands, *builder.close(body)], [body])
    return [Term(builder, value) for value in loop.results[1:]]


def lowered(program, hardware):
    body = optimise(program)["fused"].body
    return Lowering(make_plan(body, [argument.type.shape for argument in body.arguments]), hardware)


def kernels(program, hardware):
    return list(kernels_of(lowered(program, hardware).commands))


def run(executable, arguments, *state):
    return [download(result) for result in executable.run(arguments, *state)]


def check(program, arguments, looseness=1):
    expected = Interpreter(ReferenceBackend(float64=True))(program.body, arguments)
    for actual, wide in zip(run(Executable(program, "numba", "gpu"), arguments), expected, strict=True):
        assert_close(actual, wide.astype(actual.dtype), looseness)


def pointwise_chain(x, y, bias):
    return TANH(x * y + bias) * pointwise.SIGMOID(x) + pointwise.WHERE(y > 0, y, 0)


def shifted(x):
    """Its rows start one element past a 16-byte boundary."""
    return TANH(layout.Slice(1, 1, x.size(1) - 4)(x))


def norm_softmax(x, gain):
    return reductions.Softmax(1)(reductions.Standardize((1,), 1e-5)(x) * gain)


def folds(x):
    return [x.mean((0,)), x.mean((1,)), x.mean((0, 1)), reductions.ArgMax(0)(x), reductions.Max((1,))(x > 2)]


def dense(x, w, bias):
    return TANH(MATMUL(x, w) * x.size(1) ** -0.5 + bias)


def two_products(x, w, h, u):
    """Only one can take the sum as its epilogue, and each is followed by a kernel that is not its own."""
    first, second = MATMUL(x, w), MATMUL(h, u)
    return TANH((first + second) * x.mean((0, 1)))


def transposed_products(a, b):
    return [linalg.MatMul(True, True)(a, b) / a.size(1), linalg.MatMul(False, True)(b, b) / a.size(1)]


def convolutions(x, w):
    op = windows.Conv2D((2, 1), ((1, 1), (1, 0)), (1, 1), 1)
    y = op(x, w * 0.1)
    return [y, op.image_gradient(y, w, x) * 0.1, op.filter_gradient(x, y, w) / y.type.size]


def scatter(x, index, updates):
    return [indexing.Put(0, accumulate)(x, index, updates) for accumulate in (True, False)]


def scans(x):
    return [reductions.CumSum(1)(x * 0.1), indexing.ArgSort(1)(x), indexing.ArgSort(1, True)(x > 0)]


def power_iteration(a, v, count):
    def step(i, v):
        w = MATMUL(a, v)
        return [w / pointwise.SQRT((w * w).sum((0, 1)))]

    return repeat(count, step, v)


def recurrence(xs, w, u, count):
    def step(i, h):
        return [TANH((MATMUL(indexing.Take(0)(xs, i), w) + MATMUL(h, u)) * h.size(1) ** -0.5)]

    return repeat(count, step, xs.mean((0,)))


def cases(n):
    """By name. Sizes are odd wherever an edge could be got wrong."""
    return {
        "wide map": traced(pointwise_chain, (n + 1, 4 * n), (n + 1, 4 * n), (4 * n,)),
        "ragged map": traced(pointwise_chain, *[(4 * n * n + 3,)] * 3),
        "misaligned map": traced(shifted, (n + 1, 4 * n)),
        "wide rows": traced(norm_softmax, (9, 8 * n), (8 * n,)),
        "odd rows": traced(norm_softmax, (2 * n + 1, n + 3), (n + 3,)),
        "many rows": traced(norm_softmax, (8 * n, 3 * n + 4), (3 * n + 4,)),
        "many odd rows": traced(norm_softmax, (8 * n, 3 * n + 1), (3 * n + 1,)),
        "folds": traced(folds, (4 * n + 1, 3 * n)),
        "epilogue": traced(dense, (n + 1, 9), (9, n + 3), (n + 3,)),
        "large tiles": traced(dense, (5 * n + 1, 20), (20, 5 * n - 4), (5 * n - 4,)),
        "odd tiles": traced(dense, (3 * n + 1, 19), (19, 3 * n - 1), (3 * n - 1,)),
        "split depth": traced(dense, (3, 99 * n + 1), (99 * n + 1, 2), (2,)),
        "two products": traced(two_products, *[(n + 1, 5), (5, n)] * 2),
        "vector": traced(dense, (1, 2 * n), (2 * n, n + 1), (n + 1,)),
        "transposed": traced(transposed_products, (2, n + 2, n // 2), (n - 1, n + 2)),
        "convolutions": traced(convolutions, (2, n // 8 + 2, 7, 6), (n // 4 + 1, n // 8 + 2, 3, 2)),
        "scatter": traced(scatter, (5, n), np.arange(4 * n) ** 2 % 5, (4 * n, n)),
        "scans and sorts": traced(scans, (2, 4 * n + 3)),
        "small loop": traced(power_iteration, (n, n), (n, 1), 3),
        "recurrence": traced(recurrence, (3, 5, n + 1), (n + 1, n + 1), (n + 1, n + 1), 3),
    }
