import pytest


@pytest.fixture(autouse=True)
def without_compiling(reference_backend):
    pass
