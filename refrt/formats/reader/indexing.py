"""Paddle's ops that read, write, sort or search by position."""

from __future__ import annotations

from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.formats.reader.shapes import assign_value, subscript
from refrt.formats.reader.table import as_tensor, reads, reads_directly

# fmt: off
reads_directly(tensor, {
    "bincount": "x weights minlength#",
    "gather": "x index axis#",
    "gather_nd index_sample masked_select": "x index",
    "index_put": "x indices value | accumulate",
    "index_select": "x index | axis",
    "kthvalue": "x | k axis keepdim",
    "nonzero": "condition",
    "repeat_interleave": "x | repeats axis",
    "repeat_interleave_with_tensor_index=repeat_interleave": "x repeats | axis",
    "scatter": "x index updates | overwrite",
    "scatter_nd_add": "x index updates",
    "searchsorted": "sorted_sequence values | out_int32 right",
    "topk": "x k# | axis largest sorted",
})
# fmt: on

reads("index_add", "x index value | axis")(
    lambda x, index, value, axis: tensor.index_add(x, index, axis, value)
)
reads("take_along_axis", "x index | axis")(
    lambda x, index, axis: tensor.take_along_axis(x, index, axis, False)
)
reads("strided_slice", "x starts* ends* strides* | axes")(
    lambda x, starts, ends, strides, axes: x[subscript(x, axes, starts, ends, strides)]
)


@reads("put_along_axis", "x index values | axis reduce include_self")
def put_along_axis(
    x: Tensor, index: Tensor, values: Tensor, axis: int, reduce: str, include_self: bool
) -> Tensor:
    return tensor.put_along_axis(x, index, values, axis, reduce, include_self, False)


@reads("argsort", "x | axis descending")
def argsort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    order = tensor.argsort(x, axis, descending)
    return tensor.take_along_axis(x, order, axis, False) if x.ndim else x, order


@reads("unique", "x | axis dtype")
def unique(x: Tensor, axis: list[int], dtype: str) -> Any:
    """Whatever is not used goes as dead code."""
    return tuple(tensor.unique(x, True, True, True, axis[0] if axis else None, dtype))


@reads("set_value_with_tensor", "x values starts* ends* steps* | axes decrease_axes none_axes")
def set_value_with_tensor(
    x: Tensor, values: Tensor, starts: Any, ends: Any, steps: Any, axes: Any, dropped: Any, added: Any
) -> Tensor:
    result = x.clone()
    part = result[subscript(x, axes, starts, ends, steps, dropped)]
    (part.unsqueeze(added) if added else part)[...] = values
    return result


@reads("set_value", "x starts* ends* steps* | axes decrease_axes none_axes shape values")
def set_value(x: Tensor, *settings: Any) -> Tensor:
    *window, shape, values = settings
    return set_value_with_tensor(x, as_tensor(assign_value(shape, x.dtype.name, values)), *window)
