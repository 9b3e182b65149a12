"""The examples in Paddle's docstrings, for every name that refrt exports.

An example agrees if it leaves the same tensors in its variables. Random inputs and parameters are replaced
by fixed ones; of what is still random (two runs on Paddle differ), only dtype and shape are compared.
In static-graph mode variables have no numbers, so there the arrays that the example fetches are compared.
"""

import contextlib
import doctest
import io
import itertools
import re

import numpy as np

from versus_paddle.sides import arrays, described, difference, noise, run_on
from versus_paddle.signatures import OWNERS, exported, find

MORE_OWNERS = "Tensor", "autograd", "device", "distributed", "framework", "jit", "static", "static.nn"
NEEDS_THE_OUTSIDE = re.compile(r"vision\.datasets|download|pretrained|https?:|distributed|\+SKIP|\+REQUIRES")


def examples(paddle, paths):
    found = {}
    for path in paths:
        with contextlib.suppress(AttributeError, ValueError):
            for number, block in enumerate(
                re.split(r"\.\. code-block::", find(paddle, path).__doc__ or "")[1:]
            ):
                code = "".join(example.source for example in doctest.DocTestParser().get_examples(block))
                if code and not NEEDS_THE_OUTSIDE.search(block) and code not in found.values():
                    found[f"{path} #{number + 1}"] = code
    return found


def fix_random_inputs(paddle):
    def filled(function, low, spread):
        serial = itertools.count()  # One for each function, since Paddle's dropout calls `uniform`.

        def call(*args, **kwargs):
            x = function(*args, **kwargs)
            x.set_value((low + spread * np.abs(noise(x.shape, next(serial))) % 1).astype(x.numpy().dtype))
            return x

        return call

    def parameter(self, *args, **kwargs):
        x = create(self, *args, **kwargs)
        if x is not None and not x.stop_gradient and 1 < np.prod(x.shape) < 1e6:
            x.set_value((noise(x.shape) * 0.1).astype(x.numpy().dtype))
        return x

    create = paddle.nn.Layer.create_parameter
    originals = {name: getattr(paddle, name) for name in ("rand", "randn", "uniform", "seed")}
    paddle.rand, paddle.randn = filled(paddle.rand, 0, 1), filled(paddle.randn, -0.5, 1)
    paddle.uniform, paddle.seed = filled(paddle.uniform, 0, 1), lambda seed: None
    paddle.nn.Layer.create_parameter = parameter
    return lambda: (vars(paddle).update(originals), setattr(paddle.nn.Layer, "create_parameter", create))


def results(paddle, code_by_name, seed):
    found = {}
    for name, code in code_by_name.items():
        paddle.seed(seed)
        np.random.seed(0)
        restore, variables = fix_random_inputs(paddle), {"__name__": "example"}
        if is_static := "enable_static" in code:  # Its parameters are not made by a Layer.
            paddle.nn.initializer.set_global_initializer(*[paddle.nn.initializer.Constant(0.1)] * 2)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                exec(code, variables)
            named = {key: x for key, x in variables.items() if key[0] != "_"}
            found[name] = arrays(paddle, named, kind=np.ndarray if is_static else None)
        except Exception as error:
            found[name] = described(error)
        restore()
        paddle.disable_static()
        paddle.set_default_dtype("float32")
        paddle.set_grad_enabled(True)
        paddle.nn.initializer.set_global_initializer(None)
    return found


def twice(paddle, code):
    return code, results(paddle, code, 1), results(paddle, code, 2)


def with_other_masks(paddle, code):
    """Paddle's dropout masks come from the fixed `uniform`, so only refrt shows what is random there.

    A small mask often comes up twice in a row, so it takes several draws.
    """
    dropping = {name: text for name, text in code.items() if "dropout" in name.lower()}
    return results(paddle, code, 1), *(results(paddle, dropping, seed) for seed in range(2, 10))


def varying(first, second):
    if isinstance(first, str) or isinstance(second, str):
        return set()
    return {key for key in first if not np.array_equal(first[key], second.get(key), equal_nan=True)}


def compare(pattern=""):
    paths = [path for path in exported([*OWNERS, *MORE_OWNERS]) if re.search(pattern, path)]
    code, expected, again = run_on("paddle", twice, run_on("paddle", examples, paths))
    code = {name: text for name, text in code.items() if not isinstance(expected[name], str)}
    got, *other_draws = run_on("refrt", with_other_masks, code)
    report = {}
    for name in code:
        random = varying(expected[name], again[name])
        for other in other_draws:
            random |= varying(got[name], other.get(name, got[name]))
        report[name] = difference(got[name], expected[name], random)
    return report
