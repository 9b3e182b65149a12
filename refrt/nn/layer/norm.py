"""Normalisation Layers."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor
from refrt.nn import functional as F
from refrt.nn.initializer import Constant
from refrt.nn.layer.base import Layer
from refrt.nn.parameters import ParamAttr
from refrt.tensor.sizes import Sizes, as_sizes, require_positive_ints, require_rank


class Normalization(Layer):
    def _affine(self, size: int, weight_attr: Any, bias_attr: Any) -> tuple[Any, Any]:
        weight = self.create_parameter([size], weight_attr, default_initializer=Constant(1.0))
        return weight, self.create_parameter([size], bias_attr, is_bias=True)


class LayerNorm(Normalization):
    def __init__(
        self, normalized_shape: Sizes, epsilon: float = 1e-05, weight_attr: Any = None, bias_attr: Any = None,
        name: str | None = None, *, elementwise_affine: bool = True, bias: bool = True, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(dtype=dtype)
        self._normalized_shape, self._epsilon = tuple(as_sizes(normalized_shape)), epsilon
        attrs = (weight_attr, bias_attr if bias else False) if elementwise_affine else (False, False)
        self.weight, self.bias = self._affine(math.prod(self._normalized_shape), *attrs)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={list(self._normalized_shape)}, epsilon={self._epsilon}"


class GroupNorm(Normalization):
    def __init__(
        self, num_groups: int, num_channels: int, epsilon: float = 1e-05, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str = "NCHW", name: str | None = None, *, affine: bool = True,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(dtype=dtype)
        require_positive_ints(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ValueError(f"{num_channels} channels cannot form {num_groups} groups")
        self._num_groups, self._epsilon, self._data_format = num_groups, epsilon, data_format
        self.weight, self.bias = self._affine(
            num_channels, *((weight_attr, bias_attr) if affine else (False, False))
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format)


class BatchNormalization(Normalization):
    """As in Paddle, the running statistics are parameters that are not trainable."""

    _ranks: tuple[int, ...] = (2, 3, 4, 5)

    def __init__(
        self, num_features: int, momentum: float = 0.9, epsilon: float = 1e-05, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str | None = None, use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.weight, self.bias = self._affine(num_features, weight_attr, bias_attr)
        self._mean, self._variance = (
            self.create_parameter([num_features], ParamAttr(initializer=Constant(start), trainable=False))
            for start in (0.0, 1.0)
        )
        self._momentum, self._epsilon = momentum, epsilon
        self._data_format, self._use_global_stats = data_format or "NC", use_global_stats

    def forward(self, input: Tensor) -> Tensor:
        require_rank(input, self._ranks, "the input of this batch norm")
        return F.batch_norm(
            input, self._mean, self._variance, self.weight, self.bias, self.training, self._momentum,
            self._epsilon, self._data_format, self._use_global_stats,
        )  # fmt: skip

    def extra_repr(self) -> str:
        return f"num_features={self._mean.size}, momentum={self._momentum}, epsilon={self._epsilon}"


_BatchNormBase = BatchNormalization
"""Paddle's name for it, which model code tests for."""


class BatchNorm1D(BatchNormalization):
    _ranks = (2, 3)


class BatchNorm2D(BatchNormalization):
    _ranks = (4,)


class BatchNorm3D(BatchNormalization):
    _ranks = (5,)


class SyncBatchNorm(BatchNormalization):
    """refrt trains in one process, so this batch is all the batches that there are."""

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        return layer


class BatchNorm(BatchNormalization):
    """Paddle's older spelling, for any rank, with an optional activation."""

    def __init__(
        self, num_channels: int, act: str | None = None, is_test: bool = False, momentum: float = 0.9,
        epsilon: float = 1e-05, param_attr: Any = None, bias_attr: Any = None, dtype: Any = "float32",
        data_layout: str = "NCHW", *, moving_mean_name: str | None = None,
        moving_variance_name: str | None = None, use_global_stats: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            num_channels, momentum, epsilon, param_attr, bias_attr, data_layout, use_global_stats or None
        )
        self._mean.name = moving_mean_name or self._mean.name
        self._variance.name = moving_variance_name or self._variance.name
        self._act, self.training = act and getattr(F, act), not is_test
        self.to(dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:
        y = super().forward(input)
        return self._act(y) if self._act else y


class InstanceNormalization(Normalization):
    _rank: int

    def __init__(
        self, num_features: int, epsilon: float = 1e-05, momentum: float = 0.9, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str | None = None, name: str | None = None,
    ) -> None:  # fmt: skip
        """There are no running statistics for `momentum` to move."""
        super().__init__()
        self._epsilon, self._data_format = epsilon, data_format or "NC"
        self.scale, self.bias = self._affine(num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        require_rank(input, self._rank, "the input of this instance norm")
        return F.instance_norm(
            input, weight=self.scale, bias=self.bias, eps=self._epsilon, data_format=self._data_format
        )


class InstanceNorm1D(InstanceNormalization):
    _rank = 3


class InstanceNorm2D(InstanceNormalization):
    _rank = 4


class InstanceNorm3D(InstanceNormalization):
    _rank = 5
