"""One table of samples for every primitive. Type rules, gradients and both kinds of kernel are tested on it.

`SAMPLES` run and are compared. `FAULTS` must raise the same error on every backend.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from refrt.ir import FLOAT32, FLOAT64, INT64, Builder, ListType, Location, Program, TensorType
from refrt.ops import PRIMITIVES, Primitive, creation, indexing, layout, linalg, lists, marks, pointwise
from refrt.ops import reductions as reduce
from refrt.ops import windows as window
from refrt.ops.lists import Items
from refrt.runtime import Interpreter, ReferenceBackend
from refrt.runtime.backend import each_array

LOCATION = Location("model.py", 7, "forward")
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Sample:
    op: Primitive
    operands: tuple
    smooth: bool | str = True
    """Whether finite differences mean anything here: no ties, kinks, NaN or infinity.

    `"once"` is for a point where only the first derivative is promised."""
    error: type[Exception] | None = None

    def __str__(self):
        return "-".join([self.op.name, *(str(type_of(x)).replace(" ", "") for x in self.operands)])

    @property
    def has_floats(self):
        return any(type_of(x).is_float for x in self.operands)

    def narrowed(self, dtype=FLOAT32):
        """The table is in float64, for the sake of finite differences."""

        def narrow(array):
            with np.errstate(over="ignore"):
                return array.astype(dtype) if array.dtype == FLOAT64 else array

        return dataclasses.replace(self, operands=tuple(each_array(narrow, x) for x in self.operands))

    def program(self, unknown_sizes=False):
        """A program of this one op. A convolution's filter keeps its height and width."""
        builder = Builder()
        builder.location = LOCATION
        for position, operand in enumerate(self.operands):
            type = type_of(operand)
            is_filter = position == 1 and isinstance(self.op, window.Conv2D | window.Conv2DTranspose)
            if unknown_sizes:
                type = type.with_shape((None, None, *type.shape[2:]) if is_filter else [None] * type.rank)
            builder.region.add_argument(type, stop_gradient=not type.is_float)
        builder.region.results = [builder.apply(self.op, *builder.region.arguments)]
        return Program.of(self.op.name, builder.region)

    def expected(self):
        return Interpreter(ReferenceBackend())(self.program().body, self.operands)[0]


def type_of(operand):
    if not isinstance(operand, Items):
        return TensorType(operand.dtype, operand.shape)
    shapes = zip(*(item.shape for item in operand))
    return ListType(operand.shared[0].dtype, tuple(s[0] if len(set(s)) == 1 else None for s in shapes))


def assert_close(actual, expected, looseness=1):
    """Equal shapes and dtypes, NaN and infinity in the same places, and floats within rounding."""
    if isinstance(expected, Items):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, looseness)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = looseness * {2: 4e-3, 4: 2e-5, 8: 1e-11}[expected.dtype.itemsize]
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def normal(*shape):
    return np.asarray(rng.standard_normal(shape))


def between(low, high, *shape):
    return np.asarray(rng.uniform(low, high, shape))


def ints(low, high, *shape, dtype=INT64):
    return np.asarray(rng.integers(low, high, shape, dtype))


def bools(*shape):
    return np.asarray(rng.random(shape) < 0.5)


def items(*shapes):
    return Items([normal(*shape) for shape in shapes])


def sample(op, *operands, smooth=True, error=None):
    return Sample(op, tuple(x if isinstance(x, Items) else np.asarray(x) for x in operands), smooth, error)


def rough(op, *operands):
    return sample(op, *operands, smooth=False)


SPECIAL = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 1e-9, 40, -120, np.inf, -np.inf, np.nan])
TIES = np.array([[1, 3, 3, 0, 0], [2, np.nan, 5, np.nan, -1], [-np.inf] * 5, [0, -0.0, np.inf, 1, np.inf]])
DOMAINS = {"log": (0.3, 3), "log1p": (-0.6, 3), "sqrt": (0.3, 3), "asin": (-0.8, 0.8), "acos": (-0.8, 0.8)}


