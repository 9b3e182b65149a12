"""The bar that a slow compilation shows."""

import io

import pytest

from refrt_kernels import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "moment", "shows"), [(Terminal, 0, True), (Terminal, 1000, False), (io.StringIO, 0, False)]
)
def test_it_shows_only_on_a_terminal_and_only_after_a_moment(monkeypatch, stream, moment, shows):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", written := stream())
    monkeypatch.setattr(progress, "MOMENT", moment)
    assert list(progress.with_progress(iter("abcd"), 4)) == list("abcd")
    assert ("25%" in written.getvalue()) == shows
