"""Starting a job on one framework, and comparing what two of them return."""

import importlib
import importlib.abc
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

HAS_PADDLE = importlib.util.find_spec("paddle") is not None


class RefrtAsPaddle(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_loader(name, self) if name.partition(".")[0] == "paddle" else None

    def exec_module(self, module):
        sys.modules[module.__name__] = importlib.import_module(module.__name__.replace("paddle", "refrt", 1))


def run_on(framework, job, *args):
    """`job(paddle, *args)` in a new process and an empty folder, where `import paddle` gives `framework`."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job.pickle")
        file.write_bytes(pickle.dumps((job, args)))
        paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", __name__, framework, str(file)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{job.__name__} failed on {framework}:\n{done.stderr[-3000:]}")
        return pickle.loads(file.read_bytes())


def noise(shape, label=""):
    """Normal numbers that depend only on the shape and the label."""
    return np.random.RandomState(zlib.crc32(repr((list(shape), label)).encode())).standard_normal(list(shape))


def arrays(paddle, value, path="", kind=None):
    """The tensors inside `value`, or the things of another kind, by path."""
    if isinstance(value, kind or paddle.Tensor):
        return {path: value if kind else value.numpy()}
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list | tuple)
        else ()
    )
    return {
        key: array
        for name, item in items
        for key, array in arrays(paddle, item, f"{path}.{name}", kind).items()
    }


def difference(got, expected, random=(), tolerance=1e-4):
    """How two results differ, or None. A result is a dict of arrays, or the text of an error."""
    if isinstance(got, str) or isinstance(expected, str):
        return got if isinstance(got, str) else f"Paddle fails: {expected}"
    if got.keys() != expected.keys():
        return f"{sorted(got.keys() ^ expected.keys())} on one side only"
    for key, want in expected.items():
        have = got[key]
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            return f"{key} is {have.dtype}{list(have.shape)}, not {want.dtype}{list(want.shape)}"
        scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
        loose = max(tolerance, 2e-3 * (want.dtype == np.float16))
        same = np.isclose(have, want, loose, loose * (scale or 1e-2), equal_nan=True)
        if key not in random and not same.all():
            return f"{key} has {have[~same][:4]}, not {want[~same][:4]}"
    return None


def described(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]


if __name__ == "__main__":
    if sys.argv[1] == "refrt":
        sys.meta_path.insert(0, RefrtAsPaddle())
    job_file = Path(sys.argv[2])
    function, arguments = pickle.loads(job_file.read_bytes())
    job_file.write_bytes(pickle.dumps(function(importlib.import_module("paddle"), *arguments)))