def pointwise_samples():
    for op in (kind() for kind in PRIMITIVES.values() if issubclass(kind, pointwise.Pointwise)
               if kind not in (pointwise.Cast, pointwise.Where)):  # fmt: skip
        is_binary = op.name in BINARY
        if "f" in op.kinds and not is_binary:
            yield sample(op, between(*DOMAINS.get(op.name, (-1.3, 1.3)), 2, 3))
            yield rough(op, SPECIAL)
        if "f" in op.kinds and is_binary:
            first = between(0.5, 2, 2, 1, 3) if op.name == "pow" else normal(2, 1, 3)
            yield sample(op, first, between(0.5, 2, 4, 1))
            yield rough(op, SPECIAL[:, None], SPECIAL)
        if "i" in op.kinds:
            operands = np.arange(-3, 4)[:, None], np.array([-3, -2, -1, 1, 2, 5])
            yield sample(op, *operands[: 1 + is_binary])
        if "b" in op.kinds:
            operands = np.array([[True], [False]]), np.array([True, False])
            yield sample(op, *operands[: 1 + is_binary])
    yield sample(pointwise.ADD, normal(), normal())
    yield sample(pointwise.ADD, normal(0, 3), normal(1, 3))
    yield sample(pointwise.MULTIPLY, normal(3, 8), normal(3, 8))
    yield sample(pointwise.MULTIPLY, ints(100, 255, 5, dtype="uint8"), ints(2, 9, 5, dtype="uint8"))
    yield sample(pointwise.SUBTRACT, ints(-99, 99, 5, dtype="int32"), ints(-9, 9, dtype="int32"))
    yield sample(pointwise.FLOOR_DIVIDE, [np.iinfo(INT64).min, 7], -1)
    yield sample(pointwise.POW, normal(5), 2.0, smooth=False)
    yield rough(pointwise.POW, [0, 2, -1, np.inf, np.nan], 0.5)
    yield sample(pointwise.POW, [3, -2], [30, 41])
    yield sample(pointwise.WHERE, bools(2, 3), normal(3), normal(2, 1))
    yield sample(pointwise.WHERE, True, ints(0, 9, 3), ints(0, 9))
    yield sample(pointwise.Cast(FLOAT64), normal(4))
    yield rough(pointwise.Cast(FLOAT32), SPECIAL)
    yield rough(pointwise.Cast(np.dtype(bool)), SPECIAL)
    yield rough(pointwise.Cast(np.dtype("int32")), normal(6) * 5)
    yield sample(pointwise.Cast(FLOAT32), bools(4))
    yield sample(pointwise.Cast(np.dtype("uint8")), [-1, 3, 300])


BINARY = {
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "maximum", "minimum",
    "atan2", "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal", "and", "or",
    "xor",
}  # fmt: skip


def layout_samples():
    yield sample(creation.Constant(normal(2, 3)))
    yield sample(creation.Arange(21))
    yield sample(creation.Arange(None), 4)
    yield sample(creation.Arange(None), 0)
    yield sample(creation.Uniform((2, 5), FLOAT32), 7)
    yield sample(creation.Uniform((None, 2), FLOAT64), -(2**62), 3)
    yield sample(creation.Uniform((), FLOAT32), 1)
    yield sample(layout.Size(1), normal(2, 3))
    yield sample(layout.Reshape((3, 4)), normal(2, 3, 2))
    yield sample(layout.Reshape((None, 2)), normal(2, 3), 3)
    yield sample(layout.Reshape(()), normal(1, 1))
    yield sample(layout.Expand((2, 3, 4)), normal(3, 1))
    yield sample(layout.Expand((None, 3)), normal(1, 3), 2)
    yield sample(layout.Transpose((2, 0, 1)), normal(2, 3, 4))
    yield sample(layout.Transpose((1, 0)), bools(2, 3))
    yield sample(layout.Slice(1, 1, 2, 2), normal(2, 5))
    yield sample(layout.Slice(0, 4, 3, -2), normal(5, 2))
    yield sample(layout.Slice(0, None, None), normal(5, 2), 1, 3)
    yield sample(layout.Slice(1, 3, 0), normal(2, 3))
    yield sample(layout.SetSlice(1, 1, 2), normal(2, 6), normal(2, 2))
    yield sample(layout.SetSlice(0, None, -1), normal(5, 2), normal(3, 2), 3)
    yield sample(layout.Concat(1), normal(2, 1), normal(2, 0), normal(2, 3))
    yield sample(layout.Concat(0), ints(0, 9, 2), ints(0, 9, 3))
    yield sample(marks.IDENTITY, normal(3))
    yield rough(marks.DETACH, normal(3))
    yield rough(marks.OVERWRITE, normal(3), normal(3))


