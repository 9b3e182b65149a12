import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices

import refrt as p

ARRAY = np.arange(24, dtype="float32").reshape(2, 3, 4)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(basic_indices(ARRAY.shape, allow_newaxis=True))
def test_basic_indexing_reads_and_writes_like_numpy(key):
    x, expected = p.to_tensor(ARRAY), ARRAY.copy()
    np.testing.assert_array_equal(x[key].numpy(), ARRAY[key], strict=True)
    x[key] = -x[key]
    expected[key] = -ARRAY[key]
    np.testing.assert_array_equal(x.numpy(), expected)


def test_slices_with_bounds_and_sizes_known_only_at_run_time(reference_backend):
    def cut(x, a, b):
        return x[a:b], x[a:b:2], x[a:b:-1], x[a::-3], x[1:b], x[-2:], x[a:-1], x[::-2], x[a : b : b * 2 + 1]

    number = p.static.InputSpec([], "int64")
    converted = p.jit.to_static(cut, [p.static.InputSpec([None], "int64"), number, number])
    for size in (0, 1, 4):
        for a in range(-6, 7, 2):
            for b in (-5, -2, 0, 1, 3, 6):
                got = converted(p.arange(size), p.to_tensor(a), p.to_tensor(b))
                assert [part.tolist() for part in got] == list(cut(list(range(size)), a, b))


def test_sizes_stay_known_where_they_can():
    def parts(x):
        return x.reshape([x.shape[0], -1]), x[:, 1], x[:, 1:], x.flatten(1)

    program = p.jit.to_static(parts).lower(p.static.InputSpec([None, 3, 2])).stages["traced"]
    assert [y.type.shape for y in program.results("output")] == [
        (None, 6),
        (None, 2),
        (None, 2, 2),
        (None, 6),
    ]


def test_a_write_shows_through_views_but_not_through_copies():
    x = p.zeros([2, 2])
    views, copies = [x.T, x.reshape([4]), x.chunk(2)[0], x.detach()], [x.clone(), x[[0]], p.to_tensor(x), +x]
    x[0].add_(p.ones([2]))
    assert [y.sum().item() for y in views + copies] == [2] * 4 + [0] * 4


def test_arrays_go_in_and_out_as_copies():
    array = ARRAY.copy()
    x = p.from_dlpack(array)
    array[...] = 0
    np.from_dlpack(x).copy()[...] = 0
    x.numpy()[...] = 0
    np.testing.assert_array_equal(np.from_dlpack(x), ARRAY)
    assert not hasattr(x, "__cuda_array_interface__")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_is_a_leaf_of_its_own(duplicate):
    x = p.to_tensor([1.0], stop_gradient=False)
    y = duplicate(x)
    (y * 2).backward()
    assert (x.grad, y.grad.tolist()) == (None, [2])


def test_repr():
    assert repr(p.to_tensor([[1, 2], [3, 4]])) == (
        "Tensor(shape=[2, 2], dtype=int64, place=Place(cpu), stop_gradient=True,\n"
        "       [[1, 2],\n"
        "        [3, 4]])"
    )
    assert f"{p.to_tensor(0.125):.2f}" == "0.12"


def test_universal_keywords():
    out = p.zeros([2])
    assert p.sum(input=p.ones([2, 3]), dim=1, name="total", out=out) is out
    assert out.tolist() == [3, 3] and not p.ones([1], requires_grad=True).stop_gradient


@pytest.mark.parametrize(
    ("draw", "mean", "std"),
    [
        (lambda n: p.randn([n]), 0, 1),
        (lambda n: p.uniform([n], min=1, max=3), 2, 3**-0.5),
        (lambda n: p.randint(2, 4, [n]), 2.5, 0.5),
        (lambda n: p.bernoulli(p.full([n], 0.2)), 0.2, 0.4),
        (lambda n: p.multinomial(p.to_tensor([1.0, 0, 3]), n, True), 1.5, 0.75**0.5),
        (lambda n: p.multinomial(p.to_tensor([1.0, 0, 3]).expand([n, 3])), 1.5, 0.75**0.5),
        (lambda n: p.nn.functional.dropout(p.ones([n]), 0.2), 1, 0.5),
        (lambda n: p.nn.initializer.TruncatedNormal().values([n], "float32"), 0, 0.8796),
        (lambda n: p.nn.Linear(100, n // 100).weight * 15, 0, 15 * (2 / 300) ** 0.5),
        (lambda n: p.nn.Conv2D(2, n // 50, 5).weight * 5, 0, 1),
    ],
)
def test_distribution(draw, mean, std):
    p.seed(0)
    values = draw(20000).numpy()
    np.testing.assert_allclose([values.mean(), values.std()], [mean, std], atol=0.025)


@pytest.mark.parametrize(
    "function",
    [lambda x: x.cumsum(0), lambda x: x.prod(0), lambda x: p.nn.functional.log_softmax(x, 0)],
)
def test_halves_are_rounded_once(function):
    x = p.to_tensor(1 + np.sin(np.arange(8000)).reshape(-1, 2) / 64, "float16")
    assert function(x).tolist() == function(x.astype("float32")).astype("float16").tolist()


def test_a_name_may_follow_the_other_arguments():
    x = p.Tensor([1, 2])
    assert (x.dtype, p.add(x, x, None).tolist(), p.nn.ReLU("first")(x).tolist()) == (
        "float32",
        [2, 4],
        [1, 2],
    )
    with pytest.raises(TypeError):
        p.cumprod(x, 0, "float64")
