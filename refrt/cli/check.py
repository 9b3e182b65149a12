"""`refrt check`."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from refrt import oracle
from refrt.cli.errors import DIFFERENCE_FOUND, BadInput, blamed_on_input, describe
from refrt.cli.judging import judging_options, progress_bar, write_finding, write_json
from refrt.cli.options import input_option
from refrt.cli.target import Target, open_target, read_inputs
from refrt.formats.loading import find_prefix
from refrt.ir import Type
from refrt.jit.input_spec import InputSpec
from refrt.oracle.precision import Arithmetic
from refrt.oracle.walking import InOrder

UNKNOWN_SIZES = 8, 32, 64, 224
"""Tried in turn for each unknown size but the first, which is taken for a batch."""
LARGE_SAMPLE = 50_000
"""A batch has two samples, or one if a sample has more elements than this."""
INTEGER_LIMITS = 6, 2
"""Integers are often indices, so they are kept small."""


@click.command("check")
@click.argument("target")
@input_option
@click.option("--inputs", "npz", type=click.Path(exists=True, dir_okay=False), help="An .npz file of inputs.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For random inputs, without --inputs.")
@judging_options
def command(
    target: str,
    specs: list[InputSpec],
    npz: str | None,
    seed: int,
    json_file: Path | None,
    folder: Path | None,
    **options: Any,
) -> None:
    """Check a backend on TARGET: a saved model, or file.py:name with one --input per argument."""
    opened = open_target(target, specs)
    with progress_bar() as bar, blamed_on_input(f"cannot check {target}"):
        bar.add_task("Checking", total=None)
        report = oracle.check(_case(opened, npz, seed), **options)
    report.subject = target
    click.echo(report)
    write_json(json_file, report.to_json())
    if report.finding and folder:
        write_finding(report, folder)
    if report.verdict == "unsupported":
        raise BadInput("nothing was checked.")
    sys.exit(0 if report.ok else DIFFERENCE_FOUND)


def _case(target: Target, npz: str | None, seed: int) -> oracle.Case:
    if npz is None:
        return _with_random_inputs(target, seed)
    declared = getattr(getattr(target.static, "forward", target.static), "input_spec", None)
    if not (target.specs or target.is_saved or declared):
        target = replace(target, specs=_specs_in(npz))
    arrays = read_inputs(npz, target.inputs)
    with blamed_on_input(f"cannot convert {target.name} for the inputs in {npz}"):
        return _called(target, arrays)


def _specs_in(npz: str) -> list[InputSpec]:
    with blamed_on_input(f"cannot read {npz} as an .npz file"), np.load(npz, allow_pickle=False) as archive:
        named = [key for key in archive.files if not key.startswith("arr_")]
        keys = named or [f"arr_{k}" for k in range(len(archive.files))]
        return [InputSpec(archive[key].shape, archive[key].dtype, key if named else None) for key in keys]


def _called(target: Target, arrays: Sequence[np.ndarray]) -> oracle.Case:
    case = oracle.Case.of(target.static, *arrays)
    return replace(case, model=find_prefix(Path(target.name)).absolute()) if target.is_saved else case


def _with_random_inputs(target: Target, seed: int) -> oracle.Case:
    types, problems = [value.type for value in target.inputs], []
    sizes = UNKNOWN_SIZES if any(None in type.shape[1:] for type in types) else UNKNOWN_SIZES[:1]
    limits = INTEGER_LIMITS if any(type.dtype.kind in "iu" for type in types) else INTEGER_LIMITS[:1]
    for size, limit in itertools.product(sizes, limits):
        rng = np.random.default_rng(seed)
        try:
            case = _called(target, [_random(rng, type, size, limit) for type in types])
            InOrder()(case.plain(Arithmetic()).program.body, case.arrays)
            return case
        except FileNotFoundError:  # Other inputs would not bring the weights back.
            raise
        except Exception as error:
            problems.append(error)
    raise BadInput(
        f"{target.name} does not run on random inputs; give some with --inputs.\n{describe(problems[0])}"
    )


def _random(rng: np.random.Generator, type: Type, unknown: int, limit: int) -> np.ndarray:
    shape = [unknown if size is None else size for size in type.shape]
    if type.shape[:1] == (None,):
        shape[0] = 1 if math.prod(shape[1:]) > LARGE_SAMPLE else 2
    if type.is_float:
        return np.asarray(rng.standard_normal(shape), type.dtype)
    if not shape:  # Most likely a count or a switch, and 0 would leave code unrun.
        return np.array(limit - 1).astype(type.dtype)
    return rng.integers(0, 2 if type.dtype == bool else limit, shape).astype(type.dtype)
