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

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("REFRT_CACHE_DIR") or platformdirs.user_cache_dir("refrt")) / "kernels"


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned earlier for this key and this version of the package."""
    name = hashlib.sha256(_package_digest() + key.encode()).hexdigest()
    path = folder() / name
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        content = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == _checksum(name, content):
            return content
    content = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(_checksum(name, content) + content)
        draft.replace(path)  # Atomic: a reader sees all of the file or none of it.
    return content


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@functools.cache
def _package_digest() -> bytes:
    """Generated code calls functions of this package, so a change to them must change every name."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
