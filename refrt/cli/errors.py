"""Bad input ends a command with one message and exit code 2."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from refrt.ir.location import Location, is_users

DIFFERENCE_FOUND = 1
"""The exit code of a check that fails."""


class BadInput(click.ClickException):
    exit_code = 2


@contextmanager
def blamed_on_input(problem: str) -> Iterator[None]:
    """For work on the user's code or files, where any exception is news about them and not about refrt."""
    try:
        yield
    except click.ClickException:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"{problem}.\n{describe(error)}") from error


def describe(error: BaseException) -> str:
    """An exception's own words, with the line of the user's script that it came from."""
    text = "".join(traceback.format_exception_only(error)).rstrip().removeprefix(f"{type(error).__module__}.")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_script(frame.filename)]
    if not frames or '  File "' in text:
        return text
    return f"{text}\n{Location(frames[-1].filename, frames[-1].lineno or 0, frames[-1].name)}"


def _is_script(file: str) -> bool:
    is_library = file.startswith(("<", os.path.dirname(os.__file__))) or "site-packages" in file
    return is_users(file) and file.endswith(".py") and not is_library


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror or error}.") from error
