"""What cannot be one program is refused at the user's line. Each function marks that line with `# here`."""

import contextlib
import inspect
import json
import math
import random
import time

import numpy as np
import pytest

import refrt as paddle
from comparing import POS, tensor
from refrt.jit import ConversionError, to_static

GENERATOR, ITERATOR, TABLE = np.random.default_rng(), iter(range(100)), np.zeros(3)


def refused(words):
    def as_test(function):
        def test():
            lines, first = inspect.getsourcelines(function)
            line = first + next(k for k, text in enumerate(lines) if text.rstrip().endswith("# here"))
            with pytest.raises(ConversionError) as caught:
                to_static(function)(tensor(POS, grad=False))
            assert f'File "{__file__}", line {line}' in str(caught.value)
            assert words in str(caught.value)
            assert "\nTo fix it, " in str(caught.value)

        return test

    return as_test


def test_whole_message():
    def pooled(h):
        if h.mean() > 0:
            h = h.sum()
        return h * 2

    line = pooled.__code__.co_firstlineno
    with pytest.raises(ConversionError) as caught:
        to_static(pooled)(tensor(POS))
    assert str(caught.value) == (
        "`h` is f32[] if this condition on a tensor holds and f32[3] if it does not.\n"
        f'  File "{__file__}", line {line + 1}, in pooled\n'
        "    if h.mean() > 0:\n"
        "It is needed here:\n"
        f'  File "{__file__}", line {line + 3}, in pooled\n'
        "    return h * 2\n"
        "To fix it, give it the same dtype, rank and structure on both paths, "
        "or move its uses inside the branches."
    )


@refused("`x` is")
def test_rank_grows_in_a_loop(x):
    while x.sum() < 100:  # here
        x = paddle.stack([x, x])
    return x


@refused("clock")
def test_clock(x):
    return x * time.time()  # here


@refused("random")
def test_python_random(x):
    return x * random.random()  # here


@refused("random")
def test_numpy_random(x):
    return x * np.random.rand()  # here


@refused("GENERATOR")
def test_generator_from_outside(x):
    return x * GENERATOR.random()  # here


@paddle.jit.not_to_static
def jitter():
    return np.random.rand()


@refused("random")
def test_random_in_unconverted_code(x):
    return x * jitter()  # here


@refused("ITERATOR")
def test_iterator_from_outside(x):
    return x * next(ITERATOR)  # here


@refused("TABLE")
def test_write_to_an_outside_array(x):
    TABLE[0] += 1  # here
    return x


@refused("cannot be traced")
def test_iterator_advanced_on_one_path(x):
    numbers = iter([1, 2, 3])
    if x.sum() > 0:
        next(numbers)  # here
    return x * next(numbers)


@refused("would catch it")
def test_run_time_exception_is_caught(x):
    try:
        if x.sum() > 0:
            raise ValueError  # here
    except ValueError:
        x = x * 2
    return x


@refused("NumPy")
def test_refusal_passes_the_users_handler(x):
    try:
        return x.numpy()  # here
    except Exception:
        return x


@refused("changed in place")
def test_write_to_one_of_two_tensors(x):
    a, b = x * 2, x * 3
    chosen = a if x.sum() > 0 else b
    chosen[0] = 0.0  # here
    return a


@refused("changed in place")
def test_write_to_one_of_two_lists(x):
    a, b = [x], [x * 2]
    chosen = a if x.sum() > 0 else b
    chosen[0] = x * 3  # here
    return a[0]


@refused("changed in place")
def test_write_to_a_tensor_in_a_grown_list(x):
    y, seen = x * 1, []
    while y.sum() < 20:
        y.add_(x)  # here
        seen.append(y)
    return paddle.stack(seen)


@refused("changed in place")
def test_write_to_a_dict_in_a_grown_list(x):
    log = []
    while x.sum() < 20:
        x = x * 2
        log.append({"x": x})
    log[-1]["x"] = x * 0  # here
    return log


@refused("holds f32[3] and f32[]")
def test_tensor_picks_from_a_mixed_list(x):
    return [x, x.sum()][x.argmax()]  # here


@refused("dict key")
def test_item_as_a_key(x):
    return {x.argmax().item(): x}  # here


@refused("A tensor decides which str")
def test_picked_string_as_a_new_key(x):
    return {"up" if x.sum() > 0 else "down": x}  # here


@refused("string depends on a tensor")
def test_text_is_compared(x):
    return x * 2 if f"{x.argmax().item()}" == "1" else x  # here


@refused("runs in Python")
def test_filter_in_a_comprehension(x):
    return {k: v for k, v in enumerate(x) if v > 1}  # here


@refused("finally")
def test_return_in_finally(x):
    try:
        x = x * 2
    finally:
        return x  # noqa: B012  # here


@refused("locals")
def test_locals(x):
    return locals()["x"]  # here


