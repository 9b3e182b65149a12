"""A program is reused only while it is right, and Python's side effects happen on every call."""

import functools
import gc
import importlib
import logging
import pickle
import sys
import threading
import types
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import refrt as paddle
from comparing import NEG, POS, assert_same, tensor
from refrt import nn
from refrt.jit import to_static
from refrt.static import InputSpec


class Config:
    shared = 1.0

    def __init__(self):
        self.sizes, self.table, self.array = [1, 2], {"a": 1.0}, np.ones(3, "float32")

    @property
    def total(self):
        return sum(self.sizes)

    def scale(self, x, by=2):
        return x * by


def reads_everything(x, config):
    x = config.scale(x) * config.shared + config.total + getattr(config, "extra", 0)
    return x * config.table.get("b", 1) * paddle.to_tensor(config.array) + len(config.table)


CHANGES = {
    "list item": lambda c, patch: c.sizes.__setitem__(0, 5),
    "list length": lambda c, patch: c.sizes.append(4),
    "new key": lambda c, patch: c.table.update(b=3),
    "new attribute": lambda c, patch: setattr(c, "extra", 7),
    "array contents": lambda c, patch: c.array.fill(2),
    "class attribute": lambda c, patch: patch.setattr(Config, "shared", 3.0),
    "method of the class": lambda c, patch: patch.setattr(Config, "scale", lambda self, x: x * 9),
    "method of the instance": lambda c, patch: setattr(c, "scale", paddle.exp),
    "default argument": lambda c, patch: patch.setattr(Config.scale, "__defaults__", (5,)),
    "shadowed builtin": lambda c, patch: patch.setitem(globals(), "len", lambda x: 100),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("mark", [lambda f: f, paddle.jit.not_to_static], ids=["converted", "unconverted"])
def test_change_is_noticed(change, mark, monkeypatch):
    function = mark(types.FunctionType(reads_everything.__code__, globals()))
    config, converted, x = Config(), to_static(function), tensor(POS)
    before = converted(x, config)
    change(config, monkeypatch)
    assert_same(converted(x, config), reads_everything(x, config))
    assert converted(x, config).tolist() != before.tolist()
    assert converted.get_traced_count() == 2


@pytest.mark.parametrize("values", [(-1, -2), (0.0, -0.0), (1, 1.0, True), ((1,), (1.0,)), ("a", b"a")])
def test_arguments_are_compared_by_type_and_value(values):
    converted = to_static(lambda x, value: repr(value))
    assert [converted(tensor(POS), value) for value in values] == list(map(repr, values))


def test_it_says_why_it_traced_again():
    converted = to_static(lambda x, mode: x * 2)
    for x, mode in (tensor(POS), "a"), (tensor([1.0]), "a"), (tensor([1.0]), "b"), (tensor(POS), "a"):
        converted(x, mode)
    assert converted.retrace_reasons == ["x is no longer f32[3]", "mode is no longer 'a'"]


@dataclass
class Batch:
    x: object
    act: object


def test_fresh_objects_and_closures_reuse_the_program():
    converted = to_static(lambda batch: batch.act(batch.x))
    for values in (POS, NEG):
        gain = tensor(values)
        assert_same(converted(Batch(tensor(POS), lambda v, gain=gain: v * gain)), tensor(POS) * gain)
    assert converted.get_traced_count() == 1


def test_numbers_that_keep_changing_become_inputs():
    class Counting(nn.Layer):
        calls = 0

        def forward(self, x, rate):
            self.calls += 1
            return x * self.calls + rate

    layer = to_static(Counting())
    for step in range(1, 20):
        assert_same(layer(tensor(POS), step / 8), tensor(POS) * step + step / 8)
        assert_same(layer.calls, step)
    assert layer.forward.get_traced_count() <= 6


def test_a_changing_float_that_python_needs_stays_a_constant():
    converted = to_static(lambda x, rate: x * len(str(rate)))
    for rate in (0.5, 0.25, 0.125, 0.0625, 0.5):
        assert_same(converted(tensor(POS), rate), tensor(POS) * len(str(rate)))


def test_side_effects_happen_on_every_call():
    log, state, last = [], types.SimpleNamespace(), None

    def recording(x):
        nonlocal last
        log.append(x.sum())
        state.peak, last = x.max().item(), x * 2
        if x.sum() > 0:
            state.positive = x

    converted = to_static(recording)
    for values in (NEG, NEG, POS, NEG):
        converted(x := tensor(values))
        assert_same((log[-1], state.peak, last), (x.sum(), max(values), x * 2))
        assert hasattr(state, "positive") == (len(log) > 2)
    assert len(log) == 4
    assert state.positive.tolist() == pytest.approx(POS)


def test_appending_to_a_log_does_not_retrace():
    log = []
    converted = to_static(lambda x: log.append("called"))
    for _ in range(5):
        converted(tensor(POS))
    assert (log, converted.get_traced_count()) == (["called"] * 5, 1)


def test_printing_happens_at_run_time_in_order(capsys, caplog):
    def chatty(x, n):
        print("start", {"n": n})
        for i in range(n):
            if x[i] > 0.5:
                print(f"{i}: {x[i].item():.1f}", x * i, sep=" | ")
        logging.getLogger("chatty").warning("sum %.1f", x.sum().item())
        assert n < 3, f"{n.item()} is too many"
        print("end")

    def transcript(function):
        function(tensor(POS), tensor(2))
        with pytest.raises(AssertionError, match="3 is too many"):
            function(tensor(POS), tensor(3))
        messages = list(caplog.messages)
        caplog.clear()
        return capsys.readouterr().out, messages

    assert transcript(to_static(chatty)) == transcript(chatty)


def test_caches_keep_nothing_alive():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 2)

        @to_static
        def forward(self, x):
            return self.linear(x) if x.sum() > 0 else self.linear(-x)

    apply = to_static(lambda layer, x: layer(x))
    layer, x = Net(), tensor(POS)
    layer(x), apply(layer, x)
    references = [weakref.ref(thing) for thing in (layer, layer.linear.weight, x)]
    del layer, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    Net()(tensor(POS))
    assert Net.forward.get_traced_count() == 1


