"""The whole trace, as the core sees it: the tracer, plus the parts that are built on top of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any

from refrt.core import Tensor
from refrt.ir import Node
from refrt.jit.dy2static import custom_gradients, gradients
from refrt.jit.dy2static.flow.branches import if_, not_, truth
from refrt.jit.dy2static.flow.loops import while_
from refrt.jit.dy2static.python import access
from refrt.jit.dy2static.python.arithmetic import is_
from refrt.jit.dy2static.python.calls import call
from refrt.jit.dy2static.state.reading import use
from refrt.jit.dy2static.state.tracer import Trace
from refrt.jit.dy2static.values.effects import raise_unless, refuse_caught_index_errors
from refrt.ops import Primitive
from refrt.tensor.creation import zeros_like


class FullTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self.spent: set[Node] = set()
        """The nodes that `backward()` has gone through, whose saved values eager mode would have freed."""
        self.paths: dict[int, str] = {}
        """The path of each Layer, parameter and buffer, such as `blocks.0.weight`."""

    def check(self, holds: Tensor, error: Exception) -> None:
        raise_unless(self, self.value(truth(holds)), error)  # type: ignore[arg-type]

    def apply(self, op: Primitive, operands: Sequence[Tensor]) -> Tensor:
        if self.handlers:
            refuse_caught_index_errors(self, op, operands)
        return super().apply(op, operands)

    def cond(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        return if_(test, call(then), call(otherwise))

    def while_loop(
        self, test: Callable[..., Any], body: Callable[..., Any], values: Sequence[Any]
    ) -> list[Any]:
        carried, test, body = CellType(tuple(use(values))), call(test), call(body)

        def step() -> None:
            result = body(*carried.cell_contents)
            self.will_write(carried)
            carried.cell_contents = tuple(result) if isinstance(result, list | tuple) else (result,)

        while_(lambda: test(*carried.cell_contents), step)
        return list(carried.cell_contents)

    def get_grad(self, tensor: Tensor) -> Any:
        gradient = access.get(tensor, "_grad")
        is_missing = is_(gradient, None)
        if is_missing is not False and (is_zeroed := access.get(tensor, "_is_zeroed")) is not False:
            filled = if_(is_missing, lambda: zeros_like(tensor), lambda: gradient.value)
            access.write_entry(tensor, "_grad", if_(is_zeroed, lambda: filled, lambda: gradient))
        return access.get(tensor, "_grad")

    def zero_grad(self, tensor: Tensor) -> None:
        exists = not_(is_(access.get(tensor, "_grad"), None))
        if_(exists, lambda: access.write_entry(tensor, "_is_zeroed", True))
        access.write_entry(tensor, "_grad", None)

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        access.write_entry(tensor, "_grad", grad)
        access.write_entry(tensor, "_is_zeroed", False)

    def register_hook(self, tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> None:
        custom_gradients.trace_hook(self, tensor, hook)

    def pylayer(self, layer: Any, context: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return custom_gradients.trace_pylayer(self, layer, context, args, kwargs)

    def backpropagate(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        targets: Sequence[Tensor] | None,
        retain_graph: bool,
    ) -> list[Any]:
        if targets is not None:
            return gradients.gradients_for(self, outputs, seeds, targets)
        passed = gradients.accumulate_into_leaves(self, outputs, seeds)
        self.spent.update([] if retain_graph else passed)
        return []

    @contextmanager
    def in_layer(self, layer: Any) -> Iterator[None]:
        if id(layer) not in self.paths:
            source = self.guards.sources.get(id(layer))
            self.name_parts(layer, source.path.rpartition(".")[2] if source else type(layer).__name__)
        outer, self.layer_path = self.layer_path, self.paths[id(layer)]
        try:
            yield
        finally:
            self.layer_path = outer

    def name_parts(self, layer: Any, prefix: str) -> None:
        self.paths[id(layer)] = prefix
        for parts in (layer.named_sublayers(), layer.named_parameters(), layer.named_buffers()):
            for name, part in parts:
                self.paths.setdefault(id(part), f"{prefix}.{name}" if prefix else name)
