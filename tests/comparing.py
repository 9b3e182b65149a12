"""Converted code against eager code."""

import copy

import numpy as np

import refrt as paddle
from refrt.ir import verify

POS, NEG, MIXED = [0.7, 1.9, 0.4], [-1.2, -0.3, -2.1], [1.3, -0.6, 0.2]


def tensor(values, grad=True):
    return paddle.to_tensor(values, stop_gradient=not (grad and np.asarray(values).dtype.kind == "f"))


def assert_same(got, want):
    assert type(got) is type(want), f"{got!r} is not like {want!r}"
    if isinstance(want, paddle.Tensor):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-5, atol=1e-6, strict=True)
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for a, b in zip(got, want):
            assert_same(a, b)
    elif isinstance(want, float):
        np.testing.assert_allclose(got, want, rtol=1e-6)
    else:
        assert got == want


def tensors_in(value):
    if isinstance(value, dict | list | tuple):
        return [
            x for item in (value.values() if isinstance(value, dict) else value) for x in tensors_in(item)
        ]
    return [value] if isinstance(value, paddle.Tensor) else []


def outcome(function, call):
    """The result, the arguments and their gradients; or the exception. Lists and ints become tensors."""
    args = [tensor(x) if type(x) in (list, int) else copy.deepcopy(x) for x in call]
    try:
        result = function(*args)
    except paddle.jit.ConversionError:
        raise
    except Exception as error:
        return NameError if isinstance(error, NameError) else (type(error), str(error))
    terms = [(y * (k + 1.5)).sum() for k, y in enumerate(tensors_in(result)) if not y.stop_gradient]
    if terms:
        sum(terms).backward()
    return result, tensors_in(args), [x.grad for x in tensors_in(args)]


def agrees(*calls):
    """A decorator that turns a function into a test: converted, it must do what it does eagerly."""

    def as_test(function):
        def test():
            converted = paddle.jit.to_static(function, backend="reference")
            outcomes = [outcome(function, call) for call in calls]
            assert any(isinstance(seen, tuple) and len(seen) == 3 for seen in outcomes), outcomes
            for call, expected in [*zip(calls, outcomes)] * 2:
                assert_same(outcome(converted, call), expected)
            verify_all(converted)

        return test

    return as_test


def verify_all(converted):
    """Run the verifier after every pass, for every program of a converted function."""
    assert converted.cache.entries
    for entry in converted.cache.entries:
        lowered = entry.program.lowered
        for program in filter(None, [*lowered.stages.values(), lowered.general_backward, lowered.backward]):
            verify(program)


def names(program):
    return [node.name for node in program.body.walk()]
