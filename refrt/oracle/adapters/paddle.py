"""Real Paddle, on the CPU."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refrt.ir import Program
from refrt.oracle.adapters.files import FileBackend, saved
from refrt.oracle.backend import Unsupported
from refrt.passes.split import needing_gradient

# A file keeps no PyLayer's backward, and Paddle 3.3 cannot differentiate a loop that it has loaded.
_NOT_DIFFERENTIABLE = {"pylayer", "overwrite", "while"}


def require_installed(*modules: str, extra: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ValueError(f"this backend needs the module {module}; install refrt[{extra}]")


class Paddle(FileBackend):
    """It is also asked for its own gradients, so its gradient kernels are judged too."""

    name = "paddle"
    differentiates = True

    def __init__(self) -> None:
        require_installed("paddle", extra="paddle")

    def run_model(self, prefix: Path, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        import paddle

        with paddle.no_grad():
            outputs = paddle.jit.load(str(prefix))(*map(paddle.to_tensor, inputs))
        return [output.numpy() for output in _listed(outputs)]

    def gradients(
        self, program: Program, arrays: Sequence[np.ndarray], seeds: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        import paddle

        body = program.body
        if obstacles := _NOT_DIFFERENTIABLE & {node.name for node in body.walk()}:
            raise Unsupported(f"Paddle cannot differentiate a saved {min(obstacles)}")
        with saved(Program.of(program.name, body), arrays) as (prefix, _):  # Parameters become inputs too.
            model = paddle.jit.load(str(prefix))
        model.train()
        inputs = [paddle.to_tensor(x, stop_gradient=a.stop_gradient) for x, a in zip(arrays, body.arguments)]
        outputs = _listed(model(*inputs))
        pairs = [
            (outputs[k], paddle.to_tensor(seed)) for k, seed in zip(needing_gradient(body.results), seeds)
        ]
        if losses := [(output * seed).sum() for output, seed in pairs if not output.stop_gradient]:
            paddle.autograd.backward(losses)
        sources = [(inputs[k].grad, arrays[k]) for k in needing_gradient(body.arguments)]
        return [np.zeros_like(array) if gradient is None else gradient.numpy() for gradient, array in sources]


def _listed(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]
