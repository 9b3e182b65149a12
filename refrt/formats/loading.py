"""Finding and reading the files of one model."""

from __future__ import annotations

import json
import os
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refrt.formats import extras, reader
from refrt.formats.document import Variable, parse, read_json
from refrt.formats.errors import ModelError, blamed_on, expect
from refrt.formats.extras import Extras
from refrt.formats.method import Method
from refrt.formats.weights import checksum, read_weights

StrPath = str | os.PathLike[str]


@dataclass
class Model:
    methods: dict[str, Method]
    arrays: dict[str, np.ndarray]
    """By name. Methods that use one name share that parameter."""

    def array(self, name: str, variable: Variable) -> np.ndarray:
        """A weight that is missing has NaN for every number, and takes no memory."""
        if name in self.arrays:
            return self.arrays[name]
        assert variable.type is not None
        blank = np.array(np.nan if variable.type.is_float else 0, variable.type.dtype)
        return np.broadcast_to(blank, [size or 0 for size in variable.type.shape])


def files_of(prefix: Path, method: str = "forward") -> tuple[Path, Path]:
    stem = prefix if method == "forward" else f"{prefix}.{method}"
    return Path(f"{stem}.json"), Path(f"{stem}.pdiparams")


def fingerprint(program: Any) -> int:
    """A checksum of Paddle's part of a file, which re-indenting it or writing 1 for 1.0 does not change."""
    plain = json.loads(json.dumps(program), parse_int=float)
    return zlib.crc32(
        json.dumps(plain, sort_keys=True).replace("-0.0,", "0.0,").replace("-0.0}", "0.0}").encode()
    )


def read_model(path: StrPath, with_extras: bool = True) -> Model:
    """`path` is a prefix, a `.json` file, or a folder that holds one model."""
    prefix = find_prefix(Path(path))
    model = Model({}, {})
    first = "forward" if files_of(prefix)[0].is_file() else _methods_beside(prefix)[0]
    seal = _add_method(model, prefix, first, with_extras)
    with blamed_on(files_of(prefix, first)[0]):
        names = (
            [expect(name, str, "a method") for name in seal["methods"]] if seal else _methods_beside(prefix)
        )
        if not all(name.isidentifier() for name in names):
            raise ValueError(f"{names} are not the names of methods")
    if seal and seal["method"] != first:  # The prefix is that of one method of a larger model.
        return model
    for name in names:
        if name != first and (_add_method(model, prefix, name, with_extras) or {}).get("save") != seal.get(
            "save"
        ):
            raise ModelError(
                f"{files_of(prefix, name)[0]}: it was not saved with {files_of(prefix, first)[0].name}; "
                "a save may have been interrupted"
            )
    return model


def _add_method(model: Model, prefix: Path, name: str, with_extras: bool) -> dict[str, Any]:
    """Returns what ties the file to the others of its save, which is nothing if Paddle wrote it."""
    program, weights = files_of(prefix, name)
    raw = read_json(program)
    document = parse(raw, program)
    with blamed_on(program, f'under the key "{extras.KEY_NAME}", '):
        own = _own_part(raw, program)
        decoded = Extras.decoded(own, document) if own and with_extras else None
        seal = {key: own["seal"][key] for key in ("save", "method", "methods", "weights")} if own else {}
    if decoded is None:
        reader.check_ops(document)
    types = {key: variable.type for key, variable in document.parameters.items() if variable.type}
    is_missing = bool(types) and not weights.exists()
    model.methods[name] = Method(document, decoded, weights if is_missing else None)
    arrays = read_weights(weights, types) if types and not is_missing else {}
    if arrays and seal and checksum(arrays) != seal["weights"]:
        raise ModelError(
            f"{weights}: these are not the weights that were saved with {program.name}; "
            "the file is damaged or was replaced, or a save was interrupted"
        )
    for key, array in arrays.items():
        known = model.arrays.setdefault(key, array)
        if (known.dtype, known.shape) != (array.dtype, array.shape):
            raise ModelError(f"{weights}: `{key}` has another type in another method")
    return seal


def _own_part(raw: dict[str, Any], path: Path) -> Any:
    own = raw.get(extras.KEY_NAME)
    if own is None:
        return None
    if own["version"] != extras.VERSION:
        raise ValueError(
            f"it has version {own['version']!r:.20}, and this release reads {extras.VERSION}; upgrade refrt"
        )
    if own["seal"]["program"] != fingerprint(raw["program"]):
        warnings.warn(
            f"{path} was edited after refrt saved it, so it loads as Paddle's own files do", stacklevel=6
        )
        return None
    return own


def find_prefix(path: Path) -> Path:
    if (
        path.suffix in (".json", ".pdiparams", ".pdmodel")
        and path.is_file()
        and not files_of(path)[0].is_file()
    ):
        path = path.with_suffix("")
    if files_of(path)[0].is_file() or _methods_beside(path):
        return path
    if path.is_dir():
        stems = {file.stem for file in path.glob("*.json") if _is_program(file)}
        models = sorted(stem for stem in stems if stem.rpartition(".")[0] not in stems)
        if len(models) > 1:
            raise ModelError(f"{path}: it holds several models ({', '.join(models)}); name one by its prefix")
        if candidates := models or sorted(
            file.stem for file in [*path.glob("*.pdmodel"), *path.glob("*.pdiparams")]
        ):
            return find_prefix(path / candidates[0])
        raise FileNotFoundError(f"{path} holds no saved model")
    if Path(f"{path}.pdmodel").is_file():
        raise ModelError(
            f"{path}.pdmodel: it is a program of Paddle 2, and refrt reads the .json programs of Paddle 3; "
            "export the model again with Paddle 3"
        )
    raise FileNotFoundError(f"there is no saved model at {path}: {files_of(path)[0]} does not exist")


def _methods_beside(prefix: Path) -> list[str]:
    """As in Paddle, any program called `<prefix>.<word>.json` is a method."""
    start = f"{prefix.name}."
    files = [file for file in prefix.parent.glob("*.json") if prefix.name and file.stem.startswith(start)]
    names = [file.stem.removeprefix(start) for file in files if _is_program(file)]
    return sorted(name for name in names if name.isidentifier())


def _is_program(path: Path) -> bool:
    """A model's folder often holds other JSON files too. Paddle's programs start with their header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"base_code" in file.read(4096).replace(b"\0", b"")