@refused("changes Python state")
def test_hook_with_a_side_effect(x):
    seen, w = [], x.detach()
    w.stop_gradient = False
    y = w * 2
    y.register_hook(lambda grad: seen.append(grad))  # here
    return paddle.grad(y, w), seen


def test_function_without_source_is_traced_until_it_branches():
    namespace = {"GAIN": 2}
    exec("def plain(x): return x * GAIN\ndef branchy(x): return x if x.sum() > 0 else -x", namespace)
    plain = to_static(namespace["plain"])
    for namespace["GAIN"] in (2, 3):
        assert plain(tensor([1.0])).tolist() == [namespace["GAIN"]]
    with pytest.raises(ConversionError, match=r'File "<string>", line 2, in branchy'):
        to_static(namespace["branchy"])(tensor(POS))


def test_shape_error_points_at_the_users_line():
    def mismatched(x):
        return x + paddle.ones([4])

    with pytest.raises(ValueError, match=r"cannot broadcast shapes \[3\] and \[4\]") as caught:
        to_static(mismatched)(tensor(POS))
    assert any(entry.lineno + 1 == mismatched.__code__.co_firstlineno + 1 for entry in caught.traceback)


def test_a_refusal_leaves_pythons_state_as_it_was():
    log, weight = {"calls": 0}, tensor(POS, grad=False)

    def failing(x):
        log["calls"] += 1
        weight.add_(x)
        return x.numpy()

    with pytest.raises(ConversionError):
        to_static(failing)(tensor(POS, grad=False))
    assert log == {"calls": 0}
    assert weight.tolist() == pytest.approx(POS)


@refused("needs a gradient")
def test_stop_gradient_that_depends_on_the_path(x):
    w = x.detach()
    w.stop_gradient = False
    y = w * 2 if x.sum() > 0 else x
    return (y + 1).stop_gradient  # here


@refused("cannot be traced")
def test_numpy_writes_on_one_path(x):
    table = np.zeros(3, "float32")
    if x.sum() > 0:
        np.add(table, 1, out=table)  # here
    return x + table


@refused("would catch it")
def test_index_error_is_caught(x):
    try:
        return x[x.argmax() + 2]  # here
    except IndexError:
        return x[0]


class Forgiving:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, where):
        return kind is ValueError


@refused("would catch it")
def test_exception_is_swallowed_by_a_context_manager(x):
    with Forgiving():
        if x.sum() > 0:
            raise ValueError  # here
    return x


@refused("`redirect_stdout` has ended")
def test_redirected_print(x):
    with contextlib.redirect_stdout(None):
        print(x)  # here


@refused("not known until the program runs")
def test_library_needs_a_number(x):
    return json.dumps({"peak": x.max().item()})  # here


@refused("complex")
def test_root_of_a_negative_number(x):
    return (-x.max().item()) ** 0.5  # here


@refused("class that converted code defines")
def test_class_as_a_namespace(x):
    class Totals:
        count = 0

    Totals.count += 1  # here
    return x * Totals.count


@refused("`gain` is")
def test_list_grows_while_it_is_looped_over(x):
    gains = [1.0, 2.0]
    for k, gain in enumerate(gains):
        x = x * gain  # here
        if k == 0 and x.sum() > 0:
            gains.append(3.0)
    return x


@refused("This test runs in Python")
def test_lazy_generator_filtered_by_a_tensor(x):
    return next(k for k in range(3) if x[k] < 0)  # here


@refused("This test runs in Python")
def test_assignment_expression_behind_a_tensor(x):
    return x.sum() > 0 and (twice := x * 2).sum() > twice[0]  # here


@refused("asks for the class")
def test_class_pattern_on_a_number_that_a_tensor_decides(x):
    match int(x.argmax()):
        case int():  # here
            return x


@refused("would change `TABLE`")
def test_numpy_writes_to_an_array_from_outside(x):
    try:
        np.copyto(TABLE, 7)  # here
    finally:
        assert not TABLE.any()


@refused("outgrown 64 bits")
def test_int_overflows(x):
    code = 1
    for k in range(x.argmax() + 20):
        code = code * 31 + k  # here
    return code


@refused("NumPy needs")
def test_refusal_inside_a_library_names_the_users_line(x):
    return np.median([x.sum().item(), 1.0])  # here


@refused("The length of this list is not known")
def test_list_of_run_time_length_is_a_shape(x):
    return x.reshape([1] * int(x.argmax()) + [-1])  # here


@refused("outgrown 64 bits")
def test_shift_overflows(x):
    return 1 << (int(x.argmax()) + 63)  # here


@refused("outgrown 64 bits")
def test_product_overflows(x):
    return math.prod([int(x.argmax()) + 1] * 70)  # here


@refused("too large")
def test_constant_is_too_large(x):
    return int(x.argmax()) * 10**30  # here
