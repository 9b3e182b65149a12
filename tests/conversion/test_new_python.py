"""What recent Pythons have added. The programs are text, so that older ones can still read this file."""

import importlib.util
import sys

import pytest

import refrt as paddle
from comparing import NEG, POS, agrees, tensor

CALLS = (POS, 0), (NEG, 1), (POS, 3)

PROGRAMS = {
    "type parameters": (12, """
        def f[T](x: T, n) -> T:
            type Pair = tuple[T, T]
            def twice[U](y: U) -> Pair:
                return (y, y) if y.sum() > 0 else (-y, y)
            return twice(x)"""),
    "annotations that name nothing": (14, """
        def f(x: Missing, n):
            def inner(y: x.nothing) -> Missing:
                return y * 2 if y.sum() > 0 else y
            return inner(x)"""),
    "template strings": (14, """
        def f(x, n):
            width = 3
            template = t"{x * 2!r:>{width}} and {int(n)}"
            first, second = template.interpolations
            if second.value > 1:
                x = first.value
            return x, template.strings, first.format_spec, first.expression"""),
    "except without brackets": (14, """
        def f(x, n):
            try:
                scale = {}["scale"]
            except IndexError, KeyError:
                scale = 3
            return x * scale if n > 0 else x"""),
    "a star in a set": (12, """
        def f(x, n):
            return x * len({*(1, 2), 2, *[]})"""),
    "stars in comprehensions": (15, """
        def f(x, n):
            pairs = [(x, -x), (), (x * 2,)]
            merged = {**d for d in ({"a": x}, {"a": -x, "b": x})}
            return [*p for p in pairs], {*range(k) for k in (2, 3)}, merged, sum(*p for p in pairs)"""),
    "stars in a comprehension that a tensor counts": (15, """
        def f(x, n):
            return paddle.stack([x] + [*(x * i, -x) for i in range(n)]).cumsum(0)"""),
    "frozendict": (15, """
        SETTINGS = frozendict(scale=2, shift=paddle.ones([3]))
        def f(x, n):
            both = frozendict(x=x, n=n)
            y = both["x"] * SETTINGS["scale"] if both["n"] > 0 else x
            return y + SETTINGS["shift"], len(SETTINGS), [*SETTINGS]"""),
    "sentinel": (15, """
        MISSING = sentinel("MISSING")
        def f(x, n, scale=MISSING):
            return x if scale is MISSING and n > 0 else x * 2"""),
    "lazy imports": (15, """
        lazy import math
        lazy from math import tau
        def f(x, n):
            return x * math.sqrt(int(n)) * tau"""),
}  # fmt: skip


def module_of(text, path):
    path.write_text("import refrt as paddle" + text.replace("\n" + " " * 8, "\n") + "\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def needs(minor):
    return pytest.mark.skipif(sys.version_info.minor < minor, reason=f"needs Python 3.{minor}")


@pytest.mark.parametrize("text", [pytest.param(x, id=k, marks=needs(v)) for k, (v, x) in PROGRAMS.items()])
def test_it_agrees_with_eager_mode(text, tmp_path):
    first = paddle.jit.to_static(module_of(text, tmp_path / "first.py").f, backend="reference")
    first(tensor(POS), tensor(2))  # Before eager mode has touched anything that is lazy.
    agrees(*CALLS)(module_of(text, tmp_path / "second.py").f)()


@needs(15)
def test_a_frozendict_is_guarded(tmp_path):
    module = module_of(PROGRAMS["frozendict"][1], tmp_path / "model.py")
    converted, x, n = paddle.jit.to_static(module.f, backend="reference"), tensor([1.0] * 3), tensor(1)
    assert converted(x, n)[0].tolist() == [3] * 3
    module.SETTINGS["shift"].add_(x.detach())
    assert converted(x, n)[0].tolist() == [4] * 3
    module.SETTINGS |= {"scale": 5}
    assert converted(x, n)[0].tolist() == [7] * 3


@needs(14)
def test_an_object_whose_state_is_hidden_is_guarded_by_identity(tmp_path):
    text = '\nfirst, second = t"{2}", t"{3}"\ndef f(x, template):\n    return x * template.values[0]'
    module = module_of(text, tmp_path / "model.py")
    converted = paddle.jit.to_static(module.f, backend="reference")
    assert [converted(tensor(1.0), each).item() for each in (module.first, module.second)] == [2, 3]


def test_a_small_number_that_changed_in_the_file_is_not_converted(tmp_path):
    """Since Python 3.14 such a number is a part of its instruction, and not among the constants."""
    text = "\ndef f(x):\n    return paddle.tanh(x) * {}"
    module = module_of(text.format(2), tmp_path / "model.py")
    (tmp_path / "model.py").write_text("import refrt as paddle" + text.format(30) + "\n")
    converted, x = paddle.jit.to_static(module.f, backend="reference"), tensor(POS)
    assert converted(x).tolist() == module.f(x).tolist()
