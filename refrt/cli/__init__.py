"""The `refrt` command. Each subcommand is `command` in the module of its name, imported when it is used."""

from __future__ import annotations

import importlib

import click

COMMANDS = {
    "demo": "Convert, train, check and draw a small model.",
    "explain": "Write one HTML page that follows a program from source to kernels.",
    "draw": "Draw a program as SVG, PNG, PDF or DOT.",
    "run": "Run a saved model.",
    "check": "Compare a backend with the reference, and find the first wrong op.",
    "fuzz": "Check a backend on generated programs.",
    "suite": "Write the conformance suite as plain files.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"refrt.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="refrt")
def main() -> None:
    """A readable reference runtime for Paddle's dynamic-to-static system.

    Exit codes: 0 fine, 1 a check found a difference, 2 bad input.
    """
