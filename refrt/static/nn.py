"""Control flow as functions, and a layer as a function. Converted code can simply use `if` and `while`."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor
from refrt.core.control import cond, while_loop
from refrt.nn import functional as F
from refrt.nn.parameters import new_parameter, unique_name
from refrt.tensor.publishing import missing_names
from refrt.tensor.sizes import require_positive_ints

__all__ = ["cond", "fc", "while_loop"]
__getattr__ = missing_names(__name__)


def fc(
    x: Any, size: int, num_flatten_dims: int = 1, weight_attr: Any = None, bias_attr: Any = None,
    activation: str | None = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """A linear layer with new parameters, on all axes after the first `num_flatten_dims`.

    Each tensor of a list gets a weight of its own, and the products are added up.
    """
    require_positive_ints(size=size)
    owner, inputs = name or unique_name("fc"), x if isinstance(x, list | tuple) else [x]
    attrs = weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    products = []
    for one, attr in zip(inputs, attrs, strict=True):
        if not isinstance(one, Tensor):
            raise TypeError(f"fc(): `x` must be a Tensor or a list of them, not {type(one).__name__}")
        features: Any = one.type.shape[num_flatten_dims:]
        if not features or None in features:
            raise ValueError(f"fc() needs known sizes from axis {num_flatten_dims} on, but `x` is {one.type}")
        weight = new_parameter(owner, [math.prod(features), size], one.dtype, attr, False, None)
        products.append(one.flatten(num_flatten_dims) @ weight)
    out = sum(products[1:], products[0])
    bias = new_parameter(owner, [size], out.dtype, bias_attr, True, None)
    out = out if bias is None else out + bias
    return out if activation is None else getattr(F, activation)(out)
