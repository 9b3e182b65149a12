"""Convolution Layers."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor
from refrt.nn import functional as F
from refrt.nn.functional.layouts import paddings, per_axis
from refrt.nn.initializer import Normal
from refrt.nn.layer.base import Layer
from refrt.tensor.sizes import Sizes, one_of, require_positive_ints

_LAYOUTS = {1: "NCL", 2: "NCHW", 3: "NCDHW"}


class Convolution(Layer):
    """Its settings have the names that Paddle gives them, because model code reads them."""

    _axes: int
    _function: Any

    def _set_up(
        self, inputs: int, outputs: int, kernel_size: Sizes, groups: int, weight_attr: Any, bias_attr: Any
    ) -> None:
        require_positive_ints(in_channels=inputs, out_channels=outputs, groups=groups)
        if inputs % groups or outputs % groups:
            raise ValueError(f"{inputs} input and {outputs} output channels cannot form {groups} groups")
        self._in_channels, self._out_channels, self._groups = inputs, outputs, groups
        self._kernel_size = list(per_axis(kernel_size, self._axes, "kernel_size"))
        if isinstance(self, Transposed):
            self.weight = self.create_parameter([inputs, outputs // groups, *self._kernel_size], weight_attr)
        else:
            spread = Normal(0.0, math.sqrt(2 / (inputs * math.prod(self._kernel_size))))
            shape = [outputs, inputs // groups, *self._kernel_size]
            self.weight = self.create_parameter(shape, weight_attr, default_initializer=spread)
        self.bias = self.create_parameter([outputs], bias_attr, is_bias=True)

    def extra_repr(self) -> str:
        return f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}"


class Direct(Convolution):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Any = 0,
        dilation: Sizes = 1, groups: int = 1, padding_mode: str = "zeros", weight_attr: Any = None,
        bias_attr: Any = None, data_format: str | None = None, *, bias: bool = True, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(dtype=dtype)
        self._set_up(
            in_channels, out_channels, kernel_size, groups, weight_attr, bias_attr if bias else False
        )
        data_format, self._border = data_format or _LAYOUTS[self._axes], None
        if one_of(padding_mode, ("zeros", "reflect", "replicate", "circular"), "padding_mode") != "zeros":
            if isinstance(padding, str):
                raise ValueError(
                    f"padding_mode {padding_mode!r} needs the padding in numbers, not {padding!r}"
                )
            pairs = paddings(padding, self._kernel_size, (), (), data_format)
            self._border = (
                tuple(side for pair in pairs[::-1] for side in pair),
                padding_mode,
                0.0,
                data_format,
            )
            padding = 0
        self._stride, self._dilation = (
            list(per_axis(stride, self._axes, "stride")),
            list(per_axis(dilation, self._axes, "dilation")),
        )
        self._padding, self._data_format = padding, data_format
        self._settings = stride, padding, dilation, groups, data_format

    def forward(self, x: Tensor) -> Tensor:
        if self._border is not None:
            x = F.pad(x, *self._border)
        return self._function(x, self.weight, self.bias, *self._settings)


class Conv1D(Direct):
    _axes, _function = 1, staticmethod(F.conv1d)


class Conv2D(Direct):
    _axes, _function = 2, staticmethod(F.conv2d)


class Conv3D(Direct):
    _axes, _function = 3, staticmethod(F.conv3d)


class Transposed(Convolution):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Any = 0,
        output_padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self._set_up(in_channels, out_channels, kernel_size, groups, weight_attr, bias_attr)
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self.output_padding, self._data_format = output_padding, data_format or _LAYOUTS[self._axes]

    def forward(self, x: Tensor, output_size: Sizes | None = None) -> Tensor:
        return self._function(
            x, self.weight, self.bias, self._stride, self._padding, self.output_padding,
            groups=self._groups, dilation=self._dilation, output_size=output_size,
            data_format=self._data_format,
        )  # fmt: skip


class Conv1DTranspose(Transposed):
    _axes, _function = 1, staticmethod(F.conv1d_transpose)

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Any = 0,
        output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str = "NCL",
    ) -> None:  # fmt: skip
        """Paddle has `groups` before `dilation` only here."""
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, output_padding, dilation, groups,
            weight_attr, bias_attr, data_format,
        )  # fmt: skip


class Conv2DTranspose(Transposed):
    _axes, _function = 2, staticmethod(F.conv2d_transpose)


class Conv3DTranspose(Transposed):
    _axes, _function = 3, staticmethod(F.conv3d_transpose)
