import pytest

import refrt as paddle
from refrt.examples.tiny import TinyNet


@pytest.fixture(scope="session")
def tiny():
    """The demo's model, lowered."""
    return paddle.jit.to_static(TinyNet()).lower(paddle.static.InputSpec([32, 4], stop_gradient=True))
