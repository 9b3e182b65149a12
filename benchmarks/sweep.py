"""Time every feature on a small model, a usual one, and two that are ten times the usual.

The figures are seconds of CPU time on one thread. Each model has a process and an empty kernel cache of its
own, so only the first row that compiles is cold. No row should grow much more than tenfold.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDTH, LENGTH = 64, 32
MODELS = {"small": (1, 1), "usual": (4, 8), "10x depth": (40, 8), "10x batch": (4, 80)}
"""The number of blocks, and the batch size."""

SOURCE = """
import refrt as paddle
from refrt import nn

class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        paddle.seed(0)
        block = lambda: nn.TransformerEncoderLayer({width}, 4, 2 * {width}, 0.0)
        self.blocks = nn.LayerList([block() for _ in range({depth})])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
            if x.max() > 1:
                x = paddle.tanh(x)
        return x
"""


def cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def library_rows(batch):
    """Each row is a name, a call, and how often to make it. The best time counts."""
    import refrt as paddle
    from refrt import oracle
    from refrt.jit import load, save, to_static

    sys.path.insert(0, ".")
    from net import Net

    model, x = Net(), paddle.randn([batch, LENGTH, WIDTH])
    optimizer, converted = paddle.optimizer.Adam(parameters=model.parameters()), to_static(Net())
    infer, spec = paddle.no_grad(converted), [paddle.static.InputSpec([None, LENGTH, WIDTH])]

    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    converted_step = to_static(step)
    yield "make the model", Net, 3
    yield "eager inference", lambda: paddle.no_grad(model)(x), 3
    yield "eager training step", lambda: step(x), 3
    yield "lower", lambda: to_static(Net()).lower(x).backward, 2
    yield "first inference, cold", lambda: infer(x), 1
    yield "steady inference", lambda: infer(x), 10
    yield "first training step, cold", lambda: converted_step(x), 1
    yield "steady training step", lambda: converted_step(x), 10
    yield "save weights", lambda: paddle.save(model.state_dict(), "net.pdparams"), 3
    yield "load weights", lambda: model.set_state_dict(paddle.load("net.pdparams")), 3
    yield "jit.save", lambda: save(model, "saved/net", spec), 1
    yield "jit.load", lambda: load("saved/net"), 2
    yield "oracle.check", lambda: oracle.check(model, x, backend="numba"), 1


def command_rows(batch):
    given = "--input", f"f32[{batch},{LENGTH},{WIDTH}]"
    commands = {
        "--help": (),
        "run": ("saved/net", "--inputs", "inputs.npz"),
        "draw": ("net.py:Net", *given, "-o", "net.svg"),
        "explain": ("net.py:Net", *given),
        "check": ("saved/net", *given, "--backend", "numba"),
        "fuzz": ("--backend", "reference", "--jobs", "1", "--count", str(batch)),
    }
    yield "import refrt", lambda: python("-c", "import refrt"), 3
    for name, arguments in commands.items():
        yield f"refrt {name}", functools.partial(python, "-m", "refrt", name, *arguments), 1


def measure(depth, batch):
    """In a folder of its own, print a line for each row."""
    import numpy as np

    Path("net.py").write_text(SOURCE.format(width=WIDTH, depth=depth))
    np.savez("inputs.npz", np.ones((batch, LENGTH, WIDTH), "float32"))
    for rows in (library_rows, command_rows):
        for name, call, repeats in rows(batch):
            spans = []
            for _ in range(repeats):
                start = cpu_seconds()
                call()
                spans.append(cpu_seconds() - start)
            print(json.dumps([name, min(spans)]), flush=True)


def column(model):
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | threads | {"REFRT_CACHE_DIR": str(Path(folder, "cache"))}
        command = [sys.executable, Path(__file__).resolve(), "--here", model]
        lines = subprocess.run(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True
        ).stdout
    return dict(map(json.loads, lines.splitlines()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--here", action="store_true", help="measure one model in this process and folder")
    options = parser.parse_args()
    if options.here:
        return measure(*MODELS[options.models[0]])
    columns = {model: column(model) for model in options.models or MODELS}
    print("| Seconds |", " | ".join(columns), "|\n|---|" + "---|" * len(columns))
    for name in next(iter(columns.values())):
        print(f"| {name} |", " | ".join(f"{times[name]:.3g}" for times in columns.values()), "|")


if __name__ == "__main__":
    main()
