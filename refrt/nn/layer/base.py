"""The base class of all Layers.

A Layer keeps no lists of its parameters, buffers and sublayers. They are ordinary attributes, found
by their types when someone asks. So reading or setting one is plain Python, which the converter can guard.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from refrt import tensor
from refrt.core import Parameter, Tensor
from refrt.core.control import in_layer
from refrt.core.dtypes import as_dtype, get_default_dtype
from refrt.core.static_mode import at_once
from refrt.nn.parameters import new_parameter, unique_name
from refrt.tensor.places import convert_in_place


class Hook(NamedTuple):
    function: Callable[..., Any]
    runs_before: bool
    with_kwargs: bool


class HookHandle:
    def __init__(self, layer: Layer, hook: Hook) -> None:
        self.layer, self.hook = layer, hook

    def remove(self) -> None:
        self.layer._hooks = tuple(hook for hook in self.layer._hooks if hook is not self.hook)


class Members(dict[str, Any]):
    """Paddle's private dicts of members. Model code writes to them, and that must reach the Layer."""

    def __init__(self, layer: Layer, found: dict[str, Any]) -> None:
        super().__init__(found)
        self.layer = layer

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        setattr(self.layer, name, member)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        delattr(self.layer, name)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            delattr(self.layer, name)
        return super().pop(name, *default)


