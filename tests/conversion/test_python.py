"""Corners of Python that the conformance corpus does not visit. Each function is its own test."""

import contextlib
import enum
import functools
import heapq
import itertools
import math
import sys
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
import pytest

import refrt as paddle
from comparing import MIXED, NEG, POS, agrees

BOTH = (POS,), (NEG,)
TRIPS = (POS, 3), (POS, 0), (NEG, 1)


@agrees(*TRIPS)
def test_state_starts_as_none(x, n):
    h = None
    for _ in range(n):
        h = x if h is None else paddle.tanh(h) * x
    return h


@agrees((MIXED, 3), (NEG, 2), (NEG, 0))
def test_best_so_far(x, n):
    best = None
    for i in range(n):
        if best is None or x[i] > best:
            best = x[i]
    return best


@agrees(*TRIPS)
def test_vector_total_starts_as_zero(x, n):
    total = 0
    for i in range(n):
        for j in range(i):
            total += x * j
    return total


@agrees(*BOTH)
def test_falling_off_the_end_gives_none(x):
    if x.sum() > 0:
        return x * 2


@agrees(*BOTH)
def test_unbound_read_raises_as_in_python(x):
    if x.sum() > 0:
        y = x * 2
    return y


@agrees(*BOTH)
def test_deleted_on_one_path(x):
    y = x * 2
    if x.sum() > 0:
        del y
    return y


@agrees(*BOTH)
def test_raise_with_a_tensor_in_its_text(x):
    if x.sum() < 0:
        raise ValueError(f"the sum is {x.sum().item():.2f}, at %d" % 3)
    return x


class OutOfRangeError(Exception):
    def __init__(self, low, high):
        super().__init__(f"not in {low}..{high}")
        self.low = low


@agrees(*TRIPS)
def test_own_exception_from_a_late_iteration(x, n):
    for i in range(n):
        x = x * 2
        if x.max() > 10:
            raise OutOfRangeError(i, 10)
    return x


@agrees(*BOTH)
def test_error_on_a_path_that_is_not_taken(x):
    if x.sum() < 0:
        x = {}["missing"]
    return x * 2


@agrees(*TRIPS)
def test_python_division_by_zero(x, n):
    return x * (6 / n.item())


@agrees(*BOTH)
def test_returned_text(x):
    return "sum={:.1f}".format(float(x.sum())) + "!"  # noqa: UP032


@agrees(*BOTH)
def test_math_on_items(x):
    peak = x.abs().max().item()
    return (
        x * math.sqrt(peak) + math.floor(peak * 2),
        round(peak),
        math.log(peak, 2),
        divmod(int(peak * 5), 3),
    )


@agrees(*TRIPS)
def test_items_are_python_numbers(x, n):
    count = n.item()
    return isinstance(count, int), type(count / 2) is float, isinstance(count, paddle.Tensor), count in (1, 3)


@agrees((POS,), ([9.0, 9.0, 9.0],))
def test_endless_count_with_break(x):
    for step in itertools.count(1):
        x = x * 1.5
        if x.sum() > 50:
            return x, step


@agrees((POS,), ([9.0, 9.0, 9.0],))
def test_long_range_with_break_picks_from_python_list(x):
    steps = [paddle.sin, paddle.exp, paddle.tanh] * 5
    for k in range(len(steps)):
        x = steps[k](x) + x * 0.5
        if x.sum() > 9:
            break
    return x


@agrees(*BOTH)
def test_generator_effects_stop_at_the_break(x):
    def counting(seen):
        for k in range(3):
            seen["count"] += 1
            yield k

    seen = {"count": 0}
    for k in counting(seen):
        if x.sum() > k:
            break
    return x * seen["count"]


@agrees(*BOTH)
def test_all_short_circuits(x):
    checked = {"count": 0}

    def positive(v):
        checked["count"] += 1
        return v > 0

    return all(positive(v) for v in x), checked["count"]


@agrees(*TRIPS)
def test_list_of_run_time_length_is_returned(x, n):
    outs, sizes = [], []
    for i in range(n):
        outs += [x * i]
        sizes.append(i * 2)
    return outs, sizes, sum(sizes), sum(x * k for k in range(n))


@agrees(*TRIPS)
def test_loop_over_a_grown_list(x, n):
    parts = [x]
    for _ in range(n):
        parts = parts + [paddle.sin(parts[-1])]
    for k, part in enumerate(reversed(parts)):
        x = x + part * k
    return x


