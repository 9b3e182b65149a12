"""Questions about tensors and dtypes that need no computation."""

from __future__ import annotations

from typing import Any

import numpy as np

from refrt.core import Scalar, Tensor, state
from refrt.core.checks import require_type
from refrt.core.dtypes import NAMES, as_dtype
from refrt.core.static_mode import in_static_mode
from refrt.tensor.creation import to_tensor
from refrt.tensor.methods import PRINT_OPTIONS
from refrt.tensor.sizes import one_of


def is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor) and not isinstance(x, Scalar)


def is_floating_point(x: Tensor) -> bool:
    return x.dtype.kind == "f"


def is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "iu"


def is_empty(x: Tensor) -> Tensor:
    return to_tensor(x.size == 0)


def finfo(dtype: Any) -> Any:
    return np.finfo(one_of(as_dtype(dtype).name, [name for name in NAMES if "float" in name], "the dtype"))


def iinfo(dtype: Any) -> Any:
    return np.iinfo(one_of(as_dtype(dtype).name, [name for name in NAMES if "int" in name], "the dtype"))


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "max_line_width": linewidth,
    }
    for name, value in given.items():
        require_type(value, int | None, name.replace("max_line_", "line"), "an int")
    given["suppress_small"] = None if sci_mode is None else not sci_mode
    PRINT_OPTIONS.update({key: value for key, value in given.items() if value is not None})


def tolist(x: Tensor) -> Any:
    return x.tolist()


def in_dynamic_mode() -> bool:
    """True in converted code too, which must take the path that eager code takes."""
    return not in_static_mode()


def disable_static() -> None:
    """Switch back to eager mode."""
    if in_static_mode():
        state.program = state.trace = None