class Layer:
    training = True
    _hooks: tuple[Hook, ...] = ()
    _saved_buffers: tuple[str, ...] = ()
    """The tensor attributes that belong in `state_dict()`, besides the parameters."""
    _full_name = "layer"
    _dtype: Any = None

    def __init__(self, name_scope: str | None = None, dtype: Any = None) -> None:
        snake_case = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()
        self._full_name = unique_name(name_scope or snake_case)
        self._dtype = get_default_dtype() if dtype is None else dtype
        self.training = True

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward() method")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._hooks:
            return self._call_with_hooks(inputs, kwargs)
        with in_layer(self):
            return self.forward(*inputs, **kwargs)

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for function, runs_before, with_kwargs in self._hooks:
            if runs_before and with_kwargs:
                inputs, kwargs = function(self, inputs, kwargs) or (inputs, kwargs)
            elif runs_before:
                replacement = function(self, inputs)
                if replacement is not None:
                    inputs = replacement if isinstance(replacement, tuple) else (replacement,)
        with in_layer(self):
            outputs = self.forward(*inputs, **kwargs)
        for function, runs_before, with_kwargs in self._hooks:
            if not runs_before:
                arguments = (inputs, kwargs, outputs) if with_kwargs else (inputs, outputs)
                replacement = function(self, *arguments)
                outputs = outputs if replacement is None else replacement
        return outputs

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """`hook(layer, inputs)` runs before `forward`, and may return other inputs."""
        return self._add_hook(Hook(hook, True, with_kwargs), prepend)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """`hook(layer, inputs, outputs)` runs after `forward`, and may return other outputs."""
        return self._add_hook(Hook(hook, False, with_kwargs), prepend)

    def _add_hook(self, hook: Hook, prepend: bool) -> HookHandle:
        if not callable(hook.function):
            raise TypeError(f"a hook must be a function, not {type(hook.function).__name__}")
        self._hooks = (hook, *self._hooks) if prepend else (*self._hooks, hook)
        return HookHandle(self, hook)

    # Adding members.

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Any = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. It belongs to the Layer once it is an attribute."""
        dtype = self._dtype if dtype is None else dtype
        return new_parameter(self._full_name, shape, dtype, attr, is_bias, default_initializer)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        return self._add(name, parameter, Parameter)

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Any:
        return self._add(name, sublayer, Layer)

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Any tensor attribute is a buffer. A persistable one is saved with the parameters."""
        self._add(name, tensor, Tensor)
        others = tuple(other for other in self._saved_buffers if other != name)
        self._saved_buffers = (*others, name) if persistable else others

    def _add(self, name: str, member: Any, kind: type) -> Any:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a member's name must be a string that is not empty, got {name!r}")
        if member is not None and not isinstance(member, kind):
            raise TypeError(f"`{name}` must be a {kind.__name__}, not {type(member).__name__}")
        setattr(self, name, member)
        return member

    # Finding members.

    def _members(self) -> Mapping[str, Any]:
        return vars(self)

    def _own(self, kind: type) -> dict[str, Any]:
        return {name: member for name, member in self._members().items() if isinstance(member, kind)}

    def _own_parameters(self) -> dict[str, Parameter]:
        return self._own(Parameter)

    def _own_buffers(self) -> dict[str, Tensor]:
        return {name: x for name, x in self._own(Tensor).items() if not isinstance(x, Parameter)}

    _sub_layers = property(lambda self: Members(self, self._own(Layer)))
    _parameters = property(lambda self: Members(self, self._own_parameters()))
    _buffers = property(lambda self: Members(self, self._own_buffers()))

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return _first_mentions(self._own(Layer).items())

    def children(self) -> Iterator[Layer]:
        return iter([child for _, child in self.named_children()])

    def _walk(self, prefix: str, above: tuple[Layer, ...] = ()) -> list[tuple[str, Layer]]:
        """This Layer and all below it, by every path that has no cycle."""
        found = [(prefix, self)]
        for name, child in self._own(Layer).items():
            if child is not self and not any(child is layer for layer in above):
                found += child._walk(_path(prefix, name), (*above, self))
        return found

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False, *, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        found = self._walk(prefix)[0 if include_self else 1 :]
        return _first_mentions(found) if remove_duplicate else iter(found)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _named(
        self, own: Callable[[Layer], Any], prefix: str, include_sublayers: bool, remove_duplicate: bool
    ) -> Iterator[Any]:
        layers = self._walk(prefix) if include_sublayers else [(prefix, self)]
        found = [(_path(path, name), x) for path, layer in layers for name, x in own(layer).items()]
        return _first_mentions(found) if remove_duplicate else iter(found)

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named(Layer._own_parameters, prefix, include_sublayers, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named(Layer._own_buffers, prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]

    # Changing all members at once.

    def train(self, mode: bool = True) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = False
        return self

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_grad(set_to_zero)

    def to(self, device: Any = None, dtype: Any = None, blocking: bool | None = None) -> Self:
        """Move all parameters and buffers, and give the floating-point ones `dtype`."""
        if dtype is not None and as_dtype(dtype).kind != "f":
            raise TypeError(f"a Layer's dtype must be a floating-point one, not {as_dtype(dtype)}")
        for x in [*self.parameters(), *self.buffers()]:
            convert_in_place(x, device, dtype if x.dtype.kind == "f" else None)
        for layer in self.sublayers(include_self=True):
            layer._dtype = layer._dtype if dtype is None else dtype
        return self

    def astype(self, dtype: Any = None) -> Self:
        return self.to(dtype=dtype)

    @property
    def _state(self) -> dict[str, Tensor]:
        saved = {name: x for name, x in self._own_buffers().items() if name in self._saved_buffers}
        return self._own_parameters() | saved

    def state_dict(
        self, destination: Any = None, include_sublayers: bool = True, structured_name_prefix: str = ""
    ) -> dict[str, Tensor]:
        """The live parameters and persistable buffers, under each of their names."""
        found = {} if destination is None else destination
        found.update(
            (structured_name_prefix + path, x)
            for path, x in self._named(lambda layer: layer._state, "", include_sublayers, False)
        )
        return found

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Returns the missing and the unexpected keys. If any value does not fit, nothing changes."""
        if not hasattr(state_dict, "keys"):
            raise TypeError(
                f"a state dict is a dict, as from `load(path)`, not a {type(state_dict).__name__}"
            )
        own = {key if use_structured_name else x.name: x for key, x in self.state_dict().items()}
        with at_once():
            given = {k: tensor.to_tensor(state_dict[k], x.dtype) for k, x in own.items() if k in state_dict}
        for key, value in given.items():
            if value.shape != own[key].shape:
                raise ValueError(f"`{key}` has shape {own[key].shape}, but the state dict has {value.shape}")
        for key, value in given.items():
            own[key].set_value(value)
        missing = [key for key in own if key not in given]
        if missing:
            warnings.warn(f"the state dict has no value for {', '.join(missing)}", stacklevel=2)
        return missing, [key for key in state_dict if key not in own]

    set_dict = load_dict = set_state_dict

    def full_name(self) -> str:
        return self._full_name

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}".replace("\n", "\n  ") for name, child in self._own(Layer).items()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        return "\n  ".join([f"{type(self).__name__}(", *self.extra_repr().splitlines(), *lines]) + "\n)"


def _path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _first_mentions(named: Any) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, member in named:
        first.setdefault(id(member), (name, member))
    return iter(first.values())
