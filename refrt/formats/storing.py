"""Writing files so that a failure loses nothing, or at least never goes unnoticed."""

from __future__ import annotations

import json
import os
import secrets
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refrt.formats import extras
from refrt.formats.document import MAX_BYTES, VERSION, parse, read_json
from refrt.formats.errors import ModelError
from refrt.formats.extras import Extras
from refrt.formats.loading import StrPath, files_of, fingerprint
from refrt.formats.weights import checksum, records
from refrt.formats.writer import paddle_program, unique_names
from refrt.ir import Program


@dataclass
class Export:
    """One method, ready to be written."""

    program: Any
    """Paddle's part of the file."""
    arrays: Mapping[str, np.ndarray]
    extras: Extras | None = None


def write_program(prefix: StrPath, program: Program, arrays: Sequence[np.ndarray]) -> None:
    """Write any program as Paddle's own files. `arrays` has one entry per `parameter` argument."""
    arguments = program.arguments("parameter")
    names = unique_names([argument.name or "parameter" for argument in arguments])
    named = dict(zip(names, arrays, strict=True))
    frozen = {name for name, argument in zip(names, arguments) if argument.stop_gradient}
    write_model(prefix, {"forward": Export(paddle_program(program, names, named, frozen), named)})


def write_model(path: StrPath, methods: Mapping[str, Export], trainable: bool = True) -> None:
    """Programs replace the old ones before weights do, and each names its weights and its save by checksum.

    So whenever this is interrupted, loading finds the old model, the new one, or a mismatch.
    """
    if not os.path.basename(path) or os.path.basename(path) in (".", ".."):
        raise ValueError(
            f"the path must end in a prefix for the files' names, as in `folder/model`, not {path!r}"
        )
    prefix = Path(path)
    sums = {name: (fingerprint(export.program), checksum(export.arrays)) for name, export in methods.items()}
    seal = {"save": zlib.crc32(repr(sums).encode()), "methods": list(methods)}
    programs, weights = {}, {}
    for name, export in methods.items():
        program, parameters = files_of(prefix, name)
        raw = {
            "base_code": {"magic": "pir", "trainable": trainable, "version": VERSION},
            "program": export.program,
        }
        if export.extras:
            own = seal | {"method": name, "program": sums[name][0], "weights": sums[name][1]}
            raw[extras.KEY_NAME] = export.extras.encoded() | {"seal": own}
        programs[program] = [_loadable(raw, program)]
        if export.arrays:
            weights[parameters] = records(export.arrays)
    earlier = [file for name in _methods_saved_at(prefix) for file in files_of(prefix, name)]
    replace_files(programs | weights)
    for stale in {*earlier} - {*programs, *weights}:  # Paddle would take them for methods of the new model.
        stale.unlink(missing_ok=True)


def _loadable(raw: dict[str, Any], path: Path) -> bytes:
    """Never write what the reader's limits would refuse."""
    parse(raw, path)
    data = json.dumps(raw, separators=(",", ":"), sort_keys=True, allow_nan=False).encode()
    if len(data) > MAX_BYTES:
        raise ModelError(
            f"{path}: the program would have {len(data):,} bytes, and may have at most {MAX_BYTES:,}"
        )
    return data


def _methods_saved_at(prefix: Path) -> list[str]:
    """Those of the model that refrt last saved here. No other file is ours to remove."""
    with suppress(OSError, ModelError, LookupError, TypeError):
        seal = read_json(files_of(prefix)[0])[extras.KEY_NAME]["seal"]
        return [name for name in seal["methods"] if str.isidentifier(name) and seal["method"] == "forward"]
    return []


def replace_files(contents: Mapping[Path, Iterable[Any]]) -> None:
    """Write every file under another name, and only then rename them, in order."""
    drafts = {path.resolve(): pieces for path, pieces in contents.items()}
    names = {path: path.with_name(f".{secrets.token_hex(8)}.tmp") for path in drafts}
    try:
        for path, pieces in drafts.items():
            if path.is_dir():
                raise IsADirectoryError(f"cannot write {path}: it is a folder")
            if path.parent.is_file():
                raise NotADirectoryError(f"cannot write {path}: {path.parent} is a file")
            path.parent.mkdir(parents=True, exist_ok=True)
            with names[path].open("xb") as file:
                if path.exists():
                    names[path].chmod(path.stat().st_mode)
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in names.items():
            draft.replace(path)
    finally:
        for draft in names.values():
            with suppress(OSError):
                draft.unlink()
