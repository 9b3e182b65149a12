"""Running cells over sequences. The loop is plain Python: an unknown length makes it a `while`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.nn import functional as F
from refrt.nn.layer.base import Layer
from refrt.nn.layer.cells import GRUCell, LSTMCell, SimpleRNNCell
from refrt.nn.layer.containers import LayerList
from refrt.tensor.sizes import one_of, require_positive_ints, require_rank


def _each(function: Callable[..., Tensor], *states: Any) -> Any:
    """Apply `function` to the matching tensors of states that are nested alike."""
    if isinstance(states[0], list | tuple):
        return tuple([_each(function, *parts) for parts in zip(*states)])
    return function(*states)


def _advanced(is_alive: Tensor, new: Any, old: Any) -> Any:
    return _each(lambda a, b: tensor.where(is_alive.unsqueeze([-1] * (a.ndim - 1)), a, b), new, old)


class RNN(Layer):
    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        if not callable(cell):
            raise TypeError(f"a cell must be a Layer such as nn.LSTMCell, not {type(cell).__name__}")
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Tensor, Any]:
        """A sequence's state stays as it is past its length."""
        if not isinstance(inputs, Tensor) or inputs.ndim < 2:
            raise TypeError("the input of an RNN must be a Tensor with a batch axis and a time axis")
        time, states = 0 if self.time_major else 1, initial_states
        if states is None:
            states = self.cell.get_initial_states(inputs, batch_dim_idx=1 - time)
        states, length, outputs = _each(lambda state: state, states), inputs.shape[time], []
        for step in range(length):
            t = length - 1 - step if self.is_reverse else step
            output, new = self.cell(inputs[t] if self.time_major else inputs[:, t], states, **kwargs)
            states = new if sequence_length is None else _advanced(sequence_length > t, new, states)
            outputs.append(output)
        joined = tensor.stack(outputs, time)
        return joined.flip(time) if self.is_reverse else joined, states


class BiRNN(Layer):
    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major
        self._runs = (
            RNN(cell_fw, False, time_major),
            RNN(cell_bw, True, time_major),
        )  # Not sublayers: in a tuple.

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Tensor, Any]:
        first, second = (None, None) if initial_states is None else initial_states
        ahead, first = self._runs[0].forward(inputs, first, sequence_length, **kwargs)
        behind, second = self._runs[1].forward(inputs, second, sequence_length, **kwargs)
        return tensor.concat([ahead, behind], -1), (first, second)


class Stacked(LayerList):
    """Several recurrent layers. States are [layers * directions, batch, hidden]."""

    def _set_up(
        self, cell: Callable[[int], Any], input_size: int, output_size: int, num_layers: int, direction: str,
        time_major: bool, dropout: float,
    ) -> None:  # fmt: skip
        require_positive_ints(num_layers=num_layers)
        both = one_of(direction, ("forward", "bidirect", "bidirectional"), "direction") != "forward"
        self.input_size, self.num_layers, self.num_directions = input_size, num_layers, 1 + both
        self.time_major, self.dropout = time_major, dropout
        for depth in range(num_layers):
            cells = [cell(output_size * (1 + both) if depth else input_size) for _ in range(1 + both)]
            self.append(BiRNN(cells[0], cells[1], time_major) if both else RNN(cells[0], False, time_major))
            for each, suffix in zip(cells, ("", "_reverse")):  # Paddle lists each weight under a second name.
                for name, parameter in each.named_parameters():
                    if name != "weight_ho":
                        setattr(self, f"{name}_l{depth}{suffix}", parameter)
        self.hidden_size = cells[0].hidden_size

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        require_rank(inputs, 3, "a batch of sequences")
        both = self.num_directions == 2
        finals: list[Any] = []
        for depth, layer in enumerate(self):
            if depth:
                inputs = F.dropout(inputs, self.dropout, training=self.training)
            states = initial_states
            if states is not None:
                states = (
                    (_row(states, 2 * depth), _row(states, 2 * depth + 1)) if both else _row(states, depth)
                )
            inputs, states = layer(inputs, states, sequence_length)
            finals += states if both else [states]
        if sequence_length is not None:
            is_alive = F.sequence_mask(sequence_length, inputs.shape[0 if self.time_major else 1], "bool")
            inputs = tensor.where((is_alive.T if self.time_major else is_alive).unsqueeze(2), inputs, 0)
        return inputs, _each(lambda *rows: tensor.stack(rows), *finals)

    def flatten_parameters(self) -> None:
        """In Paddle this lays the weights out for cuDNN. Here their layout never matters."""


def _row(states: Any, number: int) -> Any:
    return _each(lambda state: state[number], states)


class SimpleRNN(Stacked):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, direction: str = "forward",
        time_major: bool = False, dropout: float = 0.0, activation: str = "tanh", weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        rest = hidden_size, activation, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._set_up(
            lambda n: SimpleRNNCell(n, *rest),
            input_size,
            hidden_size,
            num_layers,
            direction,
            time_major,
            dropout,
        )


class LSTM(Stacked):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, direction: str = "forward",
        time_major: bool = False, dropout: float = 0.0, weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None, proj_size: int = 0,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        rest = hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr, proj_size
        width = proj_size or hidden_size
        self._set_up(
            lambda n: LSTMCell(n, *rest), input_size, width, num_layers, direction, time_major, dropout
        )


class GRU(Stacked):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, direction: str = "forward",
        time_major: bool = False, dropout: float = 0.0, weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        rest = hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._set_up(
            lambda n: GRUCell(n, *rest), input_size, hidden_size, num_layers, direction, time_major, dropout
        )
