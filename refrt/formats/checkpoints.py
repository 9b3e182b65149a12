"""`.pdparams` and `.pdopt`: pickles of arrays, read without running anything that the file names."""

from __future__ import annotations

import os
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from refrt.core import Tensor, devices
from refrt.core.dtypes import SUPPORTED
from refrt.core.settings import settings
from refrt.core.static_mode import at_once
from refrt.formats.errors import blamed_on
from refrt.formats.loading import StrPath
from refrt.formats.storing import replace_files
from refrt.formats.unpickling import ARRAY_KINDS, mapped, unpickle
from refrt.ir import Value

NAMES = "StructuredToParameterName@@"
"""In a state dict, the entry that gives each key's tensor name."""
PIECES = "UnpackBigParamInfor@@"
"""In a state dict of protocol 2 or 3, the entry that lists the arrays that were cut up."""

_PLAIN = (type(None), bool, int, float, str, bytes)


def save(obj: Any, path: StrPath | IO[bytes], protocol: int = 4) -> None:
    """Save a state dict, a tensor, or lists, tuples and dicts of those, as `paddle.save` does."""
    _require_path(path, "write")
    if protocol not in (2, 3, 4):
        raise ValueError(f"the protocol must be 2, 3 or 4, not {protocol!r}")
    if _is_state_dict(obj):
        names = {key: x.name for key, x in obj.items() if isinstance(x, Tensor)}
        plain = {key: _array_of(x) if isinstance(x, Tensor) else _plain(x) for key, x in obj.items()}
        plain[NAMES] = names
    else:
        plain = _plain(obj)
    if not isinstance(path, str | os.PathLike):
        pickle.dump(plain, path, protocol)
    elif not os.path.basename(path):
        raise ValueError(f"the path must end in a file name, as in `folder/model.pdparams`, not {path!r}")
    else:
        replace_files({Path(path): [pickle.dumps(plain, protocol)]})


def _require_path(path: Any, method: str) -> None:
    if not isinstance(path, str | os.PathLike) and not hasattr(path, method):
        raise TypeError(f"`path` must be a path or an open binary file, not {type(path).__name__}")


def _is_state_dict(obj: Any) -> bool:
    """Tensors, and beside them only dicts of settings, such as those of a learning-rate scheduler."""

    def is_entry(x: Any) -> bool:
        return (
            not any(isinstance(leaf, Tensor) for leaf in _leaves(x))
            if isinstance(x, dict)
            else isinstance(x, Tensor)
        )

    return isinstance(obj, dict) and all(map(is_entry, obj.values()))


def _leaves(x: Any) -> Iterator[Any]:
    if isinstance(x, dict | list | tuple):
        for item in x.values() if isinstance(x, dict) else x:
            yield from _leaves(item)
    else:
        yield x


def _array_of(tensor: Tensor) -> np.ndarray:
    if type(tensor._data) is Value:
        raise TypeError("a variable of a program has no numbers to save")
    with at_once():
        return np.asarray(devices.to_host(tensor._current()._data), order="C")


def _plain(x: Any) -> Any:
    """Only what `load` will accept, so that no checkpoint is written that cannot be read."""
    if isinstance(x, Tensor):
        return x.name, _array_of(x)
    if isinstance(x, dict):
        return (OrderedDict if isinstance(x, OrderedDict) else dict)(
            (_plain(k), _plain(v)) for k, v in x.items()
        )
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(_plain, x))
    if type(x) in _PLAIN or (
        (type(x) is np.ndarray or isinstance(x, np.generic)) and x.dtype.kind in ARRAY_KINDS
    ):
        return x
    advice = (
        "its state_dict()" if hasattr(x, "state_dict") else "tensors, arrays, numbers, strings and containers"
    )
    raise TypeError(f"a {type(x).__name__} cannot be saved; save {advice}")


def load(path: StrPath | IO[bytes], *, return_numpy: bool = False, keep_name_table: bool = False) -> Any:
    """Read what `refrt.save` or `paddle.save` wrote."""
    _require_path(path, "read")
    if isinstance(path, str | os.PathLike):
        with open(path, "rb") as file:
            return load(file, return_numpy=return_numpy, keep_name_table=keep_name_table)
    with blamed_on(Path(str(getattr(path, "name", "the checkpoint")))):
        loaded = unpickle(path)
        if isinstance(loaded, dict):
            for key, cut in loaded.pop(PIECES, {}).items():
                pieces = [loaded.pop(piece) for piece in cut["slices"]]
                loaded[key] = np.concatenate(pieces).reshape(cut["OriginShape"])
            if NAMES in loaded:
                names = loaded[NAMES] if keep_name_table else loaded.pop(NAMES)
                tensors = {
                    key for key in names if isinstance(loaded.get(key), np.ndarray) and not return_numpy
                }
                return {key: _tensor_of(x, names[key]) if key in tensors else x for key, x in loaded.items()}
        return _restored(loaded, return_numpy)


def _restored(loaded: Any, return_numpy: bool) -> Any:
    """A tensor is a name paired with an array. As in Paddle, bare arrays count only if no pair is found."""
    pairs = []

    def named(x: Any) -> Any:
        if type(x) is not tuple or len(x) != 2 or type(x[0]) is not str or type(x[1]) is not np.ndarray:
            return x
        pairs.append(x)
        return x[1] if return_numpy else _tensor_of(x[1], x[0])

    restored = mapped(named, loaded)
    if pairs or return_numpy:
        return restored
    return mapped(
        lambda x: _tensor_of(x, "") if type(x) is np.ndarray and x.dtype in SUPPORTED else x, loaded
    )


def _tensor_of(array: np.ndarray, name: str) -> Tensor:
    if array.dtype not in SUPPORTED:
        kind = "bfloat16" if array.dtype == np.uint16 else array.dtype
        raise ValueError(
            f"`{name}` is {kind}, which refrt does not have; return_numpy=True gives the bare arrays"
        )
    tensor = Tensor(devices.to_device(array, settings.device))
    tensor.name = str(name)
    return tensor