def test_the_cache_is_bounded():
    converted = to_static(lambda x: x + 1)
    for size in range(80):
        converted(paddle.ones([size]))
    assert len(converted.cache.entries) == 64


def test_input_spec_gives_one_program_for_all_sizes():
    converted = to_static(lambda x: x / x.shape[0], input_spec=[InputSpec([None, 2])])
    for rows in (1, 4, 2):
        assert_same(converted(paddle.ones([rows, 2])), paddle.ones([rows, 2]) / rows)
    assert converted.get_traced_count() == 1
    with pytest.raises(ValueError, match=r"input_spec\[0\] is f32\[\?,2\], but the call has f32\[3\]"):
        converted(tensor(POS))


def test_results_keep_their_identity_and_their_base():
    x = tensor(POS, grad=False)
    same, tail, made, again = to_static(lambda x: (x, x[1:], (y := x * 2), y))(x)
    tail[0] = 9.0
    assert same is x and made is again
    assert x.tolist()[1] == 9.0


def test_written_input_with_a_view_beside_it_is_refused():
    converted = to_static(lambda a, b: a.add_(paddle.ones([3])).sum() + b)
    x = tensor(POS, grad=False)
    converted(x, tensor([1.0, 2.0], grad=False))
    with pytest.raises(paddle.jit.ConversionError, match="view"):
        converted(x, x[1:])


def test_converted_layer_survives_pickling():
    layer = to_static(nn.Linear(3, 2))
    expected = layer(tensor(POS))
    assert_same(pickle.loads(pickle.dumps(layer))(tensor(POS)), expected)


def test_switching_conversion_off():
    converted = to_static(lambda x: x.numpy().tolist())
    paddle.jit.enable_to_static(False)
    try:
        assert converted(tensor([1.0])) == [1.0]
    finally:
        paddle.jit.enable_to_static(True)


