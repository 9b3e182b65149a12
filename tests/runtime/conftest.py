import pytest

import refrt as paddle


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    paddle.set_device(request.param)
    yield request.param
    paddle.set_device("cpu")
