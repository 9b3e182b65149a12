"""Running a program one node at a time. This path can run everything, and defines what programs mean."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from refrt.ir import Node, Region, Value
from refrt.ops import Primitive, lists
from refrt.ops.control import Call, If, While
from refrt.ops.creation import Constant
from refrt.ops.effects import Callback, Check
from refrt.ops.layout import Size
from refrt.runtime.backend import Backend, Buffer, each_array
from refrt.runtime.errors import blame
from refrt.runtime.reference import ReferenceBackend
from refrt.runtime.scheduler import Policy, last_uses, schedule

Step = tuple[Node, list[Value]]
"""A node, and the values to free once it has run."""


class Interpreter:
    """Walks the schedule, and leaves the arithmetic to a backend. Override `run_node` to watch or meddle.

    It keeps nothing from a run, so threads can share one.
    """

    def __init__(
        self, backend: Backend | None = None, policy: str | Callable[[Region], Policy] = "priority"
    ) -> None:
        self.backend = backend or ReferenceBackend()
        self.policy = policy
        self._steps: dict[Region, list[Step]] = {}

    def __call__(self, region: Region, arguments: Sequence[Buffer]) -> list[Buffer]:
        """Like `run`, but from NumPy arrays to NumPy arrays, whatever the backend works on."""
        results = self.run(region, [each_array(self.backend.upload, argument) for argument in arguments])
        return [each_array(self.backend.download, result) for result in results]

    def steps(self, region: Region) -> list[Step]:
        if region not in self._steps:
            order = schedule(region, self.policy)
            self._steps[region] = list(zip(order, last_uses(region, order)))
        return self._steps[region]

    def run(self, region: Region, arguments: Sequence[Buffer]) -> list[Buffer]:
        values = dict(zip(region.arguments, arguments, strict=True))
        for node, dead in self.steps(region):
            try:
                values.update(zip(node.results, self.run_node(node, [values[x] for x in node.operands])))
            except Exception as error:
                blame(error, node.location)
                raise
            for value in dead:
                del values[value]
        return [values[result] for result in region.results]

    def run_node(self, node: Node, operands: list[Buffer]) -> list[Buffer]:
        op, backend = node.op, self.backend
        if isinstance(op, Primitive):
            return backend.compute(node, operands) if op.skeleton else [self.pass_along(op, operands)]
        if isinstance(op, If):
            return self.run(node.regions[0 if backend.download(operands[0]) else 1], operands[1:])
        if isinstance(op, While):
            return self.run_loop(node, operands)
        if isinstance(op, Check) and backend.download(operands[0]):
            return []
        if isinstance(op, Check | Callback):
            op.reference(*(each_array(backend.download, operand) for operand in operands))
            return []
        if isinstance(op, Call) and not backend.is_kernel(node):
            return self.run(node.regions[0], operands)
        return backend.compute(node, operands)

    def run_loop(self, node: Node, operands: list[Buffer]) -> list[Buffer]:
        again, *rest = operands
        carried, invariant = rest[: len(node.results)], rest[len(node.results) :]
        while self.backend.download(again):
            again, *carried = self.run(node.regions[0], carried + invariant)
        return carried

    def pass_along(self, op: Primitive, operands: list[Buffer]) -> Buffer:
        """The primitives that have no kernel. Most only move buffers, without looking inside."""
        backend = self.backend
        if isinstance(op, Constant):
            return backend.constant(op)
        if isinstance(op, Size | lists.ListLength):
            return backend.upload(op.reference(*operands))
        if isinstance(op, lists.ListGet | lists.ListSet):
            return op.reference(operands[0], backend.download(operands[1]), *operands[2:])
        if isinstance(op, lists.ListJoin | lists.ListSplit | lists.ListZeros | lists.ListAdd):
            return backend.compute_list(op, operands)
        return op.reference(*operands)
