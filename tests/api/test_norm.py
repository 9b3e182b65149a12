import pytest

import refrt as paddle


def test_the_default_norm_over_two_axes_is_not_mistaken_for_frobenius():
    with pytest.raises(ValueError, match="singular values"):
        paddle.linalg.norm(paddle.eye(2), axis=[0, 1])
    assert paddle.linalg.norm(paddle.eye(4), "fro", axis=[0, 1]).item() == 2
