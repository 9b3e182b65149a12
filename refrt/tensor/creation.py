"""Making tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt import core
from refrt.core import Scalar, Size, Tensor, apply, constant
from refrt.core.control import require
from refrt.core.dtypes import DType, as_dtype, wider
from refrt.core.operators import cast, elementwise, is_number
from refrt.ir import BOOL, FLOAT64, INT64
from refrt.ops import marks, pointwise
from refrt.tensor.joining import stack
from refrt.tensor.places import moved
from refrt.tensor.sizes import (
    Operand,
    Sizes,
    as_count,
    as_number,
    as_sizes,
    ceil_divide,
    filled,
    is_known,
    larger,
    minus,
    plus,
    positions,
    reshaped,
    times,
)


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """A copy of `data`. Python floats get the default dtype; arrays and tensors keep theirs."""
    tensor = _gathered(data, _natural_dtype(data) if dtype is None else as_dtype(dtype))
    if place is not None:
        tensor = moved(tensor, place)
    if not stop_gradient:
        tensor.stop_gradient = False
    return tensor


def _holds_tensors(data: Any) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, Tensor)
    return not set(map(type, data)) <= {int, float, bool} and any(map(_holds_tensors, data))


def _natural_dtype(data: Any) -> DType:
    if isinstance(data, np.ndarray | np.generic | Tensor) and not isinstance(data, Scalar):
        return as_dtype(data.dtype)
    if isinstance(data, Scalar):
        dtype = data.dtype
    elif _holds_tensors(data):
        dtype = BOOL
        for item in data:
            dtype = wider(dtype, _natural_dtype(item))
        return dtype
    elif hasattr(data, "joined"):
        dtype = stack(data).dtype
        if not data.holds_numbers:
            return dtype
    else:
        dtype = _as_array(data).dtype
    return as_dtype(None if dtype.kind == "f" else dtype)


def _as_array(data: Any) -> np.ndarray:
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"the lists that make a tensor must be equally long, unlike {data!r:.60}") from None
    if array.dtype.kind in "OUS":
        raise TypeError(f"a tensor is made from numbers, arrays, tensors or lists of them, not {data!r:.60}")
    return array


def _gathered(data: Any, dtype: DType) -> Tensor:
    if isinstance(data, Tensor):
        return clone(cast(data if isinstance(data, Scalar) else data.detach(), dtype))
    if hasattr(data, "joined"):
        return _gathered(stack(data), dtype)
    if data is None or isinstance(data, str):
        raise TypeError(f"a tensor cannot be made from {data!r:.60}")
    return stack([_gathered(item, dtype) for item in data]) if _holds_tensors(data) else constant(data, dtype)


def as_tensor(data: Any, dtype: Any = None) -> Tensor:
    return to_tensor(data, dtype)


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A copy: values never change, so they cannot share an array's memory."""
    return to_tensor(ndarray)


def from_dlpack(dlpack: Any) -> Tensor:
    """A copy of any array in host memory that has `__dlpack__`."""
    if not hasattr(dlpack, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an array with `__dlpack__`, not {type(dlpack).__name__}")
    return to_tensor(np.from_dlpack(dlpack))


def clone(x: Tensor) -> Tensor:
    return apply(marks.IDENTITY, x)


def assign(x: Any, output: Tensor | None = None) -> Tensor:
    new = clone(x) if isinstance(x, Tensor) and not isinstance(x, Scalar) else to_tensor(x)
    return new if output is None else core.assign(output, new)


def full(shape: Sizes, fill_value: Operand, dtype: Any = None) -> Tensor:
    value = as_number(fill_value)
    if not is_number(value):
        raise TypeError(f"a tensor cannot be filled with {value!r:.60}")
    if dtype is None and isinstance(fill_value, bool | np.bool_ | Scalar) and _natural_dtype(value) == BOOL:
        dtype = BOOL
    return filled([as_count(size, "a size") for size in as_sizes(shape)], value, as_dtype(dtype))


def zeros(shape: Sizes, dtype: Any = None) -> Tensor:
    return full(shape, 0, as_dtype(dtype))


def ones(shape: Sizes, dtype: Any = None) -> Tensor:
    return full(shape, 1, as_dtype(dtype))


def full_like(x: Tensor, fill_value: Operand, dtype: Any = None) -> Tensor:
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def zeros_like(x: Tensor, dtype: Any = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Tensor, dtype: Any = None) -> Tensor:
    return full_like(x, 1, dtype)


empty, empty_like = zeros, zeros_like


def _is_float(number: Any) -> bool:
    return number.dtype.kind == "f" if isinstance(number, Tensor) else isinstance(number, float)


def arange(start: Operand = 0, end: Operand | None = None, step: Operand = 1, dtype: Any = None) -> Tensor:
    start, end, step = map(as_number, (0, start, step) if end is None else (start, end, step))
    require(step != 0, ValueError("arange needs a step other than 0"))
    span, has_floats = minus(end, start), any(map(_is_float, (start, end, step)))
    if has_floats:
        count = -(-(span / step) // 1)
        count = Scalar.of(cast(count, INT64)) if isinstance(count, Tensor) else int(count)
    else:
        count = ceil_divide(span, step) if type(step) is int and step > 0 else -(-span // step)
    steps = cast(positions(larger(count, 0)), FLOAT64 if has_floats else INT64)
    values = plus(steps if is_known(step, 1) else times(steps, step), start)
    return cast(values, as_dtype(dtype) if has_floats or dtype is not None else INT64)


def linspace(start: float, stop: float, num: Size, dtype: Any = None) -> Tensor:
    start, stop, count = as_number(start), as_number(stop), as_count(num, "num")
    values = cast(positions(count), FLOAT64) * (stop - start) / larger(count - 1, 1) + start
    return cast(values, as_dtype(dtype))


def logspace(start: float, stop: float, num: Size, base: float = 10.0, dtype: Any = None) -> Tensor:
    return cast(as_number(base) ** linspace(start, stop, num, FLOAT64), as_dtype(dtype))


def eye(num_rows: Size, num_columns: Size | None = None, dtype: Any = None) -> Tensor:
    rows = as_count(num_rows, "num_rows")
    columns = rows if num_columns is None else as_count(num_columns, "num_columns")
    return cast(elementwise(pointwise.EQUAL, positions(rows, 0, 2), positions(columns)), as_dtype(dtype))


def meshgrid(*args: Any, indexing: str = "ij") -> list[Tensor]:
    vectors = list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
    if indexing != "ij":
        if indexing != "xy":
            raise ValueError(f"indexing must be 'ij' or 'xy', not {indexing!r}")
        grids = meshgrid(vectors[1::-1] + vectors[2:])
        return grids[1::-1] + grids[2:]
    sizes = [vector.size for vector in vectors]
    return [
        reshaped(vector, [sizes[axis]] + [1] * (len(sizes) - axis - 1)).expand(sizes)
        for axis, vector in enumerate(vectors)
    ]


def cartesian_prod(x: Sequence[Tensor]) -> Tensor:
    return x[0].clone() if len(x) == 1 else stack([grid.flatten() for grid in meshgrid(x)], 1)


def shape(input: Tensor) -> Tensor:
    return to_tensor(input.shape, INT64)


def numel(x: Tensor) -> Tensor:
    return to_tensor(x.size, INT64)


def rank(input: Tensor) -> Tensor:
    return to_tensor(input.ndim, "int32")
