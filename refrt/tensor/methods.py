"""The methods and properties of Tensor that are not simply a function with the tensor first."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from refrt.core import Parameter, Size, Tensor, assign, constant, devices, state, view
from refrt.core.dtypes import NAMES, as_dtype
from refrt.core.grad_mode import GradMode
from refrt.core.operators import cast
from refrt.core.static_mode import at_once
from refrt.ir import Value
from refrt.ops.marks import DETACH
from refrt.tensor import creation, random, shaping, subscript
from refrt.tensor.places import Place, moved, place_of
from refrt.tensor.products import matmul
from refrt.tensor.sizes import Operand, Sizes, positions, product, require_matrices, require_shape

PRINT_OPTIONS: dict[str, Any] = {"precision": 8, "threshold": 1000, "edgeitems": 3, "max_line_width": 80}
_copies = itertools.count()


class Methods:
    """Everything here is copied onto Tensor, which sits in a lower layer."""

    __getitem__ = subscript.get_item
    __setitem__ = subscript.set_item
    repeat = shaping.tile
    reshape_as = shaping.view_as
    place = property(place_of)
    mT = property(shaping.matrix_transpose)

    def __iter__(self: Any) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: Operand) -> Any:
        return (self == value).any()

    def __matmul__(self: Any, other: Any) -> Any:
        if isinstance(other, Tensor):
            return matmul(self, other)
        return matmul(self, creation.to_tensor(other)) if isinstance(other, np.ndarray) else NotImplemented

    def __rmatmul__(self: Any, other: Any) -> Tensor:
        return matmul(creation.to_tensor(other), self)

    def __pos__(self: Any) -> Tensor:
        return self * 1

    @property
    def T(self: Any) -> Tensor:
        return shaping.transpose(self, range(self.ndim)[::-1])

    @property
    def size(self: Any) -> Size:
        return product(self.shape)

    @property
    def data(self: Any) -> Tensor:
        return self.detach()

    @data.setter
    def data(self: Any, value: Tensor) -> None:
        self.set_value(value)

    @property
    def requires_grad(self: Any) -> bool:
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self: Any, wanted: bool) -> None:
        self.stop_gradient = not wanted

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        self.stop_gradient = not requires_grad
        return self

    def dim(self: Any) -> int:
        return self.ndim

    ndimension = dim

    def element_size(self: Any) -> int:
        return self.dtype.itemsize

    def detach(self: Any) -> Tensor:
        return view(DETACH, self)

    def contiguous(self: Any) -> Tensor:
        return self

    def view(self: Any, shape_or_dtype: Sizes, *more: Size) -> Tensor:
        return shaping.reshape(self, shape_or_dtype, *more)

    def astype(self: Any, dtype: Any) -> Tensor:
        """As in Paddle, a tensor that has this dtype already is returned as it is."""
        return cast(self, as_dtype(dtype))

    def type_as(self: Any, other: Tensor) -> Tensor:
        return cast(self, other.dtype)

    def to(
        self: Any, *args: Any, device: Any = None, dtype: Any = None, blocking: bool | None = None
    ) -> Tensor:
        """To a device, a dtype, or those of another tensor. A copy always ends before its result is used."""
        for target in args:
            if isinstance(target, Tensor):
                device, dtype = target.place, target.dtype
            elif isinstance(target, Place) or (isinstance(target, str) and target not in NAMES):
                device = target
            elif target is not None and not isinstance(target, bool):
                dtype = target
        result = self if dtype is None else self.astype(dtype)
        return result if device is None else moved(result, device)

    def cpu(self: Any) -> Tensor:
        return self if self.place.is_cpu_place() else moved(self, "cpu")

    def cuda(self: Any) -> Tensor:
        return self if self.place.is_gpu_place() else moved(self, "gpu")

    def set_value(self: Any, value: Any) -> None:
        """Replace the numbers. No gradient passes, and the shape and dtype must stay."""
        with _at_once_if_known(self, value), GradMode(False):
            new = creation.to_tensor(value, None if hasattr(value, "dtype") else self.dtype)
            require_shape(new.shape, self.shape, "the new value")
            assign(self, Tensor(devices.dense(new._current()._data)))

    def copy_(self: Any, other: Tensor, blocking: bool = True) -> Tensor:
        self.set_value(shaping.expand_as(cast(other, self.dtype), self))
        return self

    def fill_(self: Any, value: Operand) -> Tensor:
        return _refill(self, creation.full_like(self, value))

    def zero_(self: Any) -> Tensor:
        return self.fill_(0)

    def fill_diagonal_(self: Any, value: Operand, offset: int = 0, wrap: bool = False) -> Tensor:
        """With `wrap`, the diagonal of a tall matrix starts again after one row is skipped."""
        require_matrices(self)
        first, *others = (positions(size, axis, self.ndim) for axis, size in enumerate(self.shape))
        first = first % (self.shape[1] + 1) if wrap else first
        is_diagonal = functools.reduce(operator.and_, [other == first + offset for other in others])
        return _refill(self, self.masked_fill(is_diagonal, value))

    def bernoulli_(self: Any, p: Operand = 0.5) -> Tensor:
        return _refill(self, random.bernoulli(self, p))

    def uniform_(self: Any, min: float = -1.0, max: float = 1.0) -> Tensor:
        return _refill(self, random.uniform(self.shape, self.dtype, min, max))

    def normal_(self: Any, mean: float = 0.0, std: float = 1.0) -> Tensor:
        return _refill(self, random.randn_like(self) * std + mean)

    def exponential_(self: Any, lam: float = 1.0) -> Tensor:
        return _refill(self, (-random.rand_like(self)).log1p() / -lam)

    def gradient(self: Any) -> np.ndarray | None:
        return None if self.grad is None else self.grad.numpy()

    def new_full(self: Any, size: Sizes, fill_value: Operand, *, dtype: Any = None) -> Tensor:
        return creation.full(size, fill_value, self.dtype if dtype is None else dtype)

    def new_zeros(self: Any, size: Sizes, *more: Size, dtype: Any = None) -> Tensor:
        return self.new_full((size, *more) if more else size, 0, dtype=dtype)

    def new_ones(self: Any, size: Sizes, *more: Size, dtype: Any = None) -> Tensor:
        return self.new_full((size, *more) if more else size, 1, dtype=dtype)

    def __dlpack__(self: Any, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        """Read-only, since values are shared. A tensor on the CPU does not have this attribute."""
        return self._current()._data.__cuda_array_interface__

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Tensor:
        """Values never change, so a new handle is a full copy."""
        name = f"{self.name}_deepcopy_{next(_copies)}"
        with _at_once_if_known(self):
            copy = self.detach().clone()
            return _rebuilt(type(self), copy, self.stop_gradient, _labels(self) | {"name": name})

    def __copy__(self: Any) -> Tensor:
        return self.clone()

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _rebuilt, (type(self), self.numpy(), self.stop_gradient, _labels(self) | {"name": self.name})

    def __format__(self: Any, spec: str) -> str:
        return (
            format(self._number("Formatting", "pass it to `print`"), spec)
            if spec or not self.ndim
            else str(self)
        )

    def __repr__(self: Any) -> str:
        if type(self._data) is Value:  # Its trace may have ended.
            return f"Tensor({self._data.type})"
        if state.trace is not None:
            return f"Tensor({self.type})"
        numbers = np.array2string(self.numpy(), separator=", ", prefix=" " * 7, **PRINT_OPTIONS)
        heading = "Parameter containing:\n" if isinstance(self, Parameter) else ""
        facts = (
            f"shape={self.shape}, dtype={self.dtype}, place={self.place}, stop_gradient={self.stop_gradient}"
        )
        return f"{heading}Tensor({facts},\n       {numbers})"


def _at_once_if_known(*values: Any) -> AbstractContextManager[None]:
    """In static-graph mode, only what depends on a variable has to wait for a run."""
    is_known = not any(isinstance(x, Tensor) and type(x._data) is Value for x in values)
    return at_once() if is_known else nullcontext()


def _refill(x: Tensor, new: Tensor) -> Tensor:
    """Filling a parameter is how it is initialised, so it stays a leaf."""
    with GradMode(state.grad_enabled and not x.is_leaf):
        return assign(x, new)


def _labels(x: Tensor) -> dict[str, Any]:
    return {key: value for key, value in vars(x).items() if not key.startswith("_")}


def _rebuilt(cls: type, value: Any, stop_gradient: bool, labels: dict[str, Any]) -> Tensor:
    tensor = value if isinstance(value, Tensor) else constant(value)
    tensor = Parameter(tensor) if issubclass(cls, Parameter) else tensor
    tensor.stop_gradient = stop_gradient
    for key, label in labels.items():
        setattr(tensor, key, label)
    return tensor


def _converter(dtype: str) -> Any:
    return lambda self: self.astype(dtype)


def attach(functions: dict[str, Any]) -> None:
    """Make `functions`, and everything in `Methods`, methods of Tensor."""
    casts = {
        "bool": "bool",
        "int": "int32",
        "long": "int64",
        "half": "float16",
        "float": "float32",
        "double": "float64",
    }
    own = {
        name: member for name, member in vars(Methods).items() if callable(member) or type(member) is property
    }
    for name, member in (
        functions | {name: _converter(dtype) for name, dtype in casts.items()} | own
    ).items():
        setattr(Tensor, name, member)
