"""A Tensor is a mutable handle on an immutable value.

In eager mode the value is a buffer; in a trace it is an IR value. An in-place op never touches
the value: it points the handle at a new one. That is why the IR needs no mutation.

Operators are attached by `operators.py`, and the rest of Paddle's methods by `refrt.tensor`.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from refrt.core import devices
from refrt.core.checks import require_type
from refrt.core.settings import settings
from refrt.core.static_mode import in_static_mode
from refrt.core.tape import HookHandle, Track
from refrt.core.thread import state
from refrt.ir import TensorType, Value
from refrt.ops import layout

if TYPE_CHECKING:
    from refrt.core.views import View

_serial_numbers = itertools.count()
_tensor_type = functools.lru_cache(maxsize=4096)(TensorType)  # Looking one up is faster than making it.


class Tensor:
    __slots__ = ("__dict__", "__weakref__", "_data", "_track", "_view")  # Every op and guard reads these.

    _grad: Any = None
    _is_zeroed = False
    """Whether a missing `_grad` stands for zeros. They are made only if somebody looks."""
    _name = ""
    persistable = False

    __array_priority__ = 100  # So that `ndarray + tensor` asks the tensor.

    def __init__(self, data: Any) -> None:
        self._data: Any = _from_python(data) if type(data) in _NOT_BUFFERS else data
        self._track: Track | None = None
        self._view: View | None = None

    if TYPE_CHECKING:
        __add__: Any
        __radd__: Any
        __sub__: Any
        __rsub__: Any
        __mul__: Any
        __rmul__: Any
        __truediv__: Any
        __rtruediv__: Any
        __floordiv__: Any
        __rfloordiv__: Any
        __mod__: Any
        __rmod__: Any
        __pow__: Any
        __rpow__: Any
        __matmul__: Any
        __rmatmul__: Any
        __and__: Any
        __rand__: Any
        __or__: Any
        __ror__: Any
        __xor__: Any
        __rxor__: Any
        __lt__: Any
        __le__: Any
        __gt__: Any
        __ge__: Any
        __eq__: Any
        __ne__: Any
        __neg__: Any
        __abs__: Any
        __invert__: Any
        __getitem__: Any
        __setitem__: Any
        __iter__: Any

        def __getattr__(self, name: str) -> Any: ...

    def _current(self) -> Tensor:
        """A handle whose `_data` is up to date. Only views, and outsiders in a trace, need another."""
        if state.trace is not None:
            return state.trace.current(self)
        return self if self._view is None else self._view.refreshed(self)

    @property
    def type(self) -> TensorType:
        """The dtype and shape. In a trace, a size may be None."""
        data = (self if state.trace is None else self._current())._data
        if type(data) is Value:
            return data.type  # type: ignore[return-value]
        return _tensor_type(data.dtype, data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype if state.trace is None else self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self._data.shape if state.trace is None else self.type.shape)

    @property
    def shape(self) -> list[Any]:
        """A size that only the running program knows is a `Scalar`, never -1."""
        if state.trace is None:
            return list(self._data.shape)
        sizes: list[Any] = list(self.type.shape)
        for axis, size in enumerate(sizes):
            if size is None:
                sizes[axis] = size = Scalar(state.trace.apply(layout.Size(axis), [self])._data)
                size.is_natural, size.origin = True, (self._current()._data, axis)
        return sizes

    @property
    def name(self) -> str:
        self._name = self._name or f"generated_tensor_{next(_serial_numbers)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def stop_gradient(self) -> bool:
        current = self._current()
        return current._track is None if state.trace is None else current._data.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if bool(stop) == self.stop_gradient:
            return
        if state.trace is not None:
            state.trace.set_stop_gradient(self, bool(stop))
            return
        self._track = None if stop else Track()
        self.retain_grads()
        if self._view is not None:
            self._view = self._view.detached()

    @property
    def is_leaf(self) -> bool:
        if state.trace is not None:
            return state.trace.is_leaf(self)
        track = self._current()._track
        return track is None or track.step is None

    @property
    def grad(self) -> Tensor | None:
        if state.trace is not None:
            return state.trace.get_grad(self)
        if self._grad is None and self._is_zeroed:
            zeros = np.zeros(self._data.shape, self.dtype)
            self._grad = Tensor(devices.to_device(zeros, devices.device_of(self._data)))
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        require_type(grad, Tensor | None, "grad", "a Tensor or None")
        if grad is not None and (grad.dtype != self.dtype or not self.type.admits(grad.type)):
            raise ValueError(f"a {self.type} tensor cannot have a {grad.type} gradient")
        if state.trace is None:
            self._grad, self._is_zeroed = grad, False
        else:
            state.trace.set_grad(self, grad)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """As in Paddle, a gradient that exists becomes zeros, unless `set_to_zero` is False."""
        if not set_to_zero:
            self.grad = None
        elif state.trace is not None:
            state.trace.zero_grad(self)
        elif self._grad is not None:
            self._grad, self._is_zeroed = None, True

    clear_gradient = clear_grad

    def retain_grads(self) -> None:
        """Keep this tensor's gradient in `.grad` although it is not a leaf."""
        if state.trace is not None:
            state.trace.refuse("`retain_grads()` is not available in converted code.", "use `paddle.grad`")
        if self._track is not None:
            self._track.keeper = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
        """Have `hook` see this tensor's whole gradient, and replace it if it returns one."""
        require_type(hook, Callable, "hook", "a function")
        if self.stop_gradient:
            raise RuntimeError("cannot register a hook on a tensor that has stop_gradient=True")
        if state.trace is not None:
            state.trace.register_hook(self, hook)
        elif self._track is not None:
            self._track.hooks += (hook,)
        return HookHandle(self._track, hook)

    def _host(self, what: str, remedy: str) -> np.ndarray:
        """The numbers, for Python to look at. A trace does not have them."""
        if in_static_mode():
            remedy = "fetch it with `Executor.run`, or move the code that branches or loops into `to_static`"
        if state.trace is not None:
            state.trace.refuse(
                f"{what} needs a tensor's value, which is not known until the program runs.", remedy
            )
        return devices.to_host(self._current()._data)

    def numpy(self) -> np.ndarray:
        """A copy: values are shared between tensors, so they must never change."""
        return self._host("NumPy", "use tensor operations, or do this outside the converted function").copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def tolist(self) -> Any:
        """In a trace the numbers are `Scalar`s."""
        if state.trace is None:
            return self.numpy().tolist()
        return [self[i].tolist() for i in range(len(self))] if self.ndim else self.item()

    def item(self, *args: int) -> Any:
        """The one element, or the one at a flat position or at coordinates. In a trace it is a `Scalar`."""
        if state.trace is None:
            return self._host("", "").item(*args) if args else self._number("", "")
        return Scalar.of(self.reshape([-1])[args] if len(args) == 1 else self[args] if args else self)

    def _number(self, what: str, remedy: str) -> Any:
        array = self._host(what, remedy)
        if array.size != 1:
            raise ValueError(f"only a tensor with one element can stand for a number, not {self.type}")
        return array.item()

    def __bool__(self) -> bool:
        remedy = "use tensor operations, or an `if` in a function that has source and is not `not_to_static`"
        return bool(self._number("This test runs in Python and", remedy))

    def __int__(self) -> int:
        return int(self._number("A Python int", "keep it a tensor"))

    def __float__(self) -> float:
        return float(self._number("A Python float", "keep it a tensor"))

    def __index__(self) -> int:
        if self.dtype.kind == "f":
            raise TypeError(f"a {self.type} tensor cannot be used as an index")
        return int(self._number("A Python index or count", "pass a Python int, or use tensor operations"))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0].__index__()

    __hash__ = object.__hash__