@agrees(*TRIPS)
def test_tensor_picks_from_numbers(x, n):
    for i in range(n):
        x = x * [0.5, 2, 3][i]
    return x


class Slotted:
    __slots__ = ("__hidden", "value")

    def __init__(self, value):
        self.value, self.__hidden = value, 2

    def grow(self):
        if self.value.sum() > 0:
            self.value = self.value * self.__hidden
            self.__hidden += 1
        return self.__hidden

    def __add__(self, other):
        return Slotted(self.value + other) if other.sum() > 0 else self

    def __len__(self):
        return 7

    def __getitem__(self, k):
        return self.value[k] if self.value[0] > 0 else -self.value[k]


@agrees(*BOTH)
def test_slots_private_names_and_special_methods(x):
    thing = Slotted(x)
    hidden = thing.grow()
    return (thing + x).value, hidden, len(thing), thing[1]


@dataclass
class State:
    h: object
    seen: list = field(default_factory=list)

    @functools.cached_property
    def doubled(self):
        return self.h * 2


@agrees(*TRIPS)
def test_fresh_object_in_every_iteration(x, n):
    state = State(x)
    for _ in range(n):
        state = State(paddle.sin(state.h))
    return state.h, state.doubled


@agrees(*BOTH)
def test_other_containers(x):
    window, sums, tags = deque([x, x * 2], maxlen=2), defaultdict(float), {"a"}
    sums["k"] += 1.0
    if x.sum() > 0:
        window.append(x * 3)
        sums["k"] += 2.0
        tags.add("a")
    return window[0] + window[1], sums["k"], len(tags)


@agrees(*BOTH)
def test_write_by_the_standard_library_is_seen(x):
    heap = [3, 5]
    if x.sum() > 0:
        heapq.heapreplace(heap, 9)
    return x * heap[0]


@paddle.jit.not_to_static
def count_call(tally):
    tally["calls"] += 1


@agrees(*TRIPS)
def test_write_by_unconverted_code_is_seen(x, n):
    tally = {"calls": 0}
    for _ in range(n):
        count_call(tally)
    return x * tally["calls"]


class Mode(enum.Enum):
    UP = 1


@agrees((POS, (1, 2)), (NEG, {"gain": 3}), (POS, Mode.UP), (POS, "other"))
def test_structural_match(x, option):
    match option:
        case (a, b) if x.sum() > 0:
            return x * a + b
        case {"gain": gain}:
            return x * gain
        case Mode.UP:
            return x + 1
        case other:
            return x * len(other)


@agrees(*BOTH)
def test_annotations_imports_and_own_names(x):
    then, result, running = 1, 2, 3
    if x.sum() > 0:
        import math as maths

        y: float = maths.pi
        return x * y * then
    return x * result * running


@agrees(*BOTH)
def test_exception_cancels_a_jump(x):
    @contextlib.contextmanager
    def failing():
        yield
        raise KeyError

    try:
        with failing():
            return x
    except KeyError:
        x = x * 2 if x.sum() > 0 else x * 3
    return x + 1


@agrees(*BOTH)
def test_numpy_constants_and_seeded_generators(x):
    table = np.random.default_rng(0).standard_normal(3).astype("float32")
    table[0] = 2
    return x * paddle.to_tensor(table) if x.sum() > 0 else x


@agrees(*BOTH)
def test_callbacks_of_builtins_are_converted(x):
    parts = list(map(lambda v: v if v > 0 else -v * 2, x))  # noqa: C417
    return max(parts, key=lambda v: v * v), sorted([3, 1], key=lambda k: -k)


@agrees((POS, 2), (NEG, 0))
def test_functional_control_flow(x, n):
    def body(i, v):
        return i + 1, paddle.static.nn.cond(v.sum() > 0, lambda: v * 2, lambda: v - 1)

    return paddle.static.nn.while_loop(lambda i, v: i < n, body, [paddle.zeros([], "int64"), x])


@agrees(*BOTH)
def test_write_after_rebinding_on_one_path(x):
    y = x * 2
    if x.sum() > 0:
        y = y + 1
    y[0] = 5.0
    return y


@agrees(*TRIPS)
def test_view_follows_writes_in_a_loop(x, n):
    y = x * 1
    tail = y[1:]
    for _ in range(n):
        y[2] = tail.sum()
        tail[0] = y[0] * y[2]
    return y, tail


