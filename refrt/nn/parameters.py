"""Making parameters."""

from __future__ import annotations

import itertools
import numbers
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from refrt import tensor
from refrt.core import Parameter, state
from refrt.core.checks import require_type
from refrt.core.dtypes import as_dtype
from refrt.core.static_mode import at_once, in_static_mode
from refrt.ir import TensorType
from refrt.nn.initializer import GLOBAL_INITIALIZERS, Constant, Initializer, XavierUniform
from refrt.tensor.sizes import as_sizes

_counters: dict[str, Iterator[int]] = defaultdict(itertools.count)


def unique_name(prefix: str) -> str:
    """Numbered as in Paddle (`linear_0.w_0`), because optimizer checkpoints go by these names."""
    return f"{prefix}_{next(_counters[prefix])}"


@dataclass
class ParamAttr:
    """How one parameter is named, initialised and trained."""

    name: str | None = None
    initializer: Any = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True


def _as_attr(attr: Any) -> ParamAttr:
    if attr is None or attr is True or isinstance(attr, str):
        return ParamAttr(attr if isinstance(attr, str) else None)
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if not isinstance(attr, ParamAttr):
        raise TypeError(f"expected a ParamAttr, an initializer, a name, a bool or None, not {attr!r}")
    return attr


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Any:
    """A new parameter, or None if `attr` is False."""
    return new_parameter(
        "create_parameter", shape, dtype, name if attr is None else attr, is_bias, default_initializer
    )


def new_parameter(
    owner: str, shape: Sequence[int], dtype: Any, attr: Any, is_bias: bool, default: Any
) -> Any:
    if attr is False:
        return None
    attr, shape = _as_attr(attr), as_sizes(shape)
    require_type(attr.learning_rate, numbers.Real, "learning_rate", "a number")
    name = attr.name or unique_name(f"{owner}.{'b' if is_bias else 'w'}")
    initializer = attr.initializer or GLOBAL_INITIALIZERS["bias" if is_bias else "weight"] or default
    if initializer is not None and not callable(initializer):
        raise TypeError(f"expected an initializer such as nn.initializer.Normal(), not {initializer!r}")
    # As in Paddle, a static program has one parameter for each name.
    named: dict[Any, Any] = state.program.named if in_static_mode() else {}
    if name in named and named[name].type == TensorType(as_dtype(dtype), tuple(shape)):
        return named[name]
    with at_once():
        parameter: Any = Parameter(tensor.zeros(shape, as_dtype(dtype)), name, attr.trainable)
        (initializer or (Constant() if is_bias else XavierUniform()))(parameter)
    parameter.optimize_attr = {"learning_rate": attr.learning_rate}
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    if attr.name:
        named[name] = parameter
    return parameter