def test_ignored_module_is_not_rewritten(tmp_path, monkeypatch):
    (tmp_path / "left_alone.py").write_text("def flip(x):\n    return x if x.sum() > 0 else -x\n")
    monkeypatch.syspath_prepend(tmp_path)
    import left_alone

    assert_same(to_static(left_alone.flip)(tensor(NEG)), -tensor(NEG))
    paddle.jit.ignore_module([left_alone])
    with pytest.raises(paddle.jit.ConversionError, match="left_alone.py"):
        to_static(left_alone.flip)(tensor(NEG))


def test_library_functions_are_told_apart():
    converted, functional = to_static(lambda x, act: act(x)), nn.functional
    for act in (
        functional.gelu,
        functional.silu,
        paddle.no_grad()(paddle.exp),
        paddle.enable_grad()(paddle.exp),
    ):
        got, expected = converted(tensor(POS), act), act(tensor(POS))
        assert_same((got, got.stop_gradient), (expected, expected.stop_gradient))


def test_argument_that_is_a_view():
    def bump(rows):
        rows.reshape([-1])[0] += 1
        return rows[0]

    converted = to_static(bump)
    for _ in range(2):
        data = paddle.zeros([3, 2])
        converted(data[1:])[1] = 5.0
        assert data.tolist() == [[0, 0], [1, 5], [0, 0]]
    assert converted.get_traced_count() == 1


def test_a_layers_own_lower_attribute_is_kept():
    class Floor(nn.Layer):
        lower = 0.5

        def forward(self, x):
            return x.clip(min=self.lower)

    assert_same(to_static(Floor())(tensor(NEG)), paddle.full([3], 0.5))


