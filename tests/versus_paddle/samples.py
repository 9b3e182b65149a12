"""Expressions at the edges of the API, with their gradients."""

import linecache
import multiprocessing
import re
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from versus_paddle.sides import arrays, described, difference, noise, run_on

LINES = Path(__file__).with_suffix(".txt").read_text().splitlines()[1:]
FLOATS = {
    "x": [[0, 3, -3, 3], [1, -1, 6, 0.5], [2, 2, -1, 0]],
    "y": [[0, 1, -3, 4], [1, 2, 0, -0.5], [-2, 2, 1, 3]],
    "r": noise([3, 4]), "v": noise([4]), "s": noise([3, 3]) + 3 * np.eye(3), "img": noise([2, 4, 5, 6]),
    "w": noise([4, 4, 2, 3]),
}  # fmt: skip
INPUTS = {name: np.float32(value) for name, value in FLOATS.items()} | {
    "n": np.array([[3, -1, 3, 0], [2, 2, -4, 7], [3, -1, 5, 0]]), "i": np.array([2, 0, 2]), "k": np.array(2),
    "m": noise([3, 4], "mask") > 0,
}  # fmt: skip


def as_function(paddle, line):
    """The names that `line` reads, and a function of them."""
    layers = {}

    def put(x, key, value):
        result = x.clone()
        result[key] = value
        return result

    def layer(kind, *args, **kwargs):
        """Made once, with weights that depend only on their names."""
        if kind not in layers:
            layers[kind] = kind(*args, **kwargs)
            for name, parameter in layers[kind].named_parameters():
                if not parameter.stop_gradient:
                    parameter.set_value(np.float32(noise(parameter.shape, name) * 0.4))
        return layers[kind]

    names = [name for name in INPUTS if re.search(rf"\b{name}\b", line)]
    scope = {"p": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "put": put, "layer": layer}
    file, source = f"<sample {LINES.index(line)}>", f"def sample({', '.join(names)}):\n    return ({line})\n"
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # So that it can be converted.
    exec(compile(source, file, "exec"), scope)
    return names, scope["sample"]


def tensors_in(value):
    return [x for item in value for x in tensors_in(item)] if isinstance(value, list | tuple) else [value]


def observe(paddle, names, function):
    inputs = {name: paddle.to_tensor(INPUTS[name], stop_gradient=name not in FLOATS) for name in names}
    outputs = function(*inputs.values())
    found = arrays(paddle, outputs, "out")
    terms = [
        (y.astype("float32") * paddle.to_tensor(noise(y.shape, place), "float32")).sum()
        for place, y in enumerate(tensors_in(outputs))
        if not y.stop_gradient and y.numpy().dtype.kind == "f"
    ]
    if terms:
        sum(terms).backward()
    gradients = {name: paddle.zeros_like(x) if x.grad is None else x.grad for name, x in inputs.items()}
    return found | arrays(paddle, gradients, "gradient")


def result(line):
    signal.alarm(10)
    paddle = sys.modules["paddle"]
    return observe(paddle, *as_function(paddle, line))


def results(paddle, lines):
    """Each in a process of its own, since Paddle can crash or hang on an edge case."""
    found = {}
    for line in lines:
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                found[line] = child.submit(result, line).result()
        except Exception as error:
            found[line] = described(error)
    return found


def compare(pattern=""):
    lines = [line for line in LINES if re.search(pattern, line)]
    got, expected = (run_on(framework, results, lines) for framework in ("refrt", "paddle"))
    return {line: difference(got[line], expected[line]) for line in lines}
