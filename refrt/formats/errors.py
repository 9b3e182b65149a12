"""What is raised about a file that cannot be used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LFS_POINTER = b"version https://git-lfs"


class ModelError(ValueError):
    """A file is damaged, or holds something that refrt cannot use. The text names the file and the cause."""


@contextmanager
def blamed_on(path: Path, doing: str = "") -> Iterator[None]:
    """Turn whatever a file's contents provoke into one `ModelError`."""
    try:
        yield
    except ModelError:
        raise
    except RecursionError:
        raise ModelError(f"{path}: {doing}it is nested too deeply") from None
    except KeyError as error:
        raise ModelError(f"{path}: {doing}{error!s:.80} is missing or unknown") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        NotImplementedError,
    ) as error:
        raise ModelError(f"{path}: {doing}{error}") from error


def expect[T](value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{what} must be of type {kind.__name__}, not {value!r:.40}")
    return value


def refuse_lfs_pointer(head: bytes) -> None:
    if head.startswith(LFS_POINTER):
        raise ValueError("it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