_NOT_BUFFERS = frozenset([list, tuple, int, float, str, Tensor])


def _from_python(data: Any) -> np.ndarray:
    """Users write `Tensor([1, 2])`, which in Paddle has the default dtype."""
    require_type(data, list | tuple, "data", "an array or a list (`to_tensor` takes anything else)")
    return np.array(data, settings.default_dtype)


class Scalar(Tensor):
    """A Python bool, int or float whose value only the running program knows. It exists only in traces.

    It is a 0-d bool, int64 or float64 tensor that keeps Python's arithmetic, and that is weak:
    beside a real tensor it takes that tensor's dtype.
    """

    is_natural = False
    """Is it certainly an int >= 0? Then, as a size or a bound, it needs no check and no wrapping."""
    origin: tuple[Value, int] | None = None
    """The value and the axis whose size it is. Two scalars with one origin are equal."""

    @classmethod
    def of(cls, tensor: Tensor) -> Scalar:
        """What `tensor.item()` gives."""
        if tensor.type.size not in (1, None):
            raise ValueError(f"only a tensor with one element can stand for a number, not {tensor.type}")
        wide = {"b": "bool", "f": "float64"}.get(tensor.dtype.kind, "int64")
        tensor = tensor.detach() if tensor.dtype.kind == "f" else tensor
        return cls((tensor.reshape([]) if tensor.ndim else tensor).astype(wide)._current()._data)

    @property
    def python_type(self) -> Any:
        return {"b": bool, "i": int, "f": float}[self.dtype.kind]

    def __hash__(self) -> int:
        self._host("A dict key or set member", "index a list or a tensor instead")
        return id(self)


Size = int | Scalar
"""An entry of `Tensor.shape`."""
