import pytest

from comparing import verify_all
from conversion.random_programs import compare


@pytest.mark.parametrize("seed", range(200))
def test_random_program_agrees_with_eager(seed):
    converted = compare(seed)
    if seed % 5 == 0:
        verify_all(converted)
