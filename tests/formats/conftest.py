import pytest


@pytest.fixture(autouse=True)
def _files_not_kernels(reference_backend):
    """These tests are about files. The few that want compiled kernels ask for them."""
