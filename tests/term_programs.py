"""Small programs, written as functions of terms."""

import numpy as np

from op_samples import LOCATION, assert_close, type_of
from refrt.ir import Builder, Program, verify
from refrt.ops.term import Term
from refrt.passes.pipeline import optimise
from refrt.passes.structure import emit_if, emit_while
from refrt.runtime import Executable, Interpreter, ReferenceBackend
from refrt.runtime.backend import each_array
from refrt.runtime.capture.planner import make_plan

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape), dtype)


def program_of(function, *arrays, unknown_sizes=False):
    builder = Builder()
    builder.location = LOCATION
    types = [type_of(array) for array in arrays]
    types = [type.with_shape([None] * type.rank) if unknown_sizes else type for type in types]
    results = function(*(Term(builder, builder.region.add_argument(type)) for type in types))
    builder.region.results = [term.item for term in (results if isinstance(results, tuple) else [results])]
    return Program.of("example", builder.region)


def loop(test, body, *initial):
    builder = initial[0].applier
    first = test(*initial)
    with builder.inside() as region:
        results = body(*(Term(builder, region.add_argument(term.type)) for term in initial))
        region.results = [term.item for term in (test(*results), *results)]
    node = emit_while(builder, first.item, [term.item for term in initial], region)
    return tuple(Term(builder, result) for result in node.results)


def branch(condition, then, otherwise):
    builder, regions = condition.applier, []
    for arm in (then, otherwise):
        with builder.inside() as region:
            region.results = [arm().item]
        regions.append(region)
    return Term(builder, emit_if(builder, condition.item, *regions).results[0])


def plan_of(function, *arrays):
    return make_plan(optimise(program_of(function, *arrays))["fused"].body, [x.shape for x in arrays])


def check(function, *arrays, unknown_sizes=False, looseness=1):
    """The kernels must agree with the float64 reference, and leave their arguments alone."""
    program, before = program_of(function, *arrays, unknown_sizes=unknown_sizes), [x.copy() for x in arrays]
    for stage in optimise(program).values():
        verify(stage)
    results = Executable(program, "numba").run(arrays)
    expected = Interpreter(ReferenceBackend(float64=True))(program.body, arrays)
    for result, truth, value in zip(results, expected, program.body.results, strict=True):
        assert_close(result, each_array(lambda x, dtype=value.type.dtype: x.astype(dtype), truth), looseness)
    for array, copy in zip(arrays, before):
        np.testing.assert_array_equal(array, copy)
    return results
