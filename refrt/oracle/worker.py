"""Running a backend in a process of its own, so that a crash or a hang is only a finding."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np

from refrt.ir import Program
from refrt.oracle.backend import TIMEOUT, Backend, Crash, Hang, Unsupported

_START = "import sys; sys.path[:] = sys.argv[1:]; from refrt.oracle.worker import serve; serve()"
_DECLARED = "ops", "dtypes", "expected_failures", "precision", "accumulator", "differentiates", "reads_files"


class Failed(Exception):
    """An exception in another process. Only its text travels, since its class may not."""


class Isolated(Backend):
    """Stands for a backend in a child process, which starts on demand, and again after it has died."""

    def __init__(self, backend: Backend, timeout: float = TIMEOUT) -> None:
        vars(self).update({key: getattr(backend, key) for key in _DECLARED})
        self.backend, self.timeout = backend, timeout
        self.child: _Child | None = None
        try:
            self.packed = cloudpickle.dumps(backend)
        except Exception as error:
            raise ValueError(
                f"{backend.name} cannot be sent to another process ({error}). "
                "Open its resources on first use, or pass isolate=False."
            ) from error

    @property
    def name(self) -> str:
        return self.backend.name

    def run(self, program: Program, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return self.ask("run", program, arrays)

    def gradients(
        self, program: Program, arrays: Sequence[np.ndarray], seeds: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        return self.ask("gradients", program, arrays, seeds)

    def run_model(self, prefix: Path, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return self.ask("run_model", prefix, inputs)

    def ask(self, method: str, *arguments: Any) -> Any:
        if self.child is None or self.child.process.poll() is not None:
            self.child = _Child(self.backend.last_words_to_decline)
            self.child.exchange(self.packed, max(self.timeout, TIMEOUT))
        return self.child.exchange(cloudpickle.dumps((method, arguments)), self.timeout)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"child": None}

    def close(self) -> None:
        if self.child is not None:
            self.child.stop()


class _Child:
    def __init__(self, excuses: Sequence[str]) -> None:
        self.excuses = excuses
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _release, self.process, self.log)

    def exchange(self, request: bytes, timeout: float) -> Any:
        expired = threading.Event()

        def give_up() -> None:
            expired.set()
            kill_group(self.process)

        alarm, start = threading.Timer(timeout, give_up), self.log.seek(0, os.SEEK_END)
        alarm.start()
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            answer = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.process.wait()
            said = last_lines(self.log, start)
            excused = [line for line in said if any(excuse in line for excuse in self.excuses)]
            answer = Unsupported(excused[0]) if excused else Crash(how_it_ended(status, said))
            self.stop()
        except BaseException:  # After an interruption, its late answer would be taken for the next one.
            self.stop()
            raise
        finally:
            alarm.cancel()
        if expired.is_set():
            self.stop()
            raise Hang(f"no answer in {timeout:g} s")
        if isinstance(answer, Exception):
            raise answer
        return answer


def kill_group(process: subprocess.Popen[Any]) -> None:
    """End a process that was started in a session of its own, and whatever it has started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


def _release(process: Any, log: Any) -> None:
    if process.poll() is None:
        kill_group(process)
    with contextlib.suppress(OSError), log, process:
        pass


def last_lines(log: IO[bytes], start: int = 0) -> list[str]:
    log.seek(max(start, log.seek(0, os.SEEK_END) - 10_000))
    return [line[:300] for line in log.read().decode(errors="replace").splitlines() if line.strip(" -")]


def how_it_ended(status: int, said: list[str]) -> str:
    ending = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
    return "\n".join([f"it ended with {ending}", *said[-8:]])


def serve() -> None:
    """The child's side. The first request is the backend, and the others are calls to it."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that the backend prints may get in among the answers.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    backend = None
    while requests.peek(1):
        try:
            request, answer = pickle.loads(pickle.load(requests)), None
            if isinstance(request, Backend):
                backend = request
            else:
                answer = getattr(backend, request[0])(*request[1])
            packed = pickle.dumps(answer)
        except Exception as error:
            kind = next((kind for kind in (Unsupported, Crash, Hang) if isinstance(error, kind)), None)
            packed = pickle.dumps(kind(str(error)) if kind else Failed(describe(error)))
        answers.write(packed)
        answers.flush()


def describe(error: Exception) -> str:
    if isinstance(error, Failed):
        return str(error)
    lines = [line[:300] for line in traceback.format_exception_only(error)[0].splitlines() if line.strip()]
    return "\n".join(lines if len(lines) <= 8 else [lines[0], "...", *lines[-6:]])
