"""Recurrent cells: one time step each."""

from __future__ import annotations

from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.nn import functional as F
from refrt.nn.initializer import Uniform
from refrt.nn.layer.base import Layer
from refrt.tensor.sizes import one_of, require_positive_ints


class RNNCellBase(Layer):
    state_shape: Any

    def get_initial_states(
        self,
        batch_ref: Tensor,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Filled states for the batch of `batch_ref`, nested like `shape`."""
        shape = self.state_shape if shape is None else shape
        if isinstance(shape[0], list | tuple):
            return tuple(
                self.get_initial_states(batch_ref, each, dtype, init_value, batch_dim_idx) for each in shape
            )
        if dtype is None and batch_ref.dtype.kind == "f":
            dtype = batch_ref.dtype
        sizes = shape[1:] if shape[0] == -1 else shape
        return tensor.full([batch_ref.shape[batch_dim_idx], *sizes], float(init_value), dtype)


class GatedCell(RNNCellBase):
    """Weights are [gates * hidden, inputs]."""

    def _set_up(
        self, gates: int, input_size: int, hidden_size: int, output_size: int, attrs: tuple[Any, ...]
    ) -> None:
        require_positive_ints(hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.state_shape = input_size, hidden_size, (hidden_size,)
        self._spread, rows = Uniform(-(hidden_size**-0.5), hidden_size**-0.5), gates * hidden_size
        self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh = (
            self.create_parameter(shape, attr, None, len(shape) == 1, self._spread)
            for shape, attr in zip(([rows, input_size], [rows, output_size], [rows], [rows]), attrs)
        )

    def _projections(self, inputs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return _affine(inputs, self.weight_ih, self.bias_ih), _affine(hidden, self.weight_hh, self.bias_hh)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = tensor.matmul(x, weight, False, True)
    return y if bias is None else y + bias


class SimpleRNNCell(GatedCell):
    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.activation = one_of(activation, ("tanh", "relu"), "activation")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._set_up(1, input_size, hidden_size, hidden_size, attrs)

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        fresh, kept = self._projections(inputs, self.get_initial_states(inputs) if states is None else states)
        hidden = F.tanh(fresh + kept) if self.activation == "tanh" else F.relu(fresh + kept)
        return hidden, hidden


class LSTMCell(GatedCell):
    def __init__(
        self, input_size: int, hidden_size: int, weight_ih_attr: Any = None, weight_hh_attr: Any = None,
        bias_ih_attr: Any = None, bias_hh_attr: Any = None, proj_size: int = 0, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        require_positive_ints(hidden_size=hidden_size)
        if proj_size not in range(hidden_size):
            raise ValueError(f"proj_size must be from 0 to below hidden_size, got {proj_size}")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._set_up(4, input_size, hidden_size, proj_size or hidden_size, attrs)
        self.state_shape = (proj_size or hidden_size,), (hidden_size,)
        projection_attr = weight_hh_attr if proj_size else False
        self.weight_ho = self.create_parameter(
            [hidden_size, proj_size], projection_attr, None, False, self._spread
        )

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        states = self.get_initial_states(inputs) if states is None else states
        if not isinstance(states, list | tuple | Tensor) or len(states) != 2:
            raise ValueError("the states of an LSTM are a pair of tensors: the hidden state and the memory")
        hidden, memory = states
        fresh, kept = self._projections(inputs, hidden)
        admit, retain, candidate, emit = (fresh + kept).chunk(4, -1)
        memory = F.sigmoid(retain) * memory + F.sigmoid(admit) * F.tanh(candidate)
        hidden = F.sigmoid(emit) * F.tanh(memory)
        if self.weight_ho is not None:
            hidden = hidden @ self.weight_ho
        return hidden, (hidden, memory)


class GRUCell(GatedCell):
    def __init__(
        self, input_size: int, hidden_size: int, weight_ih_attr: Any = None, weight_hh_attr: Any = None,
        bias_ih_attr: Any = None, bias_hh_attr: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._set_up(3, input_size, hidden_size, hidden_size, attrs)

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hidden = self.get_initial_states(inputs) if states is None else states
        fresh, kept = self._projections(inputs, hidden)
        fresh, kept = fresh.chunk(3, -1), kept.chunk(3, -1)
        reset, update = F.sigmoid(fresh[0] + kept[0]), F.sigmoid(fresh[1] + kept[1])
        candidate = F.tanh(fresh[2] + reset * kept[2])
        hidden = (hidden - candidate) * update + candidate
        return hidden, hidden
