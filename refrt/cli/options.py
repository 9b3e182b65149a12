"""Options that several commands share."""

from __future__ import annotations

import re

import click
import numpy as np

import refrt
from refrt.cli.errors import BadInput
from refrt.jit.input_spec import InputSpec

_ELEMENTS = {
    "bool": "bool", "u8": "uint8", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "f32": "float32", "f64": "float64",
}  # fmt: skip


def parse_spec(text: str) -> InputSpec:
    """A type as programs print it, such as `f32[8,?]`."""
    match = re.fullmatch(
        r"(\w+)\[((?:[0-9]{1,18}|\?|-1)(?:,(?:[0-9]{1,18}|\?|-1))*)?\]", "".join(text.split())
    )
    element = match and _ELEMENTS.get(match[1], match[1])
    if match is None or element not in _ELEMENTS.values():
        raise BadInput(
            f"--input {text!r} is not a type. Write it like 'f32[8,16]', 'i64[?,128]' or 'bool[]', "
            f"where ? is a size that may vary. The element types are {', '.join(_ELEMENTS)}."
        )
    sizes = match[2].split(",") if match[2] else []
    return InputSpec([None if size == "?" else int(size) for size in sizes], np.dtype(element))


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
