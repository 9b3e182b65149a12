"""The interpreter, and the two tools built on it: the stepper and the profile."""

import json
import weakref

import numpy as np
import pytest

from random_programs import random_program
from refrt.ir import FLOAT32, INT64, Builder, Location, Program, TensorType
from refrt.ops import control, effects, pointwise
from refrt.ops.creation import Constant
from refrt.runtime import Interpreter, ReferenceBackend, Stepper, profile


def halving():
    """while n >= 0: x = x // n; n = n - step"""
    builder = Builder()
    x, n, step = (
        builder.region.add_argument(TensorType(INT64, ()), name=name) for name in ("x", "n", "step")
    )

    def unfinished(count):
        return builder.apply(pointwise.GREATER_EQUAL, count, builder.apply(Constant(np.array(0))))

    with builder.inside() as body:
        builder.location = Location("loop.py", 2, "halving")
        h, count = body.add_argument(x.type, name="h"), body.add_argument(n.type, name="count")
        results = (
            builder.apply(pointwise.FLOOR_DIVIDE, h, count),
            builder.apply(pointwise.SUBTRACT, count, step),
        )
        body.results = [unfinished(results[1]), *results]
    builder.location = Location("loop.py", 1, "halving")
    loop = builder.emit(control.WHILE, [unfinished(n), x, n, *builder.close(body)], [body])
    builder.region.results = [builder.apply(pointwise.NEGATIVE, loop.results[0])]
    return Program.of("halving", builder.region)


def numbers(*values):
    return [np.array(value) for value in values]


def test_a_loop_runs_any_number_of_times():
    run = Interpreter()
    assert run(halving().body, numbers(600, 5, 2)) == [-40]
    assert run(halving().body, numbers(600, -1, 2)) == [-600]


def test_an_error_names_the_innermost_line_once():
    with pytest.raises(ZeroDivisionError) as caught:
        Interpreter()(halving().body, numbers(600, 4, 2))
    assert caught.value.__notes__ == [
        'The converted program was running this line:\n  File "loop.py", line 2, in halving'
    ]


def test_a_value_is_freed_after_its_last_use():
    builder, seen = Builder(), []
    x = builder.region.add_argument(TensorType(FLOAT32, (2,)))
    early = builder.apply(pointwise.EXP, x)
    builder.emit(effects.Callback("watch", lambda array: seen.append(weakref.ref(array))), [early])
    builder.emit(effects.Callback("look", lambda: seen.append(seen[0]() is None)), [])
    Interpreter()(builder.region, [np.ones(2, FLOAT32)])
    assert seen[1] is True


@pytest.mark.filterwarnings("error")
def test_float64_mode_stays_wide_and_overflow_is_silent():
    builder = Builder()
    x = builder.region.add_argument(TensorType(FLOAT32, ()))
    builder.region.results = [builder.apply(pointwise.Cast(FLOAT32), builder.apply(pointwise.EXP, x))]
    arguments = [np.array(100, FLOAT32)]
    assert Interpreter()(builder.region, arguments) == [np.inf]
    assert Interpreter(ReferenceBackend(float64=True))(builder.region, arguments) == [np.exp(100.0)]


def test_the_stepper_goes_into_regions_and_shows_values():
    stepper = Stepper(halving(), numbers(600, 5, 2))
    seen = [(stepper.depth, stepper["h"], stepper["%x"]) for node in stepper if node.name == "floor_divide"]
    assert seen == [(1, 600, 600), (1, 120, 600), (1, 40, 600)]
    assert stepper.results == [-40]
    with pytest.raises(KeyError, match="h has no value at this point; these do: %x, %n, %step"):
        stepper["h"]
    with pytest.raises(RuntimeError, match="has ended"):
        stepper.step()


def test_the_stepper_steps_over_a_loop():
    stepper = Stepper(halving(), numbers(600, 5, 2))
    while stepper.node.name != "while":
        stepper.step()
    assert stepper.step_over().name == "negative"
    assert stepper[stepper.node.operands[0]] == 40


def test_after_an_error_the_stepper_still_shows_the_values_that_caused_it():
    stepper = Stepper(halving(), numbers(600, 4, 2))
    with pytest.raises(ZeroDivisionError):
        stepper.finish()
    assert (stepper["h"], stepper["count"], stepper.results) == (75, 0, None)


@pytest.mark.parametrize("seed", range(10))
def test_the_stepper_agrees_with_the_interpreter(seed):
    program, arguments = random_program(seed)
    np.testing.assert_array_equal(
        Stepper(program, arguments).finish(), Interpreter()(program.body, arguments)
    )


def test_a_profile_counts_each_instruction_and_its_trace_nests(tmp_path):
    report = profile(halving(), numbers(600, 5, 2), "reference")
    calls = {row.node.name: row.calls for row in report.rows}
    assert (calls["while"], calls["floor_divide"]) == (1, 3)
    assert any("floor_divide" in line and "loop.py:2" in line for line in str(report).splitlines())
    outermost = sum(event.duration for event in report.events if event.node.location.line == 1)
    assert sum(row.seconds for row in report.rows) == pytest.approx(outermost)

    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (loop,) = (event for event in events if event["name"] == "while")
    inner = [event for event in events if event["args"]["line"] == 2]
    assert len(inner) == 12
    assert all(loop["ts"] <= e["ts"] <= e["ts"] + e["dur"] <= loop["ts"] + loop["dur"] for e in inner)
