"""Runs in a process of its own, with real Paddle. A bad file can make Paddle abort, so each job is forked.

python in_paddle.py run FOLDER...     FOLDER/model on FOLDER/inputs<k>.npz gives FOLDER/outputs<k>.npz
python in_paddle.py FILE.py FOLDER    call that file's `main(paddle, folder)`
"""

import multiprocessing
import runpy
import sys
import traceback
from pathlib import Path

import numpy as np
import paddle


def run(folder):
    try:
        model = paddle.jit.load(str(folder / "model"))
        for inputs in sorted(folder.glob("inputs*.npz")):
            result = model(*map(paddle.to_tensor, np.load(inputs).values()))
            outputs = result if isinstance(result, list | tuple) else [result]
            np.savez(folder / inputs.name.replace("inputs", "outputs"), *(y.numpy() for y in outputs))
    except Exception:
        (folder / "error.txt").write_text(traceback.format_exc())


def run_all(folders):
    for folder in folders:
        (folder / "error.txt").write_text("Paddle crashed")
        run(folder)


if __name__ == "__main__":
    job, *paths = sys.argv[1:]
    if job != "run":
        sys.exit(runpy.run_path(job)["main"](paddle, Path(paths[0])))
    while remaining := [path for path in map(Path, paths) if not (path / "error.txt").exists()]:
        process = multiprocessing.get_context("fork").Process(target=run_all, args=[remaining], daemon=True)
        process.start()
        process.join()