def reduction_samples():
    for kind in (reduce.Sum, reduce.Prod, reduce.Max, reduce.Min):
        yield sample(kind((1,)), normal(2, 3, 4))
        yield sample(kind((0, 2), keepdim=True), normal(2, 3, 2))
        yield sample(kind((0,)), ints(-3, 4, 5))
        yield rough(kind((1,)), TIES)
    yield sample(reduce.Sum((0, 1)), normal(9, 37))
    yield sample(reduce.Sum((0,)), normal(70, 3))
    yield sample(reduce.Sum((1,)), normal(2, 0))
    yield sample(reduce.Sum((0,)), ints(100, 255, 5, dtype="uint8"))
    yield sample(reduce.Prod((1,)), [[2.0, 0, 3], [0, 5, 0]], smooth="once")
    yield sample(reduce.Max((1,)), bools(4, 2))
    yield sample(reduce.Min((1,)), bools(4, 2))
    yield sample(reduce.SumTo((None, 3)), normal(4, 3), 1)
    yield sample(reduce.SumTo((None, 1)), normal(4, 3), 4)
    yield sample(reduce.SumTo((None,)), normal(0), 1)
    for kind in (reduce.ArgMax, reduce.ArgMin):
        yield sample(kind(0), normal(70, 2))
        yield sample(kind(1), ints(0, 3, 2, 40))
        yield rough(kind(1), TIES)
    for kind in (reduce.Softmax, reduce.LogSoftmax):
        yield sample(kind(1), normal(3, 37))
        yield sample(kind(1), normal(2, 3, 2))
        yield rough(kind(1), np.vstack([TIES, [1000, 999, -np.inf, 0, 0]]))
    yield sample(reduce.Standardize((1,), 1e-5), normal(3, 6))
    yield sample(reduce.Standardize((0, 2), 1e-3), normal(2, 3, 4) + 5)
    for kind in (reduce.CumSum, reduce.CumProd):
        yield sample(kind(1), normal(2, 4, 2))
        yield sample(kind(0), ints(1, 3, 40))
    yield sample(reduce.CumSum(0), normal(0, 2))
    yield sample(reduce.CumProd(1), [[2.0, 0, 3, 4], [1, 0, 5, 0]], smooth="once")


def indexing_samples():
    yield sample(indexing.Take(1), normal(2, 4, 2), [[0, -1], [3, 1]])
    yield sample(indexing.Take(0), ints(0, 9, 4), 2)
    yield sample(indexing.Take(0), normal(3, 2), np.zeros(0, INT64))
    yield sample(indexing.TakeAlong(1), normal(2, 4), [[0, 0, -1], [2, 1, 3]])
    yield sample(indexing.TakeAlong(0), normal(3, 2), [[2, -3]])
    for accumulate in (False, True):
        yield sample(indexing.Put(1, accumulate), normal(2, 4, 2), [3, 0, -1], normal(2, 3, 2))
        yield sample(indexing.Put(0, accumulate), ints(0, 9, 4), 1, ints(0, 9))
        yield sample(indexing.PutAlong(1, accumulate), normal(2, 4), [[0, 0, -1], [2, 1, 2]], normal(2, 3))
    yield sample(indexing.Put(0), bools(4), [1, 2], [True, False])
    yield sample(indexing.Nonzero(), bools(9, 8))
    yield sample(indexing.Nonzero(), np.zeros(3, bool))
    for descending in (False, True):
        yield sample(indexing.ArgSort(0, descending), ints(0, 5, 19, 2))
        yield rough(indexing.ArgSort(1, descending), TIES)
        yield sample(indexing.SearchSorted(descending), np.sort(ints(0, 6, 2, 7)), ints(-1, 8, 2, 5))
        yield rough(indexing.SearchSorted(descending), np.sort(TIES), TIES)
    yield sample(indexing.ArgSort(0, True), normal(0))


def matrix_samples():
    yield sample(linalg.MatMul(), normal(3, 4), normal(4, 2))
    yield sample(linalg.MatMul(), normal(17, 19), normal(19, 18))
    yield sample(linalg.MatMul(), normal(2, 3, 4), normal(4, 2))
    yield sample(linalg.MatMul(), normal(5, 40), normal(40, 1))
    yield sample(linalg.MatMul(True, False), normal(2, 1, 4, 3), normal(3, 4, 2))
    yield sample(linalg.MatMul(False, True), normal(2, 3, 4), normal(2, 4))
    yield sample(linalg.MatMul(True, True), normal(4, 3), normal(2, 2, 4))
    yield sample(linalg.MatMul(), normal(2, 0), normal(0, 3))
    yield sample(linalg.MatMul(), ints(-5, 5, 2, 3), ints(-5, 5, 3, 2))
    needs_pivoting = normal(2, 3, 3) * 0.2 + 2 * np.eye(3)[[1, 2, 0]]
    yield sample(linalg.Solve(), needs_pivoting, normal(2, 3, 2))
    yield sample(linalg.Det(), needs_pivoting)
    yield sample(linalg.Det(), [[0, 2.0], [3, 1]])
    yield rough(linalg.Det(), np.ones((2, 2)))
    yield sample(linalg.Cholesky(), needs_pivoting @ needs_pivoting.mT)