class ItemsAsAttributes(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class OwnDict(dict):
    def __init__(self):
        self.__dict__ = self


class LabelledList(list):
    pass


class Watched:
    def __getattribute__(self, name):
        return object.__getattribute__(self, name)


@pytest.mark.parametrize("make", [ItemsAsAttributes, OwnDict, LabelledList, Watched, threading.local])
@pytest.mark.parametrize("reach", [lambda x: lambda: x, weakref.ref], ids=["closure", "weak"])
def test_attributes_of_unusual_objects(make, reach):
    options = make()
    reference = reach(options)

    def scaled(x):
        reference().last = reference().gain
        return x * reference().gain

    converted = to_static(scaled)
    for options.gain in (2, 3, 2):
        assert_same((converted(tensor(POS)), options.last), (tensor(POS) * options.gain, options.gain))


def test_closure_of_a_converted_method_is_guarded():
    class Scaled(nn.Layer):
        @to_static
        def forward(self, x):
            return x * gain

    converted, layer = to_static(lambda layer, x: layer(x)), Scaled()
    for gain in (2, 3):
        assert_same(converted(layer, tensor(POS)), tensor(POS) * gain)


def test_reloaded_module_is_converted_from_its_new_text(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for gain in (2, 300):
        (tmp_path / "reloaded.py").write_text(f"def boost(x):\n    return x * {gain} if x.sum() > 0 else x\n")
        module = importlib.reload(importlib.import_module("reloaded"))
        assert_same(to_static(module.boost)(tensor(POS)), tensor(POS) * gain)


class Shifter:
    def __call__(self, x, by=1):
        return x + by if x.sum() > 0 else x

    @staticmethod
    @to_static
    def static(x):
        return x + 1 if x.sum() > 0 else x

    @classmethod
    @to_static
    def of_the_class(cls, x):
        return cls()(x)


@pytest.mark.parametrize(
    "function",
    [Shifter(), functools.partial(Shifter(), by=1), Shifter().static, Shifter.of_the_class],
)
def test_every_kind_of_callable(function):
    assert_same(to_static(function)(tensor([1.0], grad=False)), tensor([2.0]))


def test_a_run_time_number_survives_the_arm_that_does_not_write_it(reference_backend):
    class Record:
        _run_time_attributes = ("best", "misses")

        def __init__(self):
            self.best, self.misses = 9.0, 0

    record = Record()

    @paddle.jit.to_static
    def note(x):
        if x < record.best:
            record.best = float(x)
        else:
            record.misses += 1
        return x

    for x in (3.0, 5.0, 4.0, 1.0, 2.0):
        note(paddle.to_tensor(x))
    assert (record.best, record.misses) == (1.0, 3)


def test_variable_that_is_written_before_it_is_read(monkeypatch):
    mode = "on"

    def scratch(x):
        global SCRATCH
        nonlocal mode
        SCRATCH, mode = x * 2, "on"
        if x.sum() > 0:
            SCRATCH = SCRATCH + 1
        return SCRATCH

    monkeypatch.setitem(globals(), "SCRATCH", None)
    del globals()["SCRATCH"]
    converted = to_static(scratch)
    for values, shift in (POS, 1), (NEG, 0), (POS, 1):
        assert_same((converted(tensor(values)), SCRATCH), (tensor(values) * 2 + shift,) * 2)
    assert converted.get_traced_count() == 1
    mode = "off"
    converted(tensor(POS))
    assert mode == "on"


def test_what_every_call_reads_is_dense_so_that_no_call_copies_it():
    norm, mask, weight = paddle.nn.LayerNorm(3), paddle.ones([2, 3]), paddle.to_tensor(np.eye(3).T)
    assert weight._data.flags.c_contiguous and norm.weight._data.flags.c_contiguous
    assert to_static(lambda x: x * 2)(mask).tolist() == [[2, 2, 2]] * 2 and mask._data.flags.c_contiguous


@pytest.mark.parametrize("kind", ["view", "proxy", "bytes"])
def test_collections_that_are_not_containers_are_guarded(kind):
    table = bytearray(1) if kind == "bytes" else {0: 0}
    seen = table if kind == "bytes" else table.values() if kind == "view" else types.MappingProxyType(table)
    converted = to_static(lambda x: x * (sum(seen) if kind == "view" else seen[0]))
    for table[0] in (1, 2):
        assert converted(tensor([1.0])).tolist() == [table[0]]


def test_method_that_a_subclass_gains_later_is_seen():
    class Quiet(nn.ReLU):
        pass

    layer = Quiet()
    converted = to_static(lambda x: layer(x))
    assert converted(tensor([-1.0])).tolist() == [0]
    Quiet.forward = lambda self, x: x * 2
    assert converted(tensor([-1.0])).tolist() == [-2]


def test_attributes_of_a_new_tensor_come_out_with_it():
    def labelled(x):
        y = x * 2
        y.label, y.source = "double", x
        return y

    x = tensor(POS)
    y = to_static(labelled)(x)
    assert y.label == "double" and y.source is x


def test_gradient_of_a_new_leaf_comes_out_with_it():
    def saliency(x):
        x = x.detach()
        x.stop_gradient = False
        (x * x).sum().backward()
        return x

    assert to_static(saliency)(tensor([1.0, 2.0])).grad.tolist() == [2, 4]


def test_import_inside_the_function_is_guarded(monkeypatch):
    def scaled(x):
        from comparing import POS

        return x * POS[0]

    converted = to_static(scaled)
    for gain in (2.0, 3.0):
        monkeypatch.setattr("comparing.POS", [gain])
        assert converted(tensor([1.0])).tolist() == [gain]


def test_counters_that_move_together_become_inputs_together():
    meter = types.SimpleNamespace(total=0.0, count=0, steps=0)

    @to_static
    def update(x):
        meter.total, meter.count, meter.steps = meter.total + x.sum().item(), meter.count + 2, meter.steps + 1

    for _ in range(8):
        update(tensor([1.0, 2.0]))
    assert vars(meter) == {"total": 24.0, "count": 16, "steps": 8} and update.get_traced_count() == 3
