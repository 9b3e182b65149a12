"""`refrt draw`."""

from __future__ import annotations

from pathlib import Path

import click

import refrt_viz
from refrt.cli.collector import never_collected
from refrt.cli.errors import BadInput, writing
from refrt.cli.options import OutputFile, Seconds, input_option
from refrt.cli.target import Target, open_target
from refrt.ir import Program
from refrt.jit import Lowered
from refrt.jit.input_spec import InputSpec
from refrt_viz.picture import FORMATS, TIMEOUT


@click.command("draw")
@click.argument("target")
@input_option
@click.option("-o", "--output", type=OutputFile(), required=True, help="A .svg, .png, .pdf or .dot file.")
@click.option(
    "--view", type=click.Choice(refrt_viz.VIEWS), help="Forward, or with --against the diff, by default."
)
@click.option("--stage", metavar="NAME", help="Draw the program after this pass, such as traced or fused.")
@click.option("--against", metavar="TARGET|STAGE", help="The earlier program of a diff.")
@click.option("--depth", type=click.IntRange(min=0), help="How many levels of Layers and regions to open.")
@click.option("--focus", metavar="LAYER|FIRST-LAST", help="Draw only this Layer, or this range of ops.")
@click.option("--repeats/--no-repeats", default=True, help="Draw repeated blocks once, with a count.")
@click.option("--timeout", type=Seconds(), default=TIMEOUT, help="Seconds for layout.")
@never_collected()
def command(
    target: str,
    specs: list[InputSpec],
    output: Path,
    view: str | None,
    stage: str | None,
    against: str | None,
    depth: int | None,
    focus: str | None,
    repeats: bool,
    timeout: float,
) -> None:
    """Draw TARGET: a saved model, or file.py:name with one --input per argument."""
    if output.suffix.lower().removeprefix(".") not in FORMATS:
        raise BadInput(f"{output} must end in one of {', '.join(f'.{name}' for name in FORMATS)}.")
    if view is not None and (view == "diff") != (against is not None):
        raise BadInput("--view diff, and no other view, needs --against.")
    if stage is not None and view in ("backward", "joint", "pylayer"):
        raise BadInput(f"--stage chooses a forward program, which --view {view} has no use for.")
    opened = open_target(target, specs)
    subject, earlier = _at_stage(opened, stage), None
    names = [f"{opened.title}: {stage}" if stage else opened.title]
    if against is not None and _is_stage(against, opened):
        earlier, names = _at_stage(opened, against), [stage or "forward", against]
    elif against is not None:
        earlier, names = _at_stage(open_target(against, specs), stage), [target, against]
    try:
        picture = refrt_viz.draw(
            subject,
            view,
            against=earlier,
            depth=depth,
            focus=focus,
            repeats=repeats,
            names=names,
            timeout=timeout,
        )
        with writing(output):
            picture.save(output)
    except (refrt_viz.NothingToDraw, refrt_viz.LayoutError) as error:
        raise BadInput(str(error)) from error
    click.echo(f"Wrote {output}")


def _is_stage(word: str, target: Target) -> bool:
    """A word that names no file is taken for a stage, even if it is misspelt."""
    is_file = Path(word).exists() or Path(f"{word}.json").exists()
    return word.isidentifier() and (not is_file or word in target.lowered.stages)


def _at_stage(target: Target, stage: str | None) -> Lowered | Program:
    if stage is None:
        return target.lowered
    if stage not in target.lowered.stages:
        raise BadInput(f"there is no stage {stage!r}. The stages are {', '.join(target.lowered.stages)}.")
    return target.lowered.stages[stage]
