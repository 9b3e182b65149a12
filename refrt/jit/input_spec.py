"""Describing a function's tensor arguments without their numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refrt.core import Tensor, constant
from refrt.core.checks import require_type
from refrt.core.dispatch import Freed
from refrt.core.dtypes import as_dtype
from refrt.core.signatures import signature_of
from refrt.ir import TensorType

Declared = dict[int, tuple[TensorType, str]]


class InputSpec:
    """A size of None or -1 may differ from call to call: one program then serves them all."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, list | tuple) or not all(_is_size(size) for size in shape):
            raise TypeError(f"an InputSpec's shape must be a list of sizes, None or -1, not {shape!r}")
        require_type(name, str | None, "name", "a string")
        self.shape = tuple(-1 if size is None else int(size) for size in shape)
        self.dtype, self.name, self.stop_gradient = as_dtype(dtype), name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        require_type(tensor, Tensor, "tensor", "a Tensor")
        return cls(tensor.type.shape, tensor.dtype, name, tensor.stop_gradient)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        require_type(ndarray, np.ndarray | np.generic, "ndarray", "a NumPy array")
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | None) -> InputSpec:
        return InputSpec((batch_size, *self.shape), self.dtype, self.name, self.stop_gradient)

    def unbatch(self) -> InputSpec:
        if not self.shape:
            raise ValueError("an InputSpec with no axes cannot be unbatched")
        return InputSpec(self.shape[1:], self.dtype, self.name, self.stop_gradient)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, tuple(None if size < 0 else size for size in self.shape))

    def stand_in(self) -> Tensor:
        """A tensor with this type and no numbers, which is all that a trace needs."""
        tensor = Tensor(Freed(self.dtype, self.type.shape))  # type: ignore[arg-type]
        tensor.stop_gradient = self.stop_gradient or not self.type.is_float
        return tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.type)

    def __repr__(self) -> str:
        return f"InputSpec({', '.join(f'{field}={value}' for field, value in vars(self).items())})"


def _is_size(size: Any) -> bool:
    return size is None or (isinstance(size, int | np.integer) and int(size) >= -1)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)(map_leaves(function, item) for item in tree)
    return (
        {key: map_leaves(function, item) for key, item in tree.items()}
        if type(tree) is dict
        else function(tree)
    )


def with_stand_ins(tree: Any, declared: Declared) -> Any:
    """Arguments for a trace, from a structure that holds specs."""

    def replaced(x: Any) -> Any:
        if not isinstance(x, InputSpec):
            return x
        tensor = x.stand_in()
        declared[id(tensor)] = x.type, x.name or ""
        return tensor

    return map_leaves(replaced, tree)


def in_spec_order(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Specs go by position, so pass by position what can be. As in Paddle, arrays become tensors."""
    if kwargs:
        bound = signature_of(function).bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
    return tuple(constant(x) if type(x) is np.ndarray else x for x in args), kwargs


def declared_types(specs: Any, given: Any, path: str = "input_spec") -> Declared:
    """The spec of each tensor among the arguments. Raises if one does not fit."""
    if isinstance(specs, InputSpec):
        if not isinstance(given, Tensor) or not specs.type.admits(given.type):
            got = given.type if isinstance(given, Tensor) else f"a {type(given).__name__}"
            raise ValueError(f"{path} is {specs.type}, but the call has {got} there")
        return {id(given): (specs.type, specs.name or "")}
    if isinstance(specs, dict) and isinstance(given, dict):
        pairs = [(key, specs[key], given[key]) for key in specs if key in given]
    elif isinstance(specs, list | tuple) and isinstance(given, list | tuple):
        pairs = list(zip(range(len(specs)), specs, given))
    elif isinstance(specs, list | tuple) and isinstance(given, Tensor):
        raise TypeError(f"{path} is {specs}, but the call has a tensor there; describe it with an InputSpec")
    else:
        pairs = []
    return {k: v for key, spec, x in pairs for k, v in declared_types(spec, x, f"{path}[{key!r}]").items()}
