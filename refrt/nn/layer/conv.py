"""Convolution Layers."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor
from refrt.nn import functional as F
from refrt.nn.functional.layouts import paddings, per_axis
from refrt.nn.initializer import Normal
from refrt.nn.layer.base import Layer
from refrt.tensor.sizes import Sizes, one_of


class Convolution(Layer):
    _axes: int

    def _set_up(
        self, inputs: int, outputs: int, kernel_size: Sizes, groups: int, weight_attr: Any, bias_attr: Any
    ) -> None:
        if groups < 1 or inputs % groups or outputs % groups:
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
    _function: Any

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Any = 0,
        dilation: Sizes = 1, groups: int = 1, padding_mode: str = "zeros", weight_attr: Any = None,
        bias_attr: Any = None, data_format: str | None = None, *, bias: bool = True, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(dtype=dtype)
        self._set_up(
            in_channels, out_channels, kernel_size, groups, weight_attr, bias_attr if bias else False
        )
        data_format, self._border = data_format or ("NCL", "NCHW", "NCDHW")[self._axes - 1], None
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
    _settings: dict[str, Any]

    def forward(self, x: Tensor, output_size: Sizes | None = None) -> Tensor:
        function = F.conv2d_transpose if self._axes == 2 else F.conv1d_transpose
        return function(
            x, self.weight, self.bias, output_size=output_size, groups=self._groups, **self._settings
        )


class Conv1DTranspose(Transposed):
    _axes = 1

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Any = 0,
        output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str = "NCL",
    ) -> None:  # fmt: skip
        super().__init__()
        self._set_up(in_channels, out_channels, kernel_size, groups, weight_attr, bias_attr)
        self._settings = _geometry(stride, padding, output_padding, dilation, data_format)


class Conv2DTranspose(Transposed):
    _axes = 2

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Any = 0,
        output_padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str = "NCHW",
    ) -> None:  # fmt: skip
        super().__init__()
        self._set_up(in_channels, out_channels, kernel_size, groups, weight_attr, bias_attr)
        self._settings = _geometry(stride, padding, output_padding, dilation, data_format)


def _geometry(*values: Any) -> dict[str, Any]:
    return dict(zip(("stride", "padding", "output_padding", "dilation", "data_format"), values))
