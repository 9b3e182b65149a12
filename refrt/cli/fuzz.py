"""`refrt fuzz`."""

from __future__ import annotations

import sys
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from refrt import oracle
from refrt.cli.errors import DIFFERENCE_FOUND, BadInput, blamed_on_input
from refrt.cli.judging import judging_options, progress_bar, write_finding, write_json
from refrt.oracle.generation import FLOATS

INTERRUPTED = 130


@click.command("fuzz")
@click.option(
    "--count", type=click.IntRange(min=1), default=100, show_default=True, help="How many programs."
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The first one's seed."
)
@click.option("--jobs", type=click.IntRange(1, 1024), default=1, show_default=True, help="Local processes.")
@click.option("--dask", "address", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
@click.option(
    "--dtype",
    "dtypes",
    type=click.Choice(FLOATS),
    multiple=True,
    help="The programs' float type. Repeat it for several.",
)
@judging_options
def command(
    address: str | None, dtypes: tuple[str, ...], json_file: Path | None, folder: Path | None, **options: Any
) -> None:
    """Check a backend on generated programs. After Ctrl-C it reports on those that have finished."""
    if address and options["jobs"] > 1:
        raise BadInput("give either --jobs or --dask.")
    campaign, is_complete = oracle.Campaign(options["backend"]), False
    with ExitStack() as stack, blamed_on_input("cannot fuzz this backend"):
        executor = _cluster(stack, address) if address else None
        bar = stack.enter_context(progress_bar())
        task = bar.add_task("Fuzzing", total=options["count"])

        def advance(so_far: oracle.Campaign) -> None:
            nonlocal campaign
            campaign, done, count = so_far, len(so_far.trials), options["count"]
            if so_far.trials[-1].report:
                bar.update(task, description=f"Fuzzing ({len(so_far.groups)} found)")
            bar.advance(task)
            if bar.disable and done % max(count // 10, 10) == 0:  # A log gets a few lines instead of a bar.
                click.echo(f"{done} of {count} programs, {len(so_far.groups)} found", err=True)

        try:
            oracle.fuzz(executor=executor, progress=advance, dtypes=dtypes or None, **options)
            is_complete = True
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
    click.echo(campaign)
    write_json(json_file, campaign.to_json())
    for number, group in enumerate(campaign.groups if folder else (), 1):
        write_finding(group.report, path := Path(str(folder), f"finding-{number}"))
        (path / "source.py").write_text(group.generated.source, "utf-8")
    if is_complete and campaign.counts["unsupported"] == len(campaign.trials):
        raise BadInput("nothing was checked, since the backend supports none of the programs.")
    sys.exit(DIFFERENCE_FOUND if not campaign.ok else 0 if is_complete else INTERRUPTED)


def _cluster(stack: ExitStack, address: str) -> Executor:
    with blamed_on_input(f"cannot reach a Dask cluster at {address} (it needs refrt[dask])"):
        from distributed import Client

        return stack.enter_context(Client(address, timeout=10, set_as_default=False)).get_executor(pure=False)
