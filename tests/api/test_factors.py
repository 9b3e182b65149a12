"""QR, eigenvalues and singular values, against NumPy and finite differences."""

import numpy as np
import pytest

import refrt as p

RANDOM = np.random.default_rng(0)
MATRICES = {
    "tall": RANDOM.normal(size=(2, 7, 4)),
    "wide": RANDOM.normal(size=(3, 6)),
    "rank one": np.outer(np.arange(4.0), np.arange(5.0)),
    "zeros": np.zeros((3, 3)),
    "identity": np.eye(4),
    "hilbert": 1 / (1 + np.add.outer(np.arange(9), np.arange(9))),
    "one": np.array([[-2.0]]),
    "large": RANDOM.normal(size=(4, 4)) * 1e30,
}
each_matrix = pytest.mark.parametrize("a", MATRICES.values(), ids=list(MATRICES))


def assert_near(got, expected, scale=1.0):
    np.testing.assert_allclose(np.asarray(got), expected, atol=1e-12 * scale, rtol=0)


@each_matrix
@pytest.mark.parametrize("full", [False, True])
def test_svd(a, full):
    u, s, vh = (x.numpy() for x in p.linalg.svd(p.to_tensor(a), full))
    assert (u.shape, s.shape, vh.shape) == tuple(x.shape for x in np.linalg.svd(a, full))
    count = s.shape[-1]
    assert_near(s, np.linalg.svdvals(a), abs(a).max())
    assert_near(u[..., :count] * s[..., None, :] @ vh[..., :count, :], a, abs(a).max())
    for orthonormal in (u, vh.mT):
        assert_near(orthonormal.mT @ orthonormal - np.eye(orthonormal.shape[-1]), 0)


@each_matrix
def test_eigh(a):
    a = a @ a.mT - 2 * np.eye(a.shape[-2])
    values, vectors = (x.numpy() for x in p.linalg.eigh(p.to_tensor(a)))
    assert_near(values, np.linalg.eigvalsh(a), abs(a).max())
    assert_near(vectors * values[..., None, :] @ vectors.mT, a, abs(a).max())


@pytest.mark.parametrize("name", ["tall", "wide", "zeros", "identity", "one"])
def test_qr_has_lapacks_signs(name):
    for got, expected in zip(p.linalg.qr(p.to_tensor(MATRICES[name])), np.linalg.qr(MATRICES[name])):
        assert_near(got, expected)


@pytest.mark.parametrize(
    "function",
    [p.linalg.pinv, p.linalg.svdvals, lambda x: p.linalg.qr(x)[0], lambda x: p.linalg.eigh(x @ x.T)[1] ** 2],
)
def test_first_and_second_derivatives(function):
    a, direction = MATRICES["wide"], p.to_tensor(np.cos(np.arange(18.0)).reshape(3, 6))

    def derivatives(t):
        t = p.to_tensor(t, "float64", stop_gradient=False)
        value = (function(p.to_tensor(a) + t * direction) + 1).square().sum()
        (slope,) = p.grad(value, t, create_graph=True)
        return np.array([value, slope, p.grad(slope, t)[0]])

    differences = (derivatives(1e-5) - derivatives(-1e-5)) / 2e-5
    np.testing.assert_allclose(derivatives(0.0)[1:], differences[:2], rtol=1e-5, atol=1e-7)


def test_the_default_norm_over_two_axes_is_the_spectral_one():
    assert p.linalg.norm(p.to_tensor([[3.0, 0], [0, 4]]), axis=[0, 1]).item() == pytest.approx(4)


def test_halves_are_factored_as_singles():
    x = p.to_tensor([[2, 1], [1, 3]], "float16")
    assert (p.linalg.det(x).dtype, p.linalg.det(x).item()) == ("float16", 5)
    np.testing.assert_allclose((p.linalg.inv(x) @ x).numpy(), np.eye(2), atol=1e-3)


def test_compiled_svd_matches_eager():
    x = p.to_tensor(MATRICES["wide"])
    assert_near(p.jit.to_static(lambda x: p.linalg.svdvals(x))(x), np.linalg.svdvals(MATRICES["wide"]))
