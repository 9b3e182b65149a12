"""What the oracle asks of the thing that it judges."""

from __future__ import annotations

import importlib.metadata
import os
import pkgutil
import runpy
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refrt.ir import Node, Program, Region, Value
from refrt.ops.control import Call
from refrt.ops.marks import Mark
from refrt.oracle.precision import FORMATS, Arithmetic
from refrt.oracle.walking import InOrder
from refrt.passes.rewrite import Rewriter

TIMEOUT = 120.0
"""The seconds after which a run is called a hang."""
ENTRY_POINTS = "refrt.backends"
BUILT_IN = {
    "numba": "refrt.oracle.adapters.own:Numba",
    "reference": "refrt.oracle.adapters.own:Reference",
    "paddle": "refrt.oracle.adapters.paddle:Paddle",
    "onnxruntime": "refrt.oracle.adapters.onnxruntime:OnnxRuntime",
}


class Unsupported(Exception):
    """A backend raises this to decline a program. That is no fault."""


class Crash(Exception):
    """The process that ran the backend died."""


class Hang(Exception):
    """The backend did not answer in time."""


class Backend:
    """Anything that runs a program. Only `run` is required."""

    ops: Collection[str] | None = None
    """The names of the ops that it has, or None for all. It gets the body of a composite that it lacks."""
    dtypes: Collection[str] | None = None
    expected_failures: Mapping[str, str] = {}
    """For the name of an op that is known to be wrong, the reason."""
    precision = "float32"
    """What it really holds float32 values in: also `"tfloat32"`, `"float16"` or `"bfloat16"`."""
    accumulator = "float32"
    """What its ops work in, when their results are narrower than float32."""
    differentiates = False
    """Whether it has `gradients`. If not, it is given refrt's backward program to `run`."""
    reads_files = False
    """Whether it has `run_model`."""
    is_isolated = False
    """Whether it already does its work in another process, and gives up after `self.timeout` seconds."""
    last_words_to_decline: Sequence[str] = ()
    """If its process dies after printing one of these, the program was unsupported, and it is no crash."""
    found_as: str | None = None

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def source(self) -> str:
        """An expression for it, to put in a reproducer's test. Override it if yours takes arguments."""
        kind = type(self)
        module = os.path.abspath(sys.argv[0]) if kind.__module__ == "__main__" else kind.__module__
        return f"oracle.find_backend({self.found_as or f'{module}:{kind.__qualname__}'!r})"

    def run(self, program: Program, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """The results, from one array for each argument."""
        raise NotImplementedError(f"{self.name} must define run(program, arrays)")

    def gradients(
        self, program: Program, arrays: Sequence[np.ndarray], seeds: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        """The arguments' gradients, from those of the results. Both leave out what is `stop_gradient`."""
        raise NotImplementedError(f"{self.name} must define gradients(program, arrays, seeds)")

    def run_model(self, prefix: Path, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """The results of the model that is saved as `<prefix>.json` and `<prefix>.pdiparams`."""
        raise NotImplementedError(f"{self.name} must define run_model(prefix, inputs)")


class Stepwise(Backend):
    """A backend that is written one op at a time. Override `compute`, and leave the rest to NumPy."""

    def run(self, program: Program, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return _Steps(self).run(program.body, arrays)

    def compute(self, node: Node, operands: list[np.ndarray]) -> list[np.ndarray]:
        """One node's results. The nodes in a branch, a loop or a composite's body come back through here."""
        return InOrder.run_node(_Steps(self), node, operands)


class _Steps(InOrder):
    def __init__(self, owner: Stepwise) -> None:
        super().__init__()
        self.owner = owner

    def run_node(self, node: Node, operands: list[Any]) -> list[Any]:
        results = self.owner.compute(node, operands)
        if not isinstance(results, list | tuple) or len(results) != len(node.results):
            raise TypeError(f"compute must return a list of {len(node.results)} array(s) for {node.name}")
        return [np.asarray(y) if isinstance(y, np.generic) else y for y in results]


def find_backend(backend: Backend | type[Backend] | str) -> Backend:
    """From an instance, a class, a name, an entry point, `package.module:Class` or `file.py:Class`."""
    found: Any = _resolve(backend) if isinstance(backend, str) else backend
    if isinstance(found, type) and issubclass(found, Backend):
        found = found()
    if not isinstance(found, Backend):
        raise ValueError(f"{backend!r} is no backend; derive it from refrt.oracle.Backend")
    if type(found).run is Backend.run:
        raise ValueError(f"{found.name} must define run(program, arrays)")
    if isinstance(found.ops, str) or isinstance(found.dtypes, str):
        raise ValueError(f"the ops and the dtypes of {found.name} must each be a list of names")
    for format in (found.precision, found.accumulator):
        if format not in FORMATS:
            raise ValueError(f"{found.name} computes in {format!r}, which is none of {', '.join(FORMATS)}")
    if isinstance(backend, str):
        found.found_as = os.path.abspath(backend) if ".py:" in backend else backend
    return found


def _resolve(name: str) -> Any:
    installed = {entry.name: entry.value for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)}
    known = installed | BUILT_IN
    path = known.get(name, name)
    module, _, attribute = path.rpartition(":")
    if not module:
        raise ValueError(f"unknown backend {name!r}; give {', '.join(sorted(known))} or module:Class")
    try:
        if module.endswith(".py"):
            sys.path.append(os.path.dirname(os.path.abspath(module)))  # For the file's neighbours.
            return runpy.run_path(os.path.abspath(module))[attribute]
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, KeyError, OSError) as error:
        raise ValueError(f"cannot load the backend {name!r}: {type(error).__name__}: {error}") from error


def arithmetic_of(backend: Backend) -> Arithmetic:
    return Arithmetic(backend.precision, backend.accumulator)


def fitted(program: Program, backend: Backend) -> Program:
    """The program in the backend's own ops. Raises `Unsupported` if that cannot be done."""
    if backend.ops is not None:
        program = _Fitter(backend.ops).program(program)
    if backend.dtypes is not None and (others := _dtypes(program.body) - {*backend.dtypes}):
        raise Unsupported(f"it does not declare the dtype {min(others)}")
    return program


class _Fitter(Rewriter):
    def __init__(self, ops: Collection[str]) -> None:
        super().__init__()
        self.ops = ops

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        if isinstance(node.op, Call):
            if node.name in self.ops:
                return self.builder.copy(node, operands).results
            return self.region(node.regions[0], operands)
        if node.name in self.ops or node.op.is_constant:
            return super().node(node, operands)
        if isinstance(node.op, Mark):
            return operands[:1]
        raise Unsupported(f"it does not declare the op {node.name}")


def _dtypes(region: Region) -> set[str]:
    values = [*region.arguments, *(result for node in region.walk() for result in node.results)]
    # Conditions, sizes and positions are part of every program's machinery.
    return {value.type.dtype.name for value in values if value.type.is_float or value.type.rank}
