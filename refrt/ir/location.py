"""Where in the user's code something came from."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import sysconfig
from types import FrameType
from typing import NamedTuple

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# The demo model lives inside the package, but plays the part of a user's file.
_USER_FOLDER = os.path.join(PACKAGE_FOLDER, "examples")
_COMMAND_FOLDER = os.path.join(PACKAGE_FOLDER, "cli")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_NUMERIC_PACKAGE = re.compile(r"[\\/](site|dist)-packages[\\/](numpy|scipy)[\\/]")


class Location(NamedTuple):
    file: str = "<unknown>"
    line: int = 0
    function: str = ""
    layer: str = ""
    """The path of the Layer that was running, such as `encoder.0.linear1`."""

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        """The two lines that a traceback would show."""
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{heading}\n    {self.text}" if self.text else heading


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    """Any code is, except that of refrt, NumPy, SciPy and the standard library."""
    if file.startswith(PACKAGE_FOLDER):
        return file.startswith(_USER_FOLDER)
    is_standard = file.startswith(("<frozen", _STANDARD_LIBRARY)) and "-packages" not in file
    return not is_standard and not _NUMERIC_PACKAGE.search(file)


def user_location(layer: str = "") -> Location:
    """The innermost frame of the calling thread that is the user's."""
    frame: FrameType | None = sys._getframe(1)
    # Whatever called the command line is none of the user's either.
    while frame is not None and not frame.f_code.co_filename.startswith(_COMMAND_FOLDER):
        code = frame.f_code
        if is_users(code.co_filename):
            return Location(code.co_filename, frame.f_lineno or 0, code.co_name, layer)
        frame = frame.f_back
    return Location(layer=layer)
