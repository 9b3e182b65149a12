"""Layers that hold other Layers, or parameters, by position or by key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from refrt.core import Parameter
from refrt.nn.layer.base import Layer


class Container(Layer):
    """Its items have a dict of their own, since a key such as "train" must not hide a method."""

    _kind: type = Layer
    _items: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()
        self._items = {}

    def _members(self) -> Mapping[str, Any]:
        return self._items | vars(self)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_items", ()):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._items[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, self._kind):
            self._items[name] = value
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._items:
            del self._items[name]
        else:
            super().__delattr__(name)

    def _checked(self, item: Any) -> Any:
        if item is not None and not isinstance(item, self._kind):
            raise TypeError(
                f"a {type(self).__name__} holds {self._kind.__name__}s, not {type(item).__name__}"
            )
        return item

    def __len__(self) -> int:
        return len(self._items)


class Listing(Container):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(items or ())

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._items.values()))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self._items[index]
        items = list(self._items.values())
        return self._like(items[index]) if isinstance(index, slice) else items[index]

    def _like(self, items: list[Any]) -> Any:
        return type(self)(items)

    def __setitem__(self, index: int | str, item: Any) -> None:
        self._items[index if isinstance(index, str) else list(self._items)[index]] = self._checked(item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def insert(self, index: int, sublayer: Any) -> None:
        items = list(self)
        items.insert(index, self._checked(sublayer))
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        self._items = {str(position): item for position, item in enumerate(items)}

    def append(self, sublayer: Any) -> Self:
        self._items[str(len(self._items))] = self._checked(sublayer)
        return self

    def extend(self, sublayers: Iterable[Any]) -> Self:
        for item in list(sublayers):
            self.append(item)
        return self


class LayerList(Listing):
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__(sublayers)


class ParameterList(Listing):
    _kind = Parameter

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__(parameters)


class Sequential(Listing):
    """Takes Layers, `(name, layer)` pairs, or one dict of them."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for item in layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else layers:
            if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str):
                self[item[0]] = item[1]
            else:
                self.append(item)

    def _like(self, items: list[Any]) -> Any:
        return Sequential(*items)

    def __delitem__(self, index: Any) -> None:
        """The others keep their names."""
        names = index if isinstance(index, str) else list(self._items)[index]
        for name in names if isinstance(names, list) else [names]:
            del self._items[name]

    def append(self, sublayer: Any) -> Self:
        number = len(self._items)
        while str(number) in self._items:
            number += 1
        self[str(number)] = sublayer
        return self

    def forward(self, input: Any) -> Any:
        for layer in self._items.values():
            input = layer(input)
        return input


class Dictionary(Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._items[key] = self._checked(item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> Iterable[str]:
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, sublayers: Any) -> None:
        for key, item in dict(sublayers).items():
            self[key] = item


class LayerDict(Dictionary):
    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(sublayers or ())


class ParameterDict(Dictionary):
    _kind = Parameter

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or ())