@agrees(([4.0, 0.0],), ([-4.0, 0.0],))
def test_absent_gradient_is_not_zero(x):
    steep = paddle.sqrt(x[1:])  # Its slope is infinite, so a zero gradient would give NaN.
    return x[0] * 2 if x[0] > 0 else x[0] + steep.detach()[0] * 0 + 1


@agrees((POS, MIXED), (NEG, MIXED))
def test_gradient_is_none_on_the_other_path(x, y):
    return x * y if x.sum() > 0 else x * 2


@agrees((POS, MIXED, 0), (POS, MIXED, 2))
def test_gradient_is_none_after_zero_trips(x, y, n):
    for _ in range(n):
        x = x * y
    return x


@agrees(*TRIPS)
def test_second_derivative_through_nested_loops(x, n):
    y = x
    for i in range(n):
        for _ in range(i + 1):
            y = paddle.sin(y) * x if y.sum() > 0 else y * y
    (slope,) = paddle.grad((y * y).sum(), x, create_graph=True)
    return slope * x


@agrees(*BOTH)
def test_hooks_see_earlier_uses_in_order(x):
    y = x * x
    early = y * 3
    y.register_hook(lambda g: g + 1)
    y.register_hook(lambda g: g * 2 if g.sum() > 0 else None)
    return early + y


@agrees(*BOTH)
def test_lambdas_on_one_line(x):
    double, shift = (lambda v: v * 2 if v.sum() > 0 else v), (lambda v: v + 2 if v.sum() > 0 else v)
    return double(shift(x))


@agrees((MIXED, 3), (POS, 2), (NEG, 0))
def test_comprehension_filtered_by_a_tensor(x, n):
    return [v * 2 for v in x if v > 0 if v < 1.5], sum(x[k] for k in range(n) if x[k] > 0) + x[0]


@agrees((POS, 4), (POS, 1), (NEG, 2))
def test_methods_of_a_grown_list(x, n):
    items = [x]
    for _ in range(n):
        items.append(paddle.sin(items[-1]) * x)
    first = items.pop(0)
    items.insert(1, x * 3)
    items.reverse()
    items.extend(items[:-1])
    return first, paddle.stack([x] + items[1:] + items[::-2]), len(items[: n - 2])


