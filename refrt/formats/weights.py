"""`.pdiparams`: tensors back to back, in the sorted order of their names, which are not stored."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from refrt.formats.errors import LFS_POINTER, blamed_on, refuse_lfs_pointer
from refrt.ir import TensorType, Type

_NAMES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 20: "uint8",
    21: "int8",
}  # fmt: skip
_CODES = {name: code for code, name in _NAMES.items()}

_HEADER = struct.Struct("<IQIi")
"""Three zeros (two versions and a count of LoD levels), then the length of the description."""
_DTYPE_FIELD, _SIZE_FIELD = 0x08, 0x10
_LONGEST_DESCRIPTION = 1024
_ALIGNMENT = 64


def read_weights(path: Path, types: Mapping[str, Type]) -> dict[str, np.ndarray]:
    """Each record must have the type that the program declares, and lie within the file."""
    arrays = {}
    with blamed_on(path), path.open("rb") as file:
        refuse_lfs_pointer(file.read(len(LFS_POINTER)))
        file.seek(0)
        length = path.stat().st_size
        # One block gets huge pages, and page faults are most of the cost of reading.
        free = np.empty(length + _ALIGNMENT * len(types), np.uint8)
        for name in sorted(types):
            found = _read_type(file, name)
            if not types[name].admits(found):
                raise ValueError(
                    f"it has {found} where the program needs `{name}`, a {types[name]}; "
                    "these are the weights of another model"
                )
            size = (found.size or 0) * found.dtype.itemsize
            if (missing := size - (length - file.tell())) > 0:
                raise ValueError(f"it is truncated: `{name}` lacks {missing:,} bytes")
            free = free[-free.ctypes.data % _ALIGNMENT :]
            file.readinto(free[:size].data)
            array, free = free[:size].view(found.dtype).reshape(found.shape), free[size:]  # type: ignore[arg-type]
            arrays[name] = array
            if array.dtype.kind == "b" and _bytes_of(array).max(initial=0) > 1:
                raise ValueError(f"`{name}` holds bools that are neither 0 nor 1")
        if extra := length - file.tell():
            raise ValueError(
                f"{extra:,} bytes follow the program's last parameter; these are the weights of another model"
            )
    return arrays


def _read_type(file: BinaryIO, name: str) -> Type:
    def read(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise ValueError(f"it is truncated, or belongs to a smaller model: it ends before `{name}`")
        return data

    *zeros, length = _HEADER.unpack(read(_HEADER.size))
    numbers = [] if any(zeros) or not 0 < length <= _LONGEST_DESCRIPTION else list(_varints(read(length)))
    fields, values = numbers[::2], numbers[1::2]
    if fields != [_DTYPE_FIELD] + [_SIZE_FIELD] * (len(values) - 1) or values[:1] == []:
        raise ValueError(f"it has no tensor record where `{name}` should start")
    if values[0] not in _NAMES:
        raise ValueError(f"`{name}` has dtype number {values[0]}, which refrt does not have")
    return TensorType(np.dtype(_NAMES[values[0]]), tuple(values[1:]))


def records(arrays: Mapping[str, np.ndarray]) -> Iterator[Any]:
    """The file's bytes, piece by piece, so that no second copy of the weights is ever made."""
    for name in sorted(arrays):
        array = arrays[name]
        description = bytes([_DTYPE_FIELD, _CODES[array.dtype.name]])
        description += b"".join(bytes([_SIZE_FIELD, *_varint(size)]) for size in array.shape)
        yield _HEADER.pack(0, 0, 0, len(description)) + description
        yield _bytes_of(np.ascontiguousarray(array))


def checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """The CRC-32 of the file that holds these arrays."""
    total = 0
    for piece in records(arrays):
        total = zlib.crc32(piece, total)
    return total


def _bytes_of(array: np.ndarray) -> Any:
    return array.reshape(-1).view(np.uint8)


def _varints(data: bytes) -> Iterator[int]:
    """Protobuf's integers: seven bits to a byte, low bits first, and the top bit says that more follow."""
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0


def _varint(number: int) -> Iterator[int]:
    while number >= 0x80:
        yield number & 0x7F | 0x80
        number >>= 7
    yield number
