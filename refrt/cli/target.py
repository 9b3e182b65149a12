"""What a command works on: a saved model, or `file.py:name`."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from refrt import jit, nn
from refrt.cli.errors import BadInput, blamed_on_input
from refrt.ir import Value
from refrt.jit.input_spec import InputSpec


@dataclass
class Target:
    name: str
    """As the user typed it."""
    static: Any
    """A converted function, a converted Layer or a loaded model. Each can be called, and has `lower`."""
    specs: Sequence[InputSpec] = ()
    is_saved: bool = False

    @property
    def title(self) -> str:
        """Its name without folders, or the file that it is in."""
        return Path(self.name).resolve().name if self.is_saved else self.name.rpartition(":")[2]

    @cached_property
    def lowered(self) -> jit.Lowered:
        hint = "" if self.specs or self.is_saved else " (give one --input, such as 'f32[8,16]', per argument)"
        with blamed_on_input(f"cannot convert {self.name}{hint}"):
            return self.static.lower(*self.specs)

    @property
    def inputs(self) -> list[Value]:
        """The tensor arguments, each with its `name` and `type`."""
        return self.lowered.traced.arguments("input")


def open_target(text: str, specs: Sequence[InputSpec] = ()) -> Target:
    file, _, name = text.rpartition(":")
    if name and file.endswith(".py"):
        return Target(text, jit.to_static(_find(Path(file), name)), specs)
    if (script := text.removesuffix(":")).endswith(".py"):
        raise BadInput(f"say which function or Layer in {script} you mean, as in {script}:name.")
    if file and os.path.isfile(f"{file}.py"):
        raise BadInput(f"name the file with its ending, as in {file}.py:{name}.")
    return open_model(text, specs)


def open_model(text: str, specs: Sequence[InputSpec] = ()) -> Target:
    if text.rpartition(":")[0].endswith(".py"):
        raise BadInput(f"{text} is not a saved model. Save it first, with jit.save.")
    with blamed_on_input(f"cannot load {text}"):
        return Target(text, jit.load(text), specs, is_saved=True)


def _find(file: Path, name: str) -> Any:
    """A function or a Layer. A Layer class is built with no arguments."""
    found = _import(file)
    for part in name.split("."):
        if not hasattr(found, part):
            raise BadInput(f"{file} has no `{name}`.")
        found = getattr(found, part)
    if isinstance(found, type) and issubclass(found, nn.Layer):
        with blamed_on_input(f"cannot build {name}(). Build it in {file} and name that variable instead"):
            return found()
    if isinstance(found, type) or not callable(found):
        raise BadInput(f"`{name}` in {file} is a {type(found).__name__}, not a function or a Layer.")
    return found


def _import(file: Path) -> Any:
    """Run a script as an imported module, so that its `if __name__ == "__main__"` part is left out."""
    if not file.is_file():
        raise BadInput(f"there is no file {file}.")
    name = file.stem if file.stem.isidentifier() and file.stem not in sys.modules else "refrt_target"
    spec = importlib.util.spec_from_file_location(name, file.absolute())
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.absolute().parent))  # As `python file.py` would, for its neighbours.
    with blamed_on_input(f"cannot import {file}"):
        spec.loader.exec_module(module)
    return module


def read_inputs(path: str | Path, inputs: Sequence[Value]) -> list[np.ndarray]:
    """One array per input, found by its name or else by its position (`arr_0`, ...). Others are ignored."""
    with blamed_on_input(f"cannot read {path} as an .npz file"):
        archive = np.load(path, allow_pickle=False)
        if not isinstance(archive, np.lib.npyio.NpzFile):
            raise BadInput(f"{path} holds one bare array; write an .npz file with numpy.savez.")
        with archive:
            return [_read_input(archive, path, index, value) for index, value in enumerate(inputs)]


def _read_input(archive: Any, path: str | Path, index: int, value: Value) -> np.ndarray:
    keys = [key for key in (value.name, f"arr_{index}") if key]
    key = next((key for key in keys if key in archive), None)
    if key is None:
        raise BadInput(
            f"{path} has no array {' or '.join(map(repr, keys))} for input {index} ({value.type}). "
            f"It has {', '.join(map(repr, archive.files)) or 'no arrays'}."
        )
    array = archive[key]
    found = value.type.with_dtype(array.dtype).with_shape(array.shape)
    if not value.type.admits(found):
        raise BadInput(f"input {index} must be {value.type}, but {key!r} in {path} is {found}.")
    return array
