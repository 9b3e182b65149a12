"""Functions with a hand-written backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from refrt.core import Scalar, Tensor, apply, constant, state
from refrt.core.dispatch import tensor_on
from refrt.core.grad_mode import GradMode
from refrt.core.operators import cast
from refrt.core.tape import FREED, Step, Track
from refrt.ir import Type
from refrt.ops.layout import Expand


class PyLayerContext:
    """Carries what `forward` wants `backward` to know. Any attribute may be set on it."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self._saved

    def mark_non_differentiable(self, *args: Tensor) -> None:
        self._non_differentiable = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Nothing to do: an input that `forward` returns always comes back as a new tensor."""

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that got no gradient is given None in place of zeros."""
        self._materialize_grads = value

    def _is_differentiable(self, output: Tensor) -> bool:
        return output.dtype.kind == "f" and not any(output is other for other in self._non_differentiable)

    def _settle(
        self, outputs: Sequence[Tensor], results: Sequence[Tensor], copy: Callable[[Tensor], Tensor]
    ) -> None:
        """Give the saved tensors handles of their own, so that later in-place writes cannot reach them.

        A saved output takes the gradient path of the result, which a second derivative will need.
        """
        result_of = dict(zip(map(id, outputs), results))
        self._saved = tuple(copy(result_of.get(id(x), x)) if is_tensor(x) else x for x in self._saved)
        self._non_differentiable = ()


class PyLayer:
    """Subclass it with static methods `forward(ctx, ...)` and `backward(ctx, ...)`, and call `apply`.

    `backward` takes one gradient per output tensor and returns one, or None, per input tensor.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any) -> Any:
        raise NotImplementedError("a PyLayer must define backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        context = PyLayerContext()
        if state.trace is not None:
            return state.trace.pylayer(cls, context, args, kwargs)
        inputs = [x._current() for x in tensors_among([*args, *kwargs.values()])]
        tracks = [x._track for x in inputs]
        with GradMode(False):
            returned = cls.forward(context, *args, **kwargs)
        outputs = tensors_among([returned])
        results = [Tensor(output._current()._data) for output in outputs]
        if state.grad_enabled and any(tracks):
            step = PyLayerStep(cls, context, tracks, [x.type for x in inputs], [y.type for y in results])
            for index, (output, result) in enumerate(zip(outputs, results)):
                result._track = Track(step, index) if context._is_differentiable(output) else None
            context._settle(outputs, results, lambda x: tensor_on(x._current()._track, x._data))
        return with_tensors(returned, results)


def is_tensor(x: object) -> bool:
    return isinstance(x, Tensor) and not isinstance(x, Scalar)


def tensors_among(values: Sequence[Any]) -> list[Tensor]:
    """The tensors that are values themselves, or items of a list or tuple."""
    groups = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [x for group in groups for x in group if is_tensor(x)]


def with_tensors(returned: Any, tensors: Sequence[Tensor]) -> Any:
    """What `forward` returned, with other tensors in place of its own."""
    remaining = iter(tensors)
    if not isinstance(returned, list | tuple):
        return next(remaining, returned)
    return tuple(next(remaining) if is_tensor(x) else x for x in returned)


def checked_gradients(layer: type, returned: Any, inputs: Sequence[Type]) -> list[Tensor | None]:
    """What `backward` returned, as one gradient or None per input tensor."""
    groups = returned if isinstance(returned, list | tuple) else [returned]
    gradients = [x for group in groups for x in (group if isinstance(group, list | tuple) else [group])]
    name = f"{layer.__name__}.backward"
    if len(gradients) != len(inputs):
        raise ValueError(f"{name} returned {len(gradients)} gradients for {len(inputs)} input tensors")
    for position, (gradient, wanted) in enumerate(zip(gradients, inputs)):
        if gradient is None or not wanted.is_float:
            gradients[position] = None
            continue
        gradients[position] = gradient = cast(gradient, wanted.dtype)
        sizes = zip(gradient.type.shape, wanted.shape)
        if gradient.type.rank != wanted.rank or any(None not in (m, n) and m != n for m, n in sizes):
            raise ValueError(f"{name} returned a {gradient.type} gradient for input {position}, a {wanted}")
    return gradients


class PyLayerStep(Step):
    def __init__(
        self,
        layer: type[PyLayer],
        context: PyLayerContext,
        tracks: Sequence[Track | None],
        inputs: Sequence[Type],
        outputs: Sequence[Type],
    ) -> None:
        super().__init__(tracks)
        self.layer, self.input_types, self.output_types = layer, inputs, outputs
        self.context: PyLayerContext | None = context

    def pull(self, arrived: dict[Track, Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
        if self.context is None:
            raise RuntimeError(FREED)
        gradients: list[Tensor | None] = [
            apply(Expand(type.shape), constant(0, type.dtype)) if self.context._materialize_grads else None
            for type in self.output_types
        ]
        for track, gradient in arrived.items():
            gradients[track.index] = tensor_on(gradient._current()._track, gradient._data)
        return checked_gradients(self.layer, self.layer.backward(self.context, *gradients), self.input_types)

    def release(self) -> None:
        self.context = None
