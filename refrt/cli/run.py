"""`refrt run`: a saved model on arrays."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

import refrt
from refrt.cli.errors import BadInput, blamed_on_input, writing
from refrt.cli.options import OutputFile, device_option
from refrt.cli.target import open_model, read_inputs
from refrt.formats.storing import replace_files
from refrt.ir import TensorType, Type, Value
from refrt.jit.loading import LoadedMethod


@click.command("run")
@click.argument("model")
@click.option(
    "--inputs",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An .npz file with the inputs, by name or as arr_0, arr_1, ...  [default: seeded random numbers]",
)
@click.option(
    "-o", "--output", type=OutputFile(), help="Write the outputs to this .npz file as arr_0, arr_1, ..."
)
@click.option("--backend", type=click.Choice(["numba", "reference"]), default="numba", show_default=True)
@device_option
def command(model: str, inputs: Path | None, output: Path | None, backend: str, device: str) -> None:
    """Run a saved model in eval mode, and summarise its outputs.

    MODEL is a prefix, a .json file, or a folder that holds one model.
    """
    layer = open_model(model).static
    if not isinstance(layer.forward, LoadedMethod):
        raise BadInput(f"{model} has no `forward` method.")
    if output and inputs and output.exists() and output.samefile(inputs):
        raise BadInput(f"the outputs would overwrite the inputs in {inputs}.")
    layer.forward.backend = backend
    wanted = [Value(spec.type, name=spec.name or "") for spec in layer.forward.specs]
    with blamed_on_input(f"cannot run {model}"), refrt.no_grad():
        generator = np.random.default_rng(0)
        arrays = read_inputs(inputs, wanted) if inputs else [_made_up(x.type, generator) for x in wanted]
        results = list(_arrays_in(layer(*arrays)))
    for value, array in zip(wanted, arrays):
        click.echo(f"input {value.name}: {_summary(array)}{'' if inputs else ' (random)'}")
    for position, array in enumerate(results):
        click.echo(f"output arr_{position}: {_summary(array)}")
    if output:
        np.savez(archive := io.BytesIO(), *results)
        with writing(output):
            replace_files({output: [archive.getbuffer()]})


def _made_up(type: Type, generator: np.random.Generator) -> np.ndarray:
    """A batch of one, with 32 for other open sizes. Integers are 0 or 1, which suit nearly any table."""
    shape = [(32 if axis else 1) if size is None else size for axis, size in enumerate(type.shape)]
    numbers = generator.standard_normal(shape) if type.is_float else generator.integers(0, 2, shape)
    return np.asarray(numbers, type.dtype)


def _arrays_in(result: Any) -> Iterator[np.ndarray]:
    """The tensors and numbers, in the order of Paddle's outputs."""
    if isinstance(result, dict | list | tuple):
        for item in result.values() if isinstance(result, dict) else result:
            yield from _arrays_in(item)
    elif isinstance(result, refrt.Tensor | int | float):
        yield refrt.to_tensor(result).numpy()


def _summary(array: np.ndarray) -> str:
    type = TensorType(array.dtype, array.shape)
    if array.size <= 8:
        return f"{type} = {' '.join(np.array2string(array, precision=6, separator=', ').split())}"
    with np.errstate(all="ignore"):
        return f"{type} from {array.min():.6g} to {array.max():.6g}, mean {array.mean(dtype=float):.6g}"
