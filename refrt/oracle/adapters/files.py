"""Backends that take programs as Paddle's model files."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from refrt.formats.storing import write_program
from refrt.ir import Program
from refrt.ops.creation import Uniform
from refrt.oracle.backend import Backend, Unsupported


class FileBackend(Backend):
    """Define `run_model`. A saved model is first run from its own files, and not from a rewritten copy."""

    reads_files = True

    def run(self, program: Program, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        with saved(program, arrays) as (prefix, inputs):
            return self.run_model(prefix, inputs)


@contextmanager
def saved(program: Program, arrays: Sequence[np.ndarray]) -> Iterator[tuple[Path, list[np.ndarray]]]:
    """The program as a model in a scratch folder, and the arrays that are left to give it as inputs."""
    with tempfile.TemporaryDirectory(prefix="refrt-") as folder:
        prefix = Path(folder, "model")
        yield prefix, save(prefix, program, arrays)


def save(prefix: Path, program: Program, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    if any(isinstance(node.op, Uniform) for node in program.body.walk()):
        raise Unsupported("it draws random numbers, and a saved model would draw others; use eval mode")
    pairs = list(zip(program.argument_roles, arrays))
    try:
        write_program(prefix, program, [array for role, array in pairs if role == "parameter"])
    except (ValueError, NotImplementedError) as error:
        raise Unsupported(f"it cannot be written in Paddle's format: {error}") from error
    return [array for role, array in pairs if role != "parameter"]
