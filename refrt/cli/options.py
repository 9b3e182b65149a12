"""Options that several commands share."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import click
import numpy as np

import refrt
from refrt.cli.errors import BadInput, writing
from refrt.jit.input_spec import InputSpec

_ELEMENTS = {
    "bool": "bool", "u8": "uint8", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "f32": "float32", "f64": "float64",
}  # fmt: skip


def parse_spec(text: str) -> InputSpec:
    """A type as programs print it, such as `f32[8,?]`."""
    size = r"(?:[0-9]{1,18}|\?|-1|None)"
    match = re.fullmatch(rf"(\w+)\[({size}(?:,{size})*)?\]", "".join(text.split()))
    element = match and _ELEMENTS.get(match[1], match[1])
    if match is None or element not in _ELEMENTS.values():
        raise BadInput(
            f"--input {text!r} is not a type. Write it like 'f32[8,16]', 'i64[?,128]' or 'bool[]', "
            f"where ? is a size that may vary. The element types are {', '.join(_ELEMENTS)}."
        )
    sizes = match[2].split(",") if match[2] else []
    return InputSpec([int(size) if size.isdigit() else None for size in sizes], np.dtype(element))


class OutputFile(click.Path):
    """A file to write. A path that cannot work is refused before the command spends any time."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(str(super().convert(value, param, ctx)))
        with writing(path):
            _require_room(path, path.parent)
        return path


class NewFolder(click.Path):
    """A folder to fill. It is made, with any that lead to it, only when there is something to put in it."""

    def __init__(self) -> None:
        super().__init__(file_okay=False, writable=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(str(super().convert(value, param, ctx)))
        with writing(path):
            if path.exists() and any(path.iterdir()):
                raise BadInput(f"{path} is not empty. Name a new folder.")
            _require_room(path, next(filter(Path.exists, [path, *path.parents])))
        return path


def _require_room(path: Path, folder: Path) -> None:
    if not folder.is_dir():
        raise BadInput(f"cannot write {path}: there is no folder {folder}.")
    if not path.exists() and not os.access(folder, os.W_OK):
        raise BadInput(f"cannot write {path}: the folder {folder} is read-only.")


class Seconds(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, 86400, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(seconds := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds


def _use_device(ctx: click.Context, param: click.Parameter, device: str) -> str:
    try:
        refrt.set_device(device)
    except (RuntimeError, ImportError) as error:
        raise BadInput(str(error)) from error
    return device


input_option = click.option(
    "--input",
    "specs",
    metavar="TYPE",
    multiple=True,
    callback=lambda ctx, param, texts: [parse_spec(text) for text in texts],
    help="The type of one argument, such as 'f32[8,16]'. Repeat it for each.",
)

device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "gpu"]),
    default="cpu",
    show_default=True,
    callback=_use_device,
    help="Where to run.",
)
