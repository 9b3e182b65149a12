"""PyLayers and gradient hooks in a trace. Both become a node with a forward and a backward region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from refrt.autograd.pylayer import PyLayerContext, checked_gradients, tensors_among, with_tensors
from refrt.core import Tensor, state
from refrt.core.grad_mode import GradMode
from refrt.ir import Node, Region, Value
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.flow.arms import trace_arm
from refrt.jit.dy2static.python import access
from refrt.jit.dy2static.python.calls import call
from refrt.jit.dy2static.state.reading import settle, use
from refrt.jit.dy2static.state.tracer import Trace
from refrt.ops.control import PyLayer
from refrt.ops.marks import IDENTITY
from refrt.passes.structure import blank, emit_call

HOOK = "hook"
Backward = Callable[..., Sequence[Tensor | None]]


def trace_pylayer(
    trace: Trace, layer: Any, context: PyLayerContext, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    args, kwargs = tuple(map(use, args)), {key: use(x) for key, x in kwargs.items()}
    inputs = [trace.value(x) for x in tensors_among([*args, *kwargs.values()])]
    is_tracked = state.grad_enabled and not all(value.stop_gradient for value in inputs)
    with trace.builder.inside() as forward:
        with GradMode(False):
            returned = use(call(access.get(layer, "forward"))(context, *args, **kwargs))
        outputs = tensors_among([returned])
        for output in outputs:
            result = trace.emit(IDENTITY, [trace.value(output)]).results[0]
            result.stop_gradient = not (is_tracked and context._is_differentiable(output))
            forward.results.append(result)
        if len(outputs) > 1 and not context._materialize_grads:
            refuse(
                "A converted PyLayer always gets zeros for a missing gradient.",
                "drop `set_materialize_grads`",
            )
        context._settle(outputs, list(map(Tensor, forward.results)), lambda x: Tensor(trace.value(x)))

    def backward(*gradients: Tensor) -> Sequence[Tensor | None]:
        returned = use(call(access.get(layer, "backward"))(context, *gradients))
        returned = [settle(x) for x in returned] if isinstance(returned, list | tuple) else returned
        return checked_gradients(layer, returned, [value.type for value in inputs])

    node = _emit(trace, layer.__name__, inputs, forward, backward if is_tracked else None, [args, kwargs])
    return with_tensors(returned, [Tensor(result) for result in node.results[: len(outputs)]])


def _emit(
    trace: Trace, label: str, inputs: list[Value], forward: Region, backward: Backward | None, roots: Any
) -> Node:
    """So far `forward` has only its outputs as results, and reads the inputs from outside."""
    count, regions = len(forward.results), []
    graded: list[int] = []
    if backward is not None:
        with trace.builder.inside(forward):  # So that the backward can read what the forward computed.
            region, graded = _trace_backward(trace, label, inputs, forward.results, backward, roots)
        forward.results += trace.builder.close(region)
        regions.append(region)
    arguments = [forward.add_argument(value.type, value.stop_gradient, value.name) for value in inputs]
    inside = dict(zip(inputs[::-1], arguments[::-1]))
    for inner in forward.nodes:
        inner.operands = [inside.get(operand, operand) for operand in inner.operands]
    forward.results = [inside.get(result, result) for result in forward.results]
    node = emit_call(trace.at_user(), PyLayer(label, count, tuple(graded)), inputs, forward, *regions)
    for saved in node.results[count:]:
        saved.stop_gradient = True
    trace.pylayers[forward] = node
    return node


def _trace_backward(
    trace: Trace, label: str, inputs: list[Value], outputs: list[Value], backward: Backward, roots: Any
) -> tuple[Region, list[int]]:
    """Gradients are on while it is traced, in case somebody asks for a second derivative."""
    region = Region()
    gradients = [Tensor(region.add_argument(y.type, not y.type.is_float)) for y in outputs]
    handlers, trace.handlers = trace.handlers, []  # The backward runs long after any `try` has ended.
    with GradMode(True):
        arm = trace_arm(
            trace, lambda: [x if x is None else trace.value(x) for x in backward(*gradients)], region, roots
        )
    trace.handlers = handlers
    older = trace.older(*roots)
    for owner, after in arm.changes.values():
        before = trace.journal.snapshot(owner)
        if owner in older and list(map(id, before.values())) != list(map(id, after.values())):
            refuse(
                f"The backward of `{label}` changes Python state, a tensor or the random state, "
                "which a backward program cannot do.",
                "return the gradient and change nothing else, or do this outside the converted function",
            )
    with trace.builder.inside(region):
        results = [blank(trace.builder, value.type) for value in inputs] if arm.error else arm.result
    graded = [k for k, result in enumerate(results) if result is not None and inputs[k].type.is_float]
    region.results = [results[k] for k in graded]
    return region, graded


def trace_hook(trace: Trace, tensor: Tensor, hook: Callable[[Tensor], Any]) -> None:
    """A hook sees the gradient from all uses of the tensor, so its node goes before the earlier ones too."""
    value, region = before_hooks(trace.value(tensor)), trace.builder.region
    if value.producer is None or value in trace.leaves or value.region is not region:
        refuse(
            "A hook can only go on a tensor that was computed in the same block of converted code.",
            "register it outside the converted function, or on `x * 1`",
        )

    def backward(gradient: Tensor) -> list[Tensor]:
        replacement = settle(call(hook)(gradient))
        return [gradient if replacement is None else replacement]

    node = _emit(trace, HOOK, [value], Region(results=[value]), backward, [hook])
    region.nodes.remove(node)
    producers = {operand.producer for operand in node.operands}
    position = 1 + max(k for k, other in enumerate(region.nodes) if other in producers)
    if any(value in other.operands for other in region.nodes[:position]):
        refuse("This hook reads a tensor that depends on the hooked one.", "compute that inside the hook")
    region.nodes.insert(position, node)
    # The old value, which everybody refers to, becomes the hook's result. The producer gets a new one.
    producer, fresh = value.producer, node.results[0]
    producer.results[producer.results.index(value)], fresh.producer = fresh, producer
    node.results[0], value.producer, node.operands[0] = value, node, fresh


def before_hooks(value: Value) -> Value:
    while value.producer and isinstance(value.producer.op, PyLayer) and value.producer.op.label == HOOK:
        value = value.producer.operands[0]
    return value
