"""Pointing a run-time error at the user's line."""

from __future__ import annotations

from refrt.ir import Location

_HEADING = "The converted program was running this line:\n"


def blame[Error: BaseException](error: Error, location: Location) -> Error:
    """Add the line as a note, so the error keeps eager's type and message. The innermost line wins."""
    if location.line and not any(note.startswith(_HEADING) for note in getattr(error, "__notes__", ())):
        error.add_note(f"{_HEADING}{location}")
    return error
