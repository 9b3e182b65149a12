import pytest

HASTY = """
import numpy as np
from refrt import oracle

class Hasty(oracle.Stepwise):
    def compute(self, node, operands):
        if node.name == "tanh":
            return [np.asarray(operands[0].clip(-1, 1))]
        return super().compute(node, operands)
"""
MODEL = """
import refrt as paddle

def model(x, w):
    for _ in range(paddle.to_tensor(2)):
        x = paddle.tanh(x @ w) + 1
    return x.sum(0)
"""
RUNNER = """
import sys
import numpy as np
import refrt as paddle
from refrt.ops import pointwise

mode, model, inputs, outputs = sys.argv[1:]
if mode == "hasty":
    type(pointwise.TANH).reference = staticmethod(lambda x: x.clip(-1, 1))
paddle.jit.set_backend("reference")
with paddle.no_grad():
    results = paddle.jit.load(model)(*np.load(inputs).values())
np.savez(outputs, *(y.numpy() for y in (results if isinstance(results, list) else [results])))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder of a backend's author, with a space in its name."""
    path = tmp_path / "my backend"
    path.mkdir()
    for name, text in {"hasty": HASTY, "net": MODEL, "runner": RUNNER}.items():
        (path / f"{name}.py").write_text(text)
    monkeypatch.chdir(path)
    monkeypatch.syspath_prepend(path)
    return path
