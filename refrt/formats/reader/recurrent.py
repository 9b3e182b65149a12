"""Paddle's `rnn` op: a whole LSTM, GRU or simple RNN, with every layer and both directions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from refrt import tensor
from refrt.core import Tensor, apply, state
from refrt.formats import regions
from refrt.formats.reader.table import reads
from refrt.ir import ListType, Value
from refrt.nn import functional
from refrt.ops.lists import LIST_APPEND, EmptyList, ListJoin
from refrt.tensor.sizes import one_of

LONGEST_UNROLLED = 64
"""A short sequence is unrolled, so that it is captured whole. A longer one becomes a loop."""

Step = Callable[[Any, list[Tensor]], tuple[Tensor, list[Tensor]]]


def _lstm(inputs: Tensor, recurrent: Tensor, _: Tensor, c: Tensor) -> list[Tensor]:
    enter, forget, candidate, leave = (inputs + recurrent).chunk(4, -1)
    c = forget.sigmoid() * c + enter.sigmoid() * candidate.tanh()
    return [leave.sigmoid() * c.tanh(), c]


def _gru(inputs: Tensor, recurrent: Tensor, h: Tensor) -> list[Tensor]:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = inputs.chunk(3, -1), recurrent.chunk(3, -1)
    candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return [(h - candidate) * (x_update + h_update).sigmoid() + candidate]


_CELLS: dict[str, Callable[..., list[Tensor]]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda inputs, recurrent, h: [(inputs + recurrent).tanh()],
    "RNN_RELU": lambda inputs, recurrent, h: [functional.relu(inputs + recurrent)],
}


@reads(
    "rnn",
    "x pre_state weight_list sequence_length scratch! | mode is_bidirec num_layers dropout_prob is_test",
)
def rnn(x: Tensor, starts: list[Tensor], weights: list[Tensor], lengths: Any, _: Any, *settings: Any) -> Any:
    """`x` is [time, batch, features]. `weights` has every pair of matrices, then every pair of biases."""
    mode, is_bidirectional, layers, dropout, is_test = settings
    cell, directions = _CELLS[one_of(mode, _CELLS, "mode")], 1 + bool(is_bidirectional)
    if len(weights) != 4 * layers * directions:
        raise ValueError(f"{len(weights)} weights do not make {layers} layers")
    matrices, biases, finals = weights[: len(weights) // 2], weights[len(weights) // 2 :], []
    for layer in range(layers):
        x, outputs = functional.dropout(x, dropout, training=not is_test) if layer else x, []
        for k in range(layer * directions, (layer + 1) * directions):
            own = *matrices[2 * k : 2 * k + 2], *biases[2 * k : 2 * k + 2]
            y, final = _direction(cell, x, [start[k] for start in starts], own, lengths, bool(k % directions))
            outputs.append(y)
            finals.append(final)
        x = tensor.concat(outputs, -1) if is_bidirectional else outputs[0]
    return x, None, [tensor.stack(list(states)) for states in zip(*finals)]


def _direction(cell: Any, x: Tensor, start: list[Tensor], weights: Any, lengths: Any, backwards: bool) -> Any:
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    projected, count = tensor.matmul(x, input_weight, transpose_y=True) + input_bias, x.shape[0]

    def step(number: Any, old: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        time = count - 1 - number if backwards else number
        new = cell(
            projected[time], tensor.matmul(old[0], hidden_weight, transpose_y=True) + hidden_bias, *old
        )
        if lengths is None:
            return new[0], new
        is_running = (lengths > time).unsqueeze(1)
        return tensor.where(is_running, new[0], 0), [tensor.where(is_running, a, b) for a, b in zip(new, old)]

    outputs, final = _scan(step, start, count)
    return outputs.flip(0) if backwards else outputs, final


def _scan(step: Step, states: list[Tensor], count: Any) -> tuple[Tensor, list[Tensor]]:
    """Every step's output, stacked, and the last states."""
    if isinstance(count, int) and count <= LONGEST_UNROLLED:
        outputs = []
        for number in range(count):
            output, states = step(number, states)
            outputs.append(output)
        return tensor.stack(outputs), states
    trace, zero = state.trace, tensor.to_tensor(0)
    assert trace is not None

    def body(arguments: list[Value]) -> list[Value]:
        number, items, *old = map(Tensor, arguments)
        output, new = step(number, old)
        return list(
            map(trace.value, [number + 1 < count, number + 1, apply(LIST_APPEND, items, output), *new])
        )

    test, *initial = map(
        trace.value, [zero < count, zero, apply(EmptyList(ListType.of(states[0].type))), *states]
    )
    _, items, *final = map(Tensor, regions.loop(trace.at_user(), test, initial, body))
    return apply(ListJoin(0, stack=True), items).reshape([count, *states[0].shape]), final
