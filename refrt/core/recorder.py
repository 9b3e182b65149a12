"""What the core asks of a trace. `jit/dy2static/recorder.py` has the answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

if TYPE_CHECKING:
    from refrt.core.tensor import Tensor
    from refrt.ir import Builder, Location, Region, Value
    from refrt.ops import Primitive
    from refrt.ops.control import Composite


class Recorder(Protocol):
    builder: Builder

    def at_user(self) -> Builder:
        """The builder, set to the user's line and to the thread's switches."""

    def located(self, location: Location) -> AbstractContextManager[None]:
        """Give the nodes recorded meanwhile this location, in place of the user's line."""

    def value(self, tensor: Tensor) -> Value:
        """The IR value that `tensor` holds now."""

    def apply(self, op: Primitive, operands: Sequence[Tensor]) -> Tensor:
        """Record one primitive."""

    def current(self, tensor: Tensor) -> Tensor:
        """The handle with `tensor`'s state in this trace: itself, or a stand-in if it is from outside."""

    def store(self, target: Tensor, new: Tensor) -> None:
        """Record an in-place write."""

    def is_leaf(self, tensor: Tensor) -> bool: ...

    def set_stop_gradient(self, tensor: Tensor, stop: bool) -> None: ...

    def get_grad(self, tensor: Tensor) -> Any: ...

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None: ...

    def zero_grad(self, tensor: Tensor) -> None: ...

    def register_hook(self, tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> None: ...

    def backpropagate(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        targets: Sequence[Tensor] | None,
        retain_graph: bool,
    ) -> list[Any]: ...

    def composite(self, op: Composite, inputs: Sequence[Tensor], body: Callable[..., Any]) -> Any: ...

    def pylayer(self, layer: Any, context: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def inline(self, region: Region, operands: Sequence[Tensor]) -> list[Tensor]:
        """Record a copy of a finished region."""

    def cond(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any: ...

    def while_loop(
        self, test: Callable[..., Any], body: Callable[..., Any], values: Sequence[Any]
    ) -> Any: ...

    def check(self, holds: Tensor, error: Exception) -> None:
        """Record that `error` is raised when the program runs, unless `holds`."""

    def in_layer(self, layer: object) -> AbstractContextManager[None]:
        """Label the nodes recorded meanwhile with this Layer's path."""

    def refuse(self, problem: str, remedy: str) -> NoReturn: ...
