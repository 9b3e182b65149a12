"""Cases as plain files, which need nothing but Paddle's format and NumPy's to read."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refrt.formats.extras.programs import decode_region, encode_region
from refrt.ir import Program
from refrt.oracle.adapters.files import save
from refrt.oracle.backend import Unsupported, arithmetic_of
from refrt.oracle.case import Case
from refrt.oracle.conformance import CASES, conformance_case
from refrt.oracle.judge import Judge
from refrt.oracle.precision import Arithmetic
from refrt.oracle.report import Report
from refrt.oracle.truth import truth_of

StrPath = str | os.PathLike[str]

TEST = '''"""Fails for as long as the fault in report.txt is there."""

from pathlib import Path

from refrt import oracle


def test_reproducer():
    backend = {backend}
    report = oracle.check(oracle.read_case(Path(__file__).parent), backend=backend, gradients={gradients})
    assert report.verdict == "agrees", str(report)
'''


def write_reproducer(report: Report, folder: StrPath) -> Path:
    """Write a finding into a new or empty folder: model, inputs, expected results, report and pytest file."""
    finding, path = report.finding, Path(folder)
    if finding is None:
        raise ValueError(f"there is nothing to reproduce, since the verdict is {report.verdict!r}")
    _make_empty(path)
    case, arithmetic = finding.reproducer, arithmetic_of(report.backend)
    case = Case(Program.of(case.program.name, case.program.body), case.arrays)
    defining = Judge(report.backend, finding.own_gradients).defining(case)
    _write_case(path, case, defining, arithmetic)
    # Reading Paddle's format back may give other ops than the ones that failed. These are the very same.
    (path / "program.ir").write_text(json.dumps(encode_region(case.program.body)), "utf-8")
    (path / "report.txt").write_text(f"{report}\n", "utf-8")
    (path / "report.json").write_text(report.to_json(), "utf-8")
    test = TEST.format(backend=report.backend.source, gradients=finding.own_gradients)
    name = "".join(c if c.isalnum() else "_" for c in path.resolve().name)  # pytest wants unique names.
    (path / f"test_{name}.py").write_text(test, "utf-8")
    return path


def read_case(folder: StrPath) -> Case:
    """The case that `write_reproducer` wrote."""
    body = decode_region(json.loads((file := Path(folder, "program.ir")).read_text("utf-8")), str(file))
    with np.load(Path(folder, "inputs.npz"), allow_pickle=False) as archive:
        return Case(Program.of("reproducer", body), [archive[f"arr_{k}"] for k in range(len(archive.files))])


def export_suite(folder: StrPath, names: Sequence[str] = CASES, dtype: str = "float32") -> Iterator[Path]:
    """Write each conformance case, and its backward program, into a folder of its own. Yields the folders."""
    _make_empty(Path(folder))
    arithmetic = Arithmetic()
    for name in names:
        try:
            generated = conformance_case(name, dtype)
        except Unsupported:
            continue
        cases = {name: (case := generated.case.plain(arithmetic))}
        if case.is_differentiable:
            cases[f"{name}-gradient"] = case.backward(case.seeds(arithmetic))
        for label, case in cases.items():
            _make_empty(path := Path(folder, label))
            _write_case(path, case, case, arithmetic)
            (path / "source.py").write_text(generated.source, "utf-8")
            yield path


def _make_empty(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise FileExistsError(f"{path} is not empty, and nothing is overwritten")


def _write_case(path: Path, case: Case, defining: Case, arithmetic: Arithmetic) -> None:
    """`defining` is `case` again, or the backward program if it is about the backend's own gradients."""
    try:
        save(path / "model", case.program, case.arrays)
    except Unsupported as reason:
        (path / "no_model.txt").write_text(f"There is no model, because {reason}.\n", "utf-8")
    np.savez(path / "inputs.npz", *case.arrays)
    if seeds := defining.arrays[len(case.arrays) :]:
        np.savez(path / "output_gradients.npz", *seeds)
    results = truth_of(defining.program, defining.arrays, arithmetic).results
    expected: list[Any] = []
    with np.errstate(over="ignore"):
        expected += (
            y.truth.astype(value.type.dtype) for y, value in zip(results, defining.program.body.results)
        )
    np.savez(path / "expected.npz", *expected)
    np.savez(path / "tolerance.npz", *(y.tolerance() + (np.inf if y.is_moot else 0) for y in results))
    (path / "program.txt").write_text(f"{case.program}\n", "utf-8")
