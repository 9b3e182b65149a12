"""`jit.save`: trace a Layer's methods in eval and in train mode, and write them as Paddle's files."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from refrt.core import Parameter, Tensor, devices, state
from refrt.core.grad_mode import GradMode
from refrt.core.random import KEY
from refrt.core.signatures import signature_of
from refrt.formats import write_model
from refrt.formats.extras import Extras, Variant, structure
from refrt.formats.loading import StrPath
from refrt.formats.storing import Export
from refrt.formats.writer import paddle_program, unique_names
from refrt.ir import Builder, Program, Region, Role, Value
from refrt.ir.collector import collector_paused
from refrt.jit.dy2static.errors import ConversionError
from refrt.jit.exported import Exported, Signature
from refrt.jit.input_spec import InputSpec, map_leaves
from refrt.jit.loading import LoadedMethod
from refrt.jit.static_function import StaticFunction
from refrt.nn import Layer
from refrt.ops.creation import Constant


@collector_paused()
def save(layer: Any, path: StrPath, input_spec: Sequence[Any] | None = None, trainable: bool = True) -> None:
    """Write `<path>.json` and `<path>.pdiparams` for a Layer or function, and two more per other method.

    Without `input_spec` it uses the one given to `to_static`, or else the arguments of the last trace.
    """
    if not callable(layer) or isinstance(layer, type):
        raise TypeError(f"jit.save needs a Layer or a function, not {layer!r:.60}")
    if input_spec is not None and not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list with one entry per argument, not {input_spec!r:.60}")
    if state.trace is not None:
        state.trace.refuse("A model cannot be saved from converted code.", "call `jit.save` outside it")
    owner = _owner_of(layer)
    methods = _methods_of(layer) if isinstance(layer, Layer) else {"forward": layer}
    loaded = [method.method for method in methods.values() if isinstance(method, LoadedMethod)]
    trainable = trainable and all(method.document.trainable for method in loaded)
    traces = {}
    for name, method in methods.items():
        signature = _signature_of(method, input_spec if name == "forward" else None)
        if signature is not None:  # Otherwise it is a helper that only other methods call.
            has_hooks = name == "forward" and isinstance(layer, Layer) and layer._hooks
            traces[name] = _trace_modes(layer.__call__ if has_hooks else method, signature, owner, trainable)
        elif name == "forward":
            raise ValueError(
                "jit.save does not know the arguments: give input_spec, or call the converted function first"
            )
    if not traces:
        raise ValueError(f"{type(layer).__name__} has no method to save")
    tensors = _Tensors(owner, [trace for modes in traces.values() for trace in modes])
    exports = {name: _export(*modes, tensors, name == next(iter(traces))) for name, modes in traces.items()}
    write_model(path, exports, bool(trainable))


def _owner_of(target: Any) -> Layer | None:
    """The Layer itself, or the one whose method this is."""
    function = target.function if isinstance(target, StaticFunction) else target
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, Layer) else None


def _methods_of(layer: Layer) -> dict[str, Any]:
    names = [name for name in dir(layer) if isinstance(inspect.getattr_static(layer, name), StaticFunction)]
    has_forward = getattr(layer.forward, "__func__", None) is not Layer.forward
    return {name: getattr(layer, name) for name in ["forward"] * has_forward + names if name.isidentifier()}


def _signature_of(method: Any, input_spec: Sequence[Any] | None) -> Signature | None:
    args = input_spec
    kwargs: dict[str, Any] = {}
    if args is None and isinstance(method, LoadedMethod):
        args = method.default_arguments()
    elif args is None and isinstance(method, StaticFunction):
        args = method.input_spec
        if args is None and method.cache.trace_count:
            args, kwargs = method.cache.last_signature
    function = method.function if isinstance(method, StaticFunction) else method
    if args is None:
        try:
            signature_of(function).bind()
        except TypeError:
            return None
    return Signature.of(function, *map_leaves(_as_spec, (list(args or ()), kwargs)))


def _as_spec(x: Any) -> Any:
    if isinstance(x, Tensor):
        return InputSpec.from_tensor(x)
    return InputSpec.from_numpy(x) if isinstance(x, np.ndarray) else x


def _trace_modes(
    function: Any, signature: Signature, owner: Layer | None, trainable: bool
) -> tuple[Exported, Any]:
    """The second is the trace in train mode, or why there is none. Many models need labels to train."""
    function = function.function if isinstance(function, StaticFunction) else function
    with _mode(owner, training=False):
        inference = Exported.of(function, signature)
    if owner is None or not trainable:
        return inference, inference
    try:
        with _mode(owner, training=True):
            return inference, Exported.of(function, signature)
    except Exception as error:
        kind = "refused" if isinstance(error, ConversionError) else f"raised {type(error).__name__} on"
        warnings.warn(
            f"the model is saved for eval mode only, because train mode fails: {error}", stacklevel=4
        )
        return inference, f"when it was saved, train mode {kind} the arguments of eval mode"


@contextmanager
def _mode(owner: Layer | None, training: bool) -> Iterator[None]:
    before = [(layer, layer.training) for layer in owner.sublayers(include_self=True)] if owner else []
    try:
        if owner is not None:
            owner.train() if training else owner.eval()
        with GradMode(True):
            yield
    finally:
        for layer, was_training in before:
            layer.training = was_training


class _Tensors:
    """Every tensor that goes into the files, with a name that no other has."""

    def __init__(self, owner: Layer | None, traces: list[Any]) -> None:
        self.state = {} if owner is None else owner.state_dict()
        used = [
            x for trace in traces if isinstance(trace, Exported) for x in trace.parameters if x is not KEY
        ]
        self.all = {id(x): x for x in (*self.state.values(), *used)}
        self.names = dict(zip(self.all, unique_names([x.name for x in self.all.values()])))

    def members(self, ids: set[int]) -> list[tuple[str, str, str]]:
        listed = {id(x) for x in self.state.values()}
        others = [(self.names[key], x) for key, x in self.all.items() if key not in listed]
        return [
            (
                key,
                self.names[id(x)],
                "parameter" if isinstance(x, Parameter) else "buffer" if id(x) in listed else "constant",
            )
            for key, x in (*self.state.items(), *others)
            if id(x) in ids
        ]

    def variant(self, trace: Exported) -> Variant:
        return Variant(
            trace.body, [self.names.get(id(x)) for x in trace.parameters], trace.writes, trace.result
        )


def _export(inference: Exported, training: Exported | str, tensors: _Tensors, is_main: bool) -> Export:
    """The main method holds the whole `state_dict()`, and each other one what it uses."""
    ids = {id(x) for trace in (inference, training) if isinstance(trace, Exported) for x in trace.parameters}
    ids.update(map(id, tensors.state.values()) if is_main else ())
    held = {tensors.names[key]: x for key, x in tensors.all.items() if key in ids}
    arrays = {name: devices.to_host(x._current()._data) for name, x in held.items()}
    eval = tensors.variant(inference)
    train = training if isinstance(training, str) else tensors.variant(training)
    program, written = _as_paddle_has_it(eval, len(eval.body.arguments) - len(eval.parameters))
    frozen = {name for name, x in held.items() if x.stop_gradient}
    extras = Extras(eval, train, inference.signature.arguments, tensors.members(ids))
    return Export(paddle_program(program, eval.parameters, arrays, frozen, written), arrays, extras)


def _as_paddle_has_it(variant: Variant, input_count: int) -> tuple[Program, list[str]]:
    """A flat list of tensors for the result, then the new values of the parameters that it names."""
    builder, body = Builder(), variant.body
    results: list[Value] = []
    written: list[str] = []
    with builder.inside(Region(body.arguments, list(body.nodes), results)) as flat:
        for kind, held in structure.leaves(variant.result):
            if kind in ("tensor", "number"):
                results.append(body.results[held])
            elif isinstance(number := structure.build([kind, held], ()), int | float):
                results.append(builder.apply(Constant(np.array(number))))
    for argument, result in variant.writes:
        if argument >= input_count and (name := variant.parameters[argument - input_count]):
            results.append(body.results[result])
            written.append(name)
    roles: list[Role] = ["input" if k < input_count else "parameter" for k in range(len(body.arguments))]
    outputs: tuple[Role, ...] = ("output",)
    return Program("", flat, tuple(roles), outputs * len(results)), written
