"""`jit.load`: a saved model as a Layer."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

import numpy as np

from refrt.core import Parameter, Tensor, constant, devices
from refrt.core.settings import settings
from refrt.formats import ModelError, read_model
from refrt.formats.loading import Method, Model, StrPath
from refrt.jit.dy2static.tracing import Tracing
from refrt.jit.input_spec import InputSpec, map_leaves
from refrt.jit.lowered import Lowered
from refrt.jit.static_function import StaticFunction
from refrt.jit.translated_layer import Replay, TranslatedLayer, method_that_runs


def load(path: StrPath, *, paddle_program: bool = False) -> TranslatedLayer:
    """Load a model that refrt or Paddle 3 saved. `path` is its prefix, its `.json` file or its folder.

    With `paddle_program`, a model that refrt saved runs from the program that Paddle would run.
    """
    model, layer = read_model(path, with_extras=not paddle_program), TranslatedLayer()
    keys = _add_tensors(layer, model)
    for name, method in model.methods.items():
        if name != "forward" and hasattr(layer, name):
            raise ModelError(f"{method.document.path}: a method cannot be called `{name}`")
        setattr(
            layer, name, LoadedMethod(layer, name, method, [keys[key] for key in method.document.parameters])
        )
    return layer.eval()


def _add_tensors(layer: TranslatedLayer, model: Model) -> dict[str, str]:
    """Make each an attribute, called by its key in the saved `state_dict()`. Returns the keys by name."""
    keys: dict[str, str] = {}
    buffers: list[str] = []
    for method in model.methods.values():
        variables = method.document.parameters
        # Paddle lists its parameters last first.
        plain = [(name, name, "parameter") for name in reversed(variables)]
        for key, name, kind in method.extras.members if method.extras else plain:
            if name in keys:
                tensor = getattr(layer, keys[name])
            else:
                tensor = Tensor(devices.to_device(model.array(name, variables[name]), settings.device))
                tensor = Parameter(tensor) if kind == "parameter" else tensor
                tensor.name, tensor.stop_gradient = (
                    name,
                    variables[name].stop_gradient or tensor.dtype.kind != "f",
                )
            while not key or getattr(layer, key, tensor) is not tensor:
                key += "_"
            setattr(layer, key, tensor)
            buffers += [key] * (kind == "buffer")
            keys.setdefault(name, key)
    layer._saved_buffers = tuple(buffers)
    return keys


class LoadedMethod(StaticFunction):
    """It is traced for each shape that it meets, since known sizes make faster kernels."""

    has_eager_form = False

    def __init__(self, layer: TranslatedLayer, name: str, method: Method, keys: Sequence[str]) -> None:
        self.method, self.keys = method, tuple(keys)
        super().__init__(self._bound(layer, name, needs_weights=True))

    def _bound(self, layer: TranslatedLayer, name: str, needs_weights: bool) -> Callable[..., Any]:
        function: Any = method_that_runs(_replay_of(self.method, needs_weights), self.keys)
        names = ["self", *(name for name, _ in self.method.arguments)]
        if all(map(str.isidentifier, names)) and len(set(names)) == len(names):
            with suppress(ValueError):  # A name may be a keyword.
                kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
                function.__signature__ = inspect.Signature([inspect.Parameter(each, kind) for each in names])
        function.__name__ = function.__qualname__ = name
        return MethodType(function, layer)

    @property
    def specs(self) -> list[InputSpec]:
        """One for each input tensor."""
        return [InputSpec(type.shape, type.dtype, name) for name, type in self.method.document.inputs]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or not all(type(x) is Tensor for x in args):
            args, kwargs = map_leaves(_as_tensor, (args, kwargs))
        return super().__call__(*args, **kwargs)

    def default_arguments(self) -> list[Any]:
        return self.method.arguments_from(self.specs)

    def trace(self, /, *args: Any, **kwargs: Any) -> Tracing:
        drawn = StaticFunction(
            self._bound(self.function.__self__, self.function.__name__, needs_weights=False)
        )
        args, kwargs = map_leaves(_as_tensor, (args or ([] if kwargs else self.default_arguments()), kwargs))
        return drawn.trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        tracing = self.trace(*args, **kwargs)
        return Lowered(tracing.traced.program, None, tracing.inputs)

    def __deepcopy__(self, memo: dict[int, Any]) -> LoadedMethod:
        layer = copy.deepcopy(self.function.__self__, memo)
        return LoadedMethod(layer, self.function.__name__, self.method, self.keys)

    def __reduce__(self) -> Any:
        return LoadedMethod, (self.function.__self__, self.function.__name__, self.method, self.keys)


def _as_tensor(x: Any) -> Any:
    return constant(x) if isinstance(x, np.ndarray) else x


def _replay_of(method: Method, needs_weights: bool) -> Replay:
    """A closure, because the converter guards all that it can see of an object, and cannot see into this."""

    def replay(training: bool, tensors: list[Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if needs_weights:
            method.require_weights()
        return method.replay(
            training, dict(zip(method.document.parameters, tensors)), method.inputs_among(args, kwargs)
        )

    return replay
