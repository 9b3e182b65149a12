"""What the commands of the oracle share."""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import refrt_viz
from refrt import oracle
from refrt.cli.errors import BadInput, blamed_on_input, writing
from refrt.cli.options import NewFolder, OutputFile, Seconds, device_option
from refrt.oracle.adapters.own import Numba
from refrt.oracle.backend import TIMEOUT
from refrt.oracle.precision import FORMATS

_OPTIONS = (
    click.option(
        "--backend",
        "name",
        metavar="NAME",
        help="numba, reference, paddle, onnxruntime, an entry point, module:Class or file.py:Class.",
    ),
    click.option(
        "--command", "template", metavar="TEXT", help="A command with {model}, {inputs} and {outputs} in it."
    ),
    device_option,
    click.option(
        "--precision", type=click.Choice([*FORMATS]), help="What the backend really holds float32 values in."
    ),
    click.option("--gradients/--no-gradients", default=True, help="Check the gradients too, by default."),
    click.option("--shrink/--no-shrink", default=True, help="Make reproducers minimal, by default."),
    click.option(
        "--timeout",
        type=Seconds(),
        default=TIMEOUT,
        show_default=True,
        help="Seconds before a run is called a hang.",
    ),
    click.option("--json", "json_file", type=OutputFile(), help="Write the report here as JSON."),
    click.option("-o", "--output", "folder", type=NewFolder(), help="A new folder for the reproducers."),
)


def judging_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets `backend`, `gradients`, `shrink`, `timeout`, `json_file` and `folder`."""

    @functools.wraps(command)
    def with_backend(name: str, template: str, device: str, precision: str | None, **others: Any) -> None:
        command(backend=_backend(name, template, device, precision), **others)

    return functools.reduce(lambda function, option: option(function), reversed(_OPTIONS), with_backend)


def _backend(name: str | None, template: str | None, device: str, precision: str | None) -> oracle.Backend:
    if (name is None) == (template is None):
        raise BadInput("give either --backend or --command.")
    if device != "cpu" and name != "numba":
        raise BadInput("--device is only for --backend numba.")
    sys.path.append(os.getcwd())  # So that module:Class finds a module in this folder.
    with blamed_on_input("cannot use this backend"):
        if name is None:
            backend: oracle.Backend = oracle.Command(str(template))
        else:
            backend = Numba(device) if name == "numba" else oracle.find_backend(name)
    backend.precision = precision or backend.precision
    return backend


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def write_json(path: Path | None, text: str) -> None:
    if path is not None:
        with writing(path):
            path.write_text(text + "\n", "utf-8")


def write_finding(report: oracle.Report, folder: Path) -> None:
    """The reproducer, a picture of it, and a picture of the whole program with the wrong node marked."""
    finding = report.finding
    assert finding is not None
    with writing(folder):
        oracle.write_reproducer(report, folder)
        for name, case in (("reproducer", finding.reproducer), ("report", finding.case)):
            try:
                picture_of(finding, case).save(folder / f"{name}.svg")
            except refrt_viz.LayoutError as error:
                click.echo(f"There is no {name}.svg: {error}", err=True)
    click.echo(f"Wrote the reproducer to {folder}")


def picture_of(finding: oracle.Finding, case: oracle.Case) -> refrt_viz.Picture:
    nodes = list(case.program.body.walk())
    wrong = [finding.node] if finding.node in nodes else list(filter(finding.is_culprit, nodes))[-1:]
    heading = ", ".join([finding.title, *map(str, reversed(finding.trail if case is finding.case else ()))])
    program, excess = replace(case.program, name=heading), finding.failure.excess
    number, label = (excess, "error / tolerance") if math.isfinite(excess) else (1, "faults")
    try:
        return refrt_viz.draw(program, colour_by=dict.fromkeys(wrong, number) or None, colour_label=label)
    except refrt_viz.NothingToDraw:  # A constant has no box to colour. The heading still names it.
        return refrt_viz.draw(program)
