"""What Paddle's in-place ops mean in an IR that has no mutation.

An in-place op's result is its operand under a second id, and later ops may read either. So all
such ids share one variable, and a branch or loop that changes a variable from outside returns it.
"""

from __future__ import annotations

from collections.abc import Iterator

from refrt.formats.document import Block, Operation
from refrt.ir import Type

KEY_ID = 2**64
"""The variable that holds the random key. Paddle's ids are smaller."""
_RANDOM = {"uniform", "gaussian", "randint", "randperm", "bernoulli", "multinomial", "dropout", "rnn"}


def draws_random_numbers(operation: Operation) -> bool:
    return operation.name.removesuffix("_") in _RANDOM and not operation.attributes.get("is_test")


def _in_place(operation: Operation) -> Iterator[tuple[int, int]]:
    """Pairs of an operand that is written to, and the result that is another name for it."""
    if operation.name == "batch_norm_":
        places = [] if operation.attributes.get("is_test") else [(1, 1), (2, 2)]
    elif operation.name == "assign_out_":
        places = [(1, 0)]
    else:
        is_view = operation.name in ("share_data_", "reshape_", "flatten_", "squeeze_", "unsqueeze_")
        places = (
            [(0, 0)] if operation.name == "array_pop" or (operation.name[-1] == "_" and not is_view) else []
        )
    return ((operation.operands[operand], operation.results[result].id) for operand, result in places)


class Aliases:
    def __init__(self, body: Block) -> None:
        self.roots: dict[int, int] = {}
        self.types: dict[int, Type | None] = {}
        self.differentiable: set[int] = set()
        """The values that the file does not mark `stop_gradient`."""
        for operation in body.walk():
            for operand, result in _in_place(operation):
                self.roots[result] = self.root(operand)
            for variable in (*operation.results, *(a for block in operation.blocks for a in block.arguments)):
                self.types[variable.id] = variable.type
                if not variable.stop_gradient:
                    self.differentiable.add(variable.id)
        self._items = {
            self.root(operation.operands[0]): self.types.get(operation.operands[1])
            for operation in reversed(list(body.walk()))
            if operation.name == "array_write_"
        }

    def root(self, id: int) -> int:
        return self.roots.get(id, id)

    def written(self, block: Block) -> list[int]:
        found = [self.root(operand) for operation in block.walk() for operand, _ in _in_place(operation)]
        return found + [KEY_ID] * any(map(draws_random_numbers, block.walk()))

    def changed_by(self, operation: Operation) -> list[int]:
        """The variables from outside that the op's blocks write to."""
        inner = [operation, *(other for block in operation.blocks for other in block.walk())]
        own = {result.id for other in inner[1:] for result in other.results}
        own.update(argument.id for other in inner for block in other.blocks for argument in block.arguments)
        return [
            id
            for id in dict.fromkeys(id for b in operation.blocks for id in self.written(b))
            if id not in own
        ]

    def item_type(self, array: int) -> Type | None:
        """An array is declared before anything is known about it. Its first item says more."""
        return self._items.get(array) or self.types.get(array)

    def blocks_gradient(self, operation: Operation) -> bool:
        """Was it made under `no_grad`, or detached? Paddle's marks on lists and blocks cannot be trusted."""
        if operation.blocks or "array" in operation.name or operation.name.startswith("builtin."):
            return False
        floats = [result for result in operation.results[:1] if result.type and result.type.is_float]
        if not floats or not floats[0].stop_gradient or operation.name == "assign_out_":
            return False
        return not self.differentiable.isdisjoint(operation.operands)
