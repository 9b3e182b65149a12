"""How conversion stops."""

from __future__ import annotations

from typing import NoReturn

from refrt.ir import Location, user_location


class ConversionError(Exception):
    """The function cannot be one program that gives eager's answer."""

    __module__ = "refrt.jit"


class Unreachable(BaseException):
    """The code being traced has certainly raised by now, so what follows it never runs."""


ESCAPES = (ConversionError, Unreachable, RecursionError)
"""These belong to the converter. The user's `except` clauses never see them."""
RAISED = (Exception, SystemExit)
"""What the user's code may raise on some runs only."""


def refusal(problem: str, remedy: str, at: Location | None = None) -> ConversionError:
    return ConversionError(f"{problem}\n{at or user_location()}\nTo fix it, {remedy}.")


def refuse(problem: str, remedy: str, at: Location | None = None) -> NoReturn:
    raise refusal(problem, remedy, at)
