"""Any program that reads a model and an `.npz` file, and writes an `.npz` file."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refrt.oracle.adapters.files import FileBackend
from refrt.oracle.backend import TIMEOUT, Crash, Hang, Unsupported
from refrt.oracle.worker import how_it_ended, kill_group, last_lines

DECLINED = 77
"""The exit status with which a command says that it does not support a model, as test runners say "skip"."""
PLACES = "{model}", "{inputs}", "{outputs}"


class Command(FileBackend):
    """`template` is split into words as a shell would, but no shell runs it."""

    is_isolated = True

    def __init__(self, template: str) -> None:
        self.template, self.words, self.timeout = template, shlex.split(template), TIMEOUT
        if missing := [place for place in PLACES if place not in template]:
            raise ValueError(f"the command must contain {', '.join(PLACES)}, and lacks {missing[0]}")
        if shutil.which(self.words[0]) is None:
            raise ValueError(f"there is no program {self.words[0]!r} to run")

    @property
    def name(self) -> str:
        return " ".join(Path(word).name for word in self.words[:3] if "{" not in word and len(word) < 200)

    @property
    def source(self) -> str:
        return f"oracle.Command({self.template!r})"

    def run_model(self, prefix: Path, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        with tempfile.TemporaryDirectory(prefix="refrt-") as folder:
            paths = prefix, Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
            np.savez(paths[1], *inputs)
            places = dict(zip(PLACES, map(str, paths)))
            pattern = "|".join(map(re.escape, PLACES))
            self.execute([re.sub(pattern, lambda found: places[found[0]], word) for word in self.words])
            if not paths[2].exists():
                raise RuntimeError("the command ended well, but wrote no file at {outputs}")
            with np.load(paths[2], allow_pickle=False) as archive:
                numbered = [f"arr_{k}" for k in range(len(archive.files))]
                return [
                    archive[key] for key in (numbered if {*numbered} == {*archive.files} else archive.files)
                ]

    def execute(self, words: list[str]) -> None:
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            try:
                status = process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise Hang(f"no answer in {self.timeout:g} s") from None
            finally:
                if process.poll() is None:
                    kill_group(process)
                    process.wait()
            if status:
                ending = how_it_ended(status, last_lines(log))
                raise Unsupported(ending.splitlines()[-1]) if status == DECLINED else Crash(ending)
