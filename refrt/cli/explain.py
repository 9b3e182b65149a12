"""`refrt explain`."""

from __future__ import annotations

from pathlib import Path

import click

import refrt_viz
from refrt.cli.collector import never_collected
from refrt.cli.errors import BadInput, writing
from refrt.cli.options import OutputFile, input_option
from refrt.cli.target import open_target
from refrt.jit import Lowered
from refrt.jit.input_spec import InputSpec


@click.command("explain")
@click.argument("target")
@input_option
@click.option(
    "-o", "--output", type=OutputFile(), default="refrt-explain.html", show_default=True, help="The page."
)
@never_collected()
def command(target: str, specs: list[InputSpec], output: Path) -> None:
    """Write one offline page that follows TARGET from source to kernels.

    TARGET is a saved model, or file.py:name with one --input per argument.
    """
    opened = open_target(target, specs)
    write_page(opened.lowered, opened.title, output)
    click.echo(f"Wrote {output}")


def write_page(lowered: Lowered, title: str, path: Path) -> None:
    try:
        page = refrt_viz.explain(lowered, title)
    except refrt_viz.LayoutError as error:
        raise BadInput(str(error)) from error
    with writing(path):
        path.write_text(page, encoding="utf-8")
