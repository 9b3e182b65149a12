"""Replaying a Paddle program under the tracer, op by op, as if it were the user's code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any

import numpy as np

from refrt.core import Tensor, assign, devices, state
from refrt.core.grad_mode import GradMode
from refrt.core.random import KEY
from refrt.formats import regions
from refrt.formats.document import OUTPUTS, Block, Document, Operation
from refrt.formats.errors import blamed_on
from refrt.formats.reader.aliases import KEY_ID, Aliases, draws_random_numbers
from refrt.formats.reader.table import NOT_COMPUTED, Held, as_tensor, rule_for
from refrt.ir import FLOAT32, ListType, Location, Value
from refrt.ops.lists import EmptyList

LARGEST_FOLDED = 64
"""An op on constants is computed at once if its results have at most this many elements."""
MAX_STEPS = 2_000_000
"""A loop's body is replayed until its types are stable, so nested loops multiply the work."""

Values = dict[int, Held]


def replay(document: Document, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Record the program in the running trace. Returns its outputs."""
    return _Replay(document).program(parameters, inputs)


class _Replay:
    def __init__(self, document: Document) -> None:
        assert state.trace is not None
        self.document, self.trace, self.builder = document, state.trace, state.trace.builder
        self.aliases = Aliases(document.body)
        self.prefix = self.trace.at_user().location.layer
        self.steps = 0

    def program(self, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        values: Values = {0: None}
        remaining, outputs = iter(inputs), []
        outside = {variable.id: parameters[name] for name, variable in self.document.parameters.items()}
        if KEY_ID in self.aliases.written(self.document.body):
            outside[KEY_ID], self.key = KEY, Tensor(self.trace.value(KEY))
        values.update((id, Tensor(self.trace.value(x))) for id, x in outside.items())
        before = dict(values)
        for operation in self.document.body.operations:
            if operation.name == "data":
                values[operation.results[0].id] = Tensor(self.trace.value(next(remaining)))
            elif operation.name in OUTPUTS:
                with blamed_on(self.document.path, f"{operation}: "):
                    outputs += self.values(self.operands(operation, values))
            elif operation.name == "builtin.parameter":
                values.setdefault(operation.results[0].id, None)
            else:
                self.operation(operation, values)
        for id, target in outside.items():
            if values[id] is not before[id]:
                with GradMode(False):
                    assign(target, as_tensor(values[id]))
        return [Tensor(output) for output in outputs]

    def operands(self, operation: Operation, values: Values) -> list[Held]:
        return [values[self.aliases.root(id)] for id in operation.operands]

    def operation(self, operation: Operation, values: Values) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise RecursionError
        layer = ".".join(filter(None, [self.prefix, operation.layer]))
        at = Location(str(self.document.path), 0, operation.name, layer)
        keeps_gradient = state.grad_enabled and not self.aliases.blocks_gradient(operation)
        with (
            blamed_on(self.document.path, f"{operation}: "),
            self.trace.located(at),
            GradMode(keeps_gradient),
        ):
            self.trace.at_user()
            results = getattr(self, f"_{operation.name}", self._by_rule)(operation, values)
        computed = results if type(results) is tuple else (results,)
        for variable, result in zip(operation.results, chain(computed, repeat(NOT_COMPUTED))):
            values[self.aliases.root(variable.id)] = result

    def _by_rule(self, operation: Operation, values: Values) -> Any:
        rule, operands = rule_for(operation.name), self.operands(operation, values)
        assert rule is not None
        if draws_random_numbers(operation):
            with self._key_from(values):
                return rule.apply(operation, operands)
        if operation.name.endswith("_grad") or not (
            _are_constants(operands) and _has_small_result(operation)
        ):
            return rule.apply(operation, operands)
        with _computing():
            result = _as_constant(rule.apply(operation, operands))
        return rule.apply(operation, operands) if result is None else result

    @contextmanager
    def _key_from(self, values: Values) -> Iterator[None]:
        """The random key goes through branches and loops like any value that the program changes in place."""
        assign(KEY, as_tensor(values[KEY_ID]))
        try:
            yield
            values[KEY_ID] = Tensor(self.trace.value(KEY))
        finally:
            assign(KEY, self.key)

    def block(self, block: Block, outer: Values, arguments: Values, changed: list[int]) -> list[Value]:
        """What the block yields, then the new values of the outer variables that its op may change."""
        values = _Scope(outer, arguments)
        *operations, last = block.operations
        for operation in operations:
            self.operation(operation, values)
        return self.values([*self.operands(last, values), *(values[id] for id in changed)])

    def values(self, held: Sequence[Held]) -> list[Value]:
        return [self.trace.value(as_tensor(x)) for x in held]

    def condition(self, x: Held) -> Value:
        if isinstance(x, np.ndarray):
            return self.values([x.reshape([]).astype(bool)])[0]
        x = as_tensor(x)
        return self.trace.value(x if (x.ndim, x.dtype.kind) == (0, "b") else x.reshape([]).astype(bool))

    def _if(self, operation: Operation, values: Values) -> Any:
        changed = self.aliases.changed_by(operation)
        then, otherwise = (
            lambda block=block: self.block(block, values, {}, changed) for block in operation.blocks
        )
        (test,), declared = self.operands(operation, values), [result.type for result in operation.results]
        results = regions.branch(self.builder, self.condition(test), then, otherwise, declared)
        return _stored(results, changed, values)

    def _while(self, operation: Operation, values: Values) -> Any:
        (block,), changed = operation.blocks, self.aliases.changed_by(operation)
        test, *initial = self.operands(operation, values)
        ids = [argument.id for argument in block.arguments] + changed

        def body(arguments: list[Value]) -> list[Value]:
            again, *carried = self.block(block, values, dict(zip(ids, map(Tensor, arguments))), changed)
            return [self.condition(Tensor(again)), *carried]

        starts = self.values([*initial, *(values[id] for id in changed)])
        return _stored(regions.loop(self.builder, self.condition(test), starts, body), changed, values)

    def _pylayer(self, operation: Operation, values: Values) -> Any:
        changed = self.aliases.changed_by(operation)
        inputs = self.values([x for x in self.operands(operation, values) if isinstance(x, Tensor)])
        problem = (
            f"{self.document.path} has a PyLayer whose backward Paddle did not save, so no gradient can pass "
            "it; save the model with refrt, or set stop_gradient on everything before that layer"
        )

        def forward() -> list[Value]:
            with GradMode(False):
                results = self.block(operation.blocks[0], values, {}, changed)
            self.trace.at_user()
            return results

        results = regions.without_backward(self.builder, "saved by Paddle", inputs, forward, problem)
        return _stored(results, changed, values)

    def _create_array(self, operation: Operation, values: Values) -> Any:
        type = self.aliases.item_type(operation.results[0].id)
        return self.trace.apply(
            EmptyList(ListType(type.dtype, type.shape) if type else ListType(FLOAT32, ())), []
        )


STRUCTURAL = {"if": 2, "while": 1, "pylayer": 1, "create_array": 0, "cf.yield": 0}
"""The ops that need no rule, with how many blocks each has."""
INTERFACE = ("data", "builtin.parameter", *OUTPUTS)


class _Scope(dict[int, Held]):
    """A block's values. It reads through to those outside, and never changes them."""

    def __init__(self, outer: Values, own: Values) -> None:
        super().__init__(own)
        self.outer = outer

    def __missing__(self, id: int) -> Held:
        return self.outer[id]


def _stored(results: list[Value], changed: list[int], values: Values) -> tuple[Tensor, ...]:
    count = len(results) - len(changed)
    values.update(zip(changed, map(Tensor, results[count:])))
    return tuple(map(Tensor, results[:count]))


def _are_constants(held: list[Held]) -> bool:
    return all(_are_constants(x) if isinstance(x, list) else x is None or type(x) is np.ndarray for x in held)


def _has_small_result(operation: Operation) -> bool:
    types = [result.type for result in operation.results]
    return (
        len(types) == 1 and types[0] is not None and (types[0].size or 0) <= LARGEST_FOLDED >= types[0].rank
    )


def _as_constant(result: Any) -> np.ndarray | None:
    if isinstance(result, Tensor) and result.size <= LARGEST_FOLDED:
        return devices.to_host(result._current()._data)
    return result if isinstance(result, np.ndarray) else None


@contextmanager
def _computing() -> Iterator[None]:
    trace, state.trace = state.trace, None
    try:
        yield
    finally:
        state.trace = trace