def window_samples():
    plain = (1, 1), ((0, 0), (0, 0)), (1, 1)
    awkward = (2, 1), ((1, 2), (0, 1)), (1, 2)
    for geometry, groups, filters in ((plain, 1, 3), (awkward, 2, 4), (awkward, 4, 4)):
        x, w = normal(2, 4, 5, 4), normal(filters, 4 // groups, 3, 2)
        forward = sample(window.Conv2D(*geometry, groups), x, w)
        dy = normal(*forward.expected().shape)
        yield forward
        yield sample(window.Conv2DTranspose(*geometry, groups, (5, 4)), dy, w)
        yield sample(window.Conv2DFilter(*geometry, groups, (3, 2)), x, dy)
    yield sample(window.Conv2DTranspose(*awkward, 4, (None, 4)), dy, w, 5)
    yield sample(window.Conv2D(*plain, 1), normal(2, 3, 2, 2), normal(2, 3, 1, 1))
    for kind in (window.MaxPool, window.MaxPoolIndex):
        yield sample(kind(*plain, (2, 2)), normal(2, 2, 3, 4))
        yield sample(kind(*awkward, (3, 2)), normal(1, 2, 5, 4))
        yield rough(kind((1, 2), ((1, 0), (1, 1)), (1, 1), (2, 2)), TIES[None, None])


def list_samples():
    even, ragged = items((2, 3), (2, 3)), items((1, 3), (2, 3), (4, 3))
    yield sample(lists.EmptyList(ListType(FLOAT32, (2,))))
    yield sample(lists.LIST_LENGTH, ragged)
    yield sample(lists.LIST_APPEND, even, normal(4, 3))
    yield sample(lists.LIST_POP, ragged)
    yield sample(lists.LIST_GET, ragged, -2)
    yield sample(lists.LIST_SET, ragged, 1, normal(5, 3))
    yield sample(lists.ListJoin(1, stack=True), even)
    yield sample(lists.ListJoin(0, stack=False), ragged)
    yield sample(lists.ListSplit(2, stack=True), normal(2, 3, 2), even)
    yield sample(lists.ListSplit(0, stack=False), normal(7, 3), ragged)
    yield sample(lists.LIST_ZEROS, ragged)
    yield sample(lists.LIST_ADD, even, items((2, 3), (2, 3)))


SAMPLES = [
    *pointwise_samples(), *layout_samples(), *reduction_samples(), *indexing_samples(), *matrix_samples(),
    *window_samples(), *list_samples(),
]  # fmt: skip

FAULTS = [
    sample(pointwise.FLOOR_DIVIDE, [4, 5], [1, 0], error=ZeroDivisionError),
    sample(pointwise.REMAINDER, [4, 5], 0, error=ZeroDivisionError),
    sample(indexing.Take(0), normal(3, 2), [0, 3], error=IndexError),
    sample(indexing.Take(1), normal(3, 2), -3, error=IndexError),
    sample(indexing.Take(0), normal(0, 2), [0], error=IndexError),
    sample(indexing.TakeAlong(1), normal(1, 2), [[2**40]], error=IndexError),
    sample(indexing.Put(0), normal(3), [3], normal(1), error=IndexError),
    sample(indexing.PutAlong(0, True), normal(3), [-4], normal(1), error=IndexError),
    sample(layout.Slice(0, None, 2), normal(3), 2, error=IndexError),
    sample(layout.SetSlice(0, None), normal(3), normal(2), -1, error=IndexError),
    sample(layout.Reshape((None,)), normal(3), 4, error=ValueError),
    sample(layout.Expand((None,)), normal(3), 4, error=ValueError),
    sample(linalg.Solve(), np.ones((2, 2)), normal(2, 1), error=ValueError),
    sample(linalg.Cholesky(), -np.eye(2), error=ValueError),
    sample(lists.LIST_GET, items((2,)), 1, error=IndexError),
]

# Shapes that do not fit, which a program with unknown sizes finds out only when it runs.
MISFITS = [
    sample(pointwise.ADD, normal(2), normal(3)),
    sample(linalg.MatMul(), normal(2, 3), normal(4, 2)),
    sample(layout.Concat(0), normal(2, 3), normal(2, 4)),
    sample(layout.SetSlice(0, 0), normal(4, 3), normal(2, 1)),
    sample(indexing.Put(0), normal(4, 3), [0, 1], normal(1, 3)),
    sample(indexing.TakeAlong(1), normal(2, 3), [[0]]),
    sample(indexing.SearchSorted(), np.zeros((1, 3)), normal(2, 3)),
    sample(reduce.Max((0,)), normal(0, 2)),
    sample(linalg.Solve(), normal(1, 2, 2), normal(3, 2, 1)),
    sample(window.Conv2D((1, 1), ((0, 0), (0, 0)), (1, 1), 1), normal(1, 3, 4, 4), normal(2, 2, 1, 1)),
]
