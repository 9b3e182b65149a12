"""Compiled kernels on disk, named by a hash of everything that went into them.

Nothing is ever updated in place, so processes can share the folder without locks, and it is
always safe to delete. The cache only saves time: if it is damaged or read-only, kernels are compiled.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

import platformdirs

MAX_FILES = 20_000
"""A kernel takes a few kilobytes. Past this many, the older half is deleted."""
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("REFRT_CACHE_DIR") or platformdirs.user_cache_dir("refrt")) / "kernels"


def cached(target: str, key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned earlier for this key and this version of the target's code."""
    name = _name(target, key)
    path = folder() / name
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        content = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == _checksum(name, content):
            return content
    content = _with_room(build)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _trim(path.parent)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(_checksum(name, content) + content)
        draft.replace(path)  # Atomic: a reader sees all of the file or none of it.
    return content


def _with_room(build: Callable[[], bytes]) -> bytes:
    """CPython maps a new piece of stack whenever a call outgrows the last, and unmaps it on return.

    A compiler whose recursion hovers at such an edge takes three times as long. This function's
    frame is made so large that the piece it gets has room for all the calls inside it.
    """
    return build()


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 16)


def is_cached(target: str, key: str) -> bool:
    return os.path.exists(folder() / _name(target, key))


def _name(target: str, key: str) -> str:
    return hashlib.sha256(_code_digest(target) + key.encode()).hexdigest()


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@functools.cache
def _trim(folder: Path) -> None:
    """Once in a process is often enough."""
    files = list(folder.glob("[0-9a-f]" * 2 * _DIGEST_BYTES))
    if len(files) > MAX_FILES:
        for file in sorted(files, key=os.path.getmtime)[: -MAX_FILES // 2]:
            file.unlink(missing_ok=True)


@functools.cache
def _code_digest(target: str) -> bytes:
    """Generated code calls functions of this package, so a change to them must change every name."""
    package = Path(__file__).parent
    files = sorted([*package.glob("*.py"), *(package / target).rglob("*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
