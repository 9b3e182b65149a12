"""`refrt suite`."""

from __future__ import annotations

import fnmatch
from pathlib import Path

import click

from refrt import oracle
from refrt.cli.errors import BadInput, writing
from refrt.cli.judging import progress_bar
from refrt.cli.options import NewFolder
from refrt.oracle.generation import FLOATS


@click.command("suite")
@click.argument("folder", type=NewFolder())
@click.option("--only", metavar="PATTERN", default="*", help="The cases to write, such as 'matmul-*'.")
@click.option("--dtype", type=click.Choice(FLOATS), default="float32", show_default=True)
def command(folder: Path, only: str, dtype: str) -> None:
    """Write the conformance suite into FOLDER: models, inputs, expected results and tolerances."""
    if not (names := fnmatch.filter(oracle.CASES, only)):
        raise BadInput(f"no case matches {only!r}. They have names like {oracle.CASES[0]!r}.")
    with writing(folder), progress_bar() as bar:
        written = list(bar.track(oracle.export_suite(folder, names, dtype), description="Writing"))
    click.echo(f"Wrote {len(written)} cases to {folder}")