class Restless(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        return dy + 1


@agrees(*TRIPS)
def test_unused_list_item_gets_no_gradient(x, n):
    items = [x * 1]
    for _ in range(n):
        items.append(Restless.apply(x))
    return items[0] + items[-1]


@functools.cache
def ramp(size):
    return paddle.arange(size).astype("float32")


@agrees(([1.0] * 5,), ([1.0] * 6,))
def test_cached_function_keeps_real_tensors(x):
    return x * ramp(len(x)) + ramp(len(x) + 7)[7:]


@agrees(*TRIPS)
def test_an_item_is_not_a_tensor(x, n):
    return hasattr(n.item(), "shape")


@agrees(*TRIPS, (MIXED, 2))
def test_string_picked_by_a_tensor(x, n):
    mood = "idle"
    for i in range(n):
        label, pick = f"step {i}", lambda v: v * 2
        mood = "up" if x[i] > 0 else "down"
        x = pick(x) if mood == "up" else x - 1
        del label
    return x, mood, f"it went {mood}"


@agrees(*BOTH)
def test_layer_made_inside(x):
    return paddle.nn.Sequential(paddle.nn.ReLU(), paddle.nn.Tanh())(x)


class Defaults:
    gain = 2.0


@agrees(*BOTH, ([9.0],))
def test_attribute_set_on_one_path(x):
    thing = Defaults()
    if x.sum() > 0:
        thing.gain, thing.extra = 3.0, x
    return x * thing.gain if x.sum() > 5 or x.sum() < 0 else thing.extra


@agrees(*TRIPS, (MIXED, 2))
def test_generator_expression_filtered_by_a_tensor(x, n):
    return (
        max((v for v in x if v < 0), default=None),
        min(k for k in range(n) if x[k] > 0),
        tuple(v for v in x if v > 0),
    )


@agrees(*TRIPS)
def test_nested_comprehension(x, n):
    return [x * i * j for i in range(n) if i != 1 for j in range(i + 1)]


@agrees(*BOTH, (MIXED,))
def test_assignment_expression_as_a_test(x):
    if (total := x.sum()) > 0:
        return total * 2
    return total


@agrees(*TRIPS, (MIXED, 2), (NEG, 2))
def test_patterns_on_a_bool_that_a_tensor_decides(x, n):
    match bool(x.sum() > n):
        case True:
            return x * 2
        case None:
            return x * 3
    return x


@agrees(*BOTH, (MIXED,))
def test_generator_with_effects_is_left_early(x):
    made = 0

    def positions():
        nonlocal made
        for k in range(3):
            made += 1
            yield k

    for k in positions():
        if x[k] < 0:
            break
    return made


@agrees(*TRIPS)
def test_exceptions_that_keep_fields_of_their_own(x, n):
    if n > 2:
        raise FileNotFoundError(2, "no such file", "weights.npz")
    return x


def test_exit_happens_only_on_the_runs_that_reach_it():
    def checked(x):
        if x.isnan().any():
            sys.exit(3)
        return x

    converted = paddle.jit.to_static(checked)
    assert converted(paddle.ones([1])).tolist() == [1]
    with pytest.raises(SystemExit) as caught:
        converted(paddle.full([1], math.nan))
    assert caught.value.code == 3


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_round_to_digits_is_exact(backend):
    numbers = [2.675, 0.125, 0.375, 1.005, -0.285, 0.145, 8.345, 1e300, -7.0, math.inf]
    numbers += list(np.random.default_rng(0).integers(0, 10**5, 200) / 1000)
    converted = paddle.jit.to_static(lambda x: round(x.item(), 2), backend=backend)
    assert [converted(paddle.to_tensor(x, "float64")) for x in numbers] == [
        round(float(x), 2) for x in numbers
    ]


@agrees(*TRIPS)
def test_float_arithmetic_raises_as_in_python(x, n):
    return float(n) ** -1, math.exp(int(n) * 300), x / np.sqrt(int(n) + 1)


@dataclass
class Meter:
    total: float = 0.0

    def __str__(self):
        return f"{self.total:.2f} so far"


@agrees(*TRIPS)
def test_text_of_an_object_that_holds_tensors(x, n):
    meter = Meter(float(x.sum()))
    before = f"{meter}, {meter!s:>20}"
    meter.total += int(n)
    return before, str(meter)


@agrees((POS, 8), (POS, 1000), (POS, 2**29), (POS, 5), (POS, 0))
def test_logarithms_of_whole_powers_are_whole(x, n):
    return math.floor(math.log10(int(n))), math.ceil(math.log2(int(n)))


@agrees(*TRIPS)
def test_numpy_on_a_size_that_a_tensor_decides(x, n):
    head = x[:n]
    return head / np.sqrt(head.shape[0] + 1), int(np.prod([*head.shape, 2])), int(np.ceil(head.shape[0] / 2))


@agrees(*BOTH)
def test_index_in_range_inside_a_try(x):
    try:
        return paddle.nn.functional.embedding(x.argsort(), x[:, None]), [x, -x][x.argmax() % 2]
    except IndexError:
        return None


@agrees(*TRIPS, (POS, 2))
def test_shapes_with_unknown_sizes_are_compared(x, n):
    head = x[:n]
    return (
        head.shape == x.shape,
        tuple(head[None].shape) != (1, 2),
        head.shape == [0, 1],
        list(range(n)) == [0, 1],
    )


@agrees(*TRIPS)
def test_list_is_padded_to_a_length(x, n):
    return list(range(n)) + [-1] * (3 - int(n)), int(n) * (x, -x)


@agrees((POS, 3), (NEG, 1))
def test_axis_of_unknown_size_is_unbound(x, n):
    steps = paddle.outer(x, x[:n]).unbind(axis=1)
    return paddle.add_n([step * k for k, step in enumerate(steps)]), float(np.mean([float(x[0]), int(n)]))


@agrees((POS, 3), (NEG, 1), (NEG, 0))
def test_functions_of_sequences_keep_their_keywords(x, n):
    pieces = x[:n].unbind(dim=0) + paddle.unstack(x[:n], name="pieces") + x.unstack(0, 3)[: int(n)]
    return paddle.add_n([x, x], name="twice"), paddle.add_n(inputs=[x[: k + 1] for k in range(n)][:2]), pieces
