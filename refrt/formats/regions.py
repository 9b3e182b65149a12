"""Recording branches and loops whose inputs and outputs a file spells out.

The converter has to find out what a branch changes. A file says so, and needs none of that
machinery: these functions build the nodes directly, in the trace that is running.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from refrt.ir import Builder, ListType, Region, Type, Value, join
from refrt.ops.control import PyLayer
from refrt.ops.effects import Check
from refrt.ops.lists import EmptyList
from refrt.ops.marks import IDENTITY
from refrt.ops.pointwise import NOT, Cast
from refrt.ops.term import Term
from refrt.passes.structure import emit_call, emit_if, emit_while, literal, literal_of

Arm = Callable[[], list[Value]]
Declared = Sequence[Type | None]

RUN_TIME_ERRORS = (ValueError, IndexError)
"""What an op raises about shapes. In a branch, it counts only if the branch is taken."""


@dataclass(frozen=True)
class Raising:
    """Makes the exception of a `check` node."""

    kind: type[BaseException]
    message: str

    def __call__(self) -> BaseException:
        return self.kind(self.message)


def check(builder: Builder, holds: Value, kind: type[BaseException], message: str) -> None:
    builder.emit(Check(kind.__name__, Raising(kind, message)), [holds])


def branch(
    builder: Builder, condition: Value, then: Arm, otherwise: Arm, declared: Declared = ()
) -> list[Value]:
    if (known := literal_of(condition)) is not None:
        return then() if known else otherwise()
    at = builder.location
    regions: list[Region] = []
    for arm, other in ((then, otherwise), (otherwise, then)):
        try:
            with builder.inside() as region:
                region.results = arm()
        except RUN_TIME_ERRORS as error:
            builder.location = at
            avoided = builder.apply(NOT, condition) if arm is then else condition
            check(builder, avoided, type(error), str(error))
            return other() if arm is then else builder.inline(regions[0], builder.close(regions[0]))
        regions.append(region)
    builder.location = at
    for k, (a, b) in enumerate(zip(regions[0].results, regions[1].results, strict=True)):
        wanted = _common_type(a, b, declared[k] if k < len(declared) else None)
        for region in regions:
            with builder.inside(region):
                region.results[k] = _conformed(builder, region.results[k], wanted)
    return emit_if(builder, condition, *regions).results


def loop(
    builder: Builder,
    condition: Value,
    initial: list[Value],
    body: Callable[[list[Value]], list[Value]],
) -> list[Value]:
    """`body` gives the next condition, then the next values. It is recorded until their types are stable."""
    if (known := literal_of(condition)) is not None and not known:
        return initial
    at, stops = builder.location, [x.stop_gradient for x in initial]
    types = [x.type.with_shape([size or None for size in x.type.shape]) for x in initial]  # Empty is to grow.
    for _ in range(
        2 + sum(2 + x.type.rank for x in initial)
    ):  # A pass that is not the last widens something.
        with builder.inside() as region:
            region.results = body([region.add_argument(*pair) for pair in zip(types, stops)])
        builder.location = at
        pairs = list(zip(region.arguments, region.results[1:], strict=True))
        wanted = [_common_type(old, new, None) for old, new in pairs]
        needs = [old.stop_gradient and new.stop_gradient for old, new in pairs]
        if (wanted, needs) == (types, stops):
            with builder.inside(region):
                region.results[1:] = map(partial(_conformed, builder), region.results[1:], types)
            starts = [_conformed(builder, x, type) for x, type in zip(initial, types)]
            return emit_while(builder, condition, starts, region).results
        types, stops = wanted, needs
    raise ValueError("a loop changes the rank or dtype of a value in every iteration")


def _common_type(a: Value, b: Value, declared: Type | None) -> Type:
    """Paddle starts a variable that only one path assigns as a single number, whatever its type will be."""
    if joined := join(a.type, b.type):
        return joined
    for real, placeholder in ((b, a), (a, b)):
        fits = declared is None or (declared.rank, declared.dtype) == (real.type.rank, real.type.dtype)
        if _is_placeholder(placeholder) and (fits or not _is_placeholder(real)):
            return real.type
    if a.type.rank == b.type.rank and declared and type(a.type) is type(b.type) is not ListType:
        return join(a.type.with_dtype(declared.dtype), b.type.with_dtype(declared.dtype)) or declared
    raise TypeError(f"a value is {a.type} on one path and {b.type} on another")


def _is_placeholder(value: Value) -> bool:
    if isinstance(value.type, ListType):
        return value.producer is not None and isinstance(value.producer.op, EmptyList)
    return value.type.size == 1


def _conformed(builder: Builder, value: Value, type: Type) -> Value:
    if type.admits(value.type):
        return value
    if isinstance(type, ListType):
        return builder.apply(EmptyList(type))
    term = Term(builder, value)
    term = term if value.type.dtype == type.dtype else Cast(type.dtype)(term)
    if type.admits(term.type):
        return term.item
    return term.reshape([]).expand([1 if size is None else size for size in type.shape]).item


def without_backward(
    builder: Builder, label: str, inputs: list[Value], forward: Arm, problem: str
) -> list[Value]:
    """A PyLayer whose backward raises. Its results look differentiable, so no gradient is lost in silence."""
    at, grad_enabled = builder.location, builder.grad_enabled
    graded = [k for k, x in enumerate(inputs) if grad_enabled and not x.stop_gradient]
    with builder.inside() as region:
        outputs = forward()
        builder.location = at
        region.results = [builder.apply(IDENTITY, output) for output in outputs]
        for result in region.results:
            result.stop_gradient = not (graded and result.type.is_float)
    backward = Region()
    with builder.inside(backward):
        for result in region.results:
            backward.add_argument(result.type)
        check(builder, literal(builder, False), ValueError, problem)
        backward.results = [Term(builder, inputs[k]).zeros_like().item for k in graded]
    count = len(region.results)
    region.results += builder.close(backward)  # The sizes of the zeros, where they are not known.
    take_as_arguments(region, inputs)
    regions = [backward] if graded else []
    return emit_call(builder, PyLayer(label, count, tuple(graded)), inputs, region, *regions).results[:count]


def take_as_arguments(region: Region, inputs: list[Value]) -> None:
    """Make an open region read `inputs` through new arguments."""
    inside = {x: region.add_argument(x.type, x.stop_gradient, x.name) for x in inputs}
    for node in region.nodes:
        node.operands = [inside.get(operand, operand) for operand in node.operands]
    region.results = [inside.get(result, result) for result in region.results]
