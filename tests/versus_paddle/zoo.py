"""The source of `paddle.vision.models`, run where it is installed, with Paddle's initial weights."""

import ast
import importlib
import importlib.util
import inspect
import re
import sys
import tempfile
import types
from pathlib import Path

import numpy as np

from versus_paddle.sides import arrays, described, difference, noise, run_on

IMAGES = {"LeNet": [2, 1, 28, 28], "alexnet": [1, 3, 224, 224], "googlenet": [1, 3, 224, 224]}


def outputs(paddle, name, model):
    model.eval()
    with paddle.no_grad():
        return arrays(paddle, model(paddle.to_tensor(noise(IMAGES.get(name, [1, 3, 96, 96])), "float32")))


def names(paddle):
    models = paddle.vision.models
    return [name for name in models.__all__ if name == "LeNet" or inspect.isfunction(getattr(models, name))]


def on_paddle(paddle, group, folder):
    found = {}
    for name in group:
        model = getattr(paddle.vision.models, name)()
        np.savez(Path(folder, name), **{key: x.numpy() for key, x in model.state_dict().items()})
        found[name] = outputs(paddle, name, model)
    return found


def models_in_place(paddle, vision):
    """Import Paddle's folder under another name. It asks for three things outside the public API."""

    def provide(name, **members):
        vars(sys.modules.setdefault(name, types.ModuleType(name))).update(members)

    provide("paddle.utils.download", get_weights_path_from_url=None)
    provide("paddle.base.param_attr", ParamAttr=paddle.ParamAttr)
    provide("vision", __path__=[str(vision)])
    provide(
        "vision.ops",
        **{name: getattr(paddle.nn, name) for name in ("Sequential", "Conv2D", "BatchNorm2D", "ReLU")},
    )
    source = (vision / "ops.py").read_text()
    (block,) = (node for node in ast.parse(source).body if getattr(node, "name", "") == "ConvNormActivation")
    exec("from __future__ import annotations\n" + ast.unparse(block), vars(sys.modules["vision.ops"]))
    return importlib.import_module("vision.models")


def on_refrt(paddle, group, folder, vision):
    models, found = models_in_place(paddle, vision), {}
    paddle.nn.initializer.set_global_initializer(
        paddle.nn.initializer.Constant()
    )  # They are replaced anyway.
    for name in group:
        try:
            model, weights = getattr(models, name)(), np.load(Path(folder, f"{name}.npz"))
            assert model.set_state_dict(weights) == ([], []), "the parameters have other names"
            found[name] = outputs(paddle, name, model)
        except Exception as error:
            found[name] = described(error)
    return found


def compare(pattern=""):
    vision = Path(importlib.util.find_spec("paddle").origin).with_name("vision")
    chosen, report = [name for name in run_on("paddle", names) if re.search(pattern, name)], {}
    for start in range(0, len(chosen), 8):  # A few at a time, since their weights pass through files.
        with tempfile.TemporaryDirectory() as folder:
            expected = run_on("paddle", on_paddle, chosen[start : start + 8], folder)
            got = run_on("refrt", on_refrt, list(expected), folder, vision)
        report |= {name: difference(got[name], expected[name], tolerance=1e-3) for name in expected}
    return report
