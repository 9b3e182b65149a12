"""What each view says about a small program."""

import math
import os
import subprocess
import sys

import pygraphviz
import pytest

import refrt as paddle
import refrt_viz
from random_programs import random_program
from refrt import runtime
from refrt_viz import draw, style, views
from refrt_viz.diagram import Frame
from refrt_viz.folding import fold
from refrt_viz.junctions import with_junctions
from refrt_viz.picture import render_svg
from refrt_viz.pylayers import prunings
from refrt_viz.sketch import Sketch
from refrt_viz.timeline import INTERPRETED, Timeline
from viz_models import AWKWARD_NAMES, awkward, lower, tangle, texts


def name(box):
    return box.title or box.rows[0].name


def test_regions_are_nested_frames(tiny):
    root = Sketch(tiny.forward, "").diagram().root
    branch, loop, pylayer = (child for child in root.children if isinstance(child, Frame))
    arms = {arm.title: [box.title for box in arm.boxes] for arm in branch.children if arm.kind == "arm"}
    assert arms == {"then": ["tanh"], "else": ["multiply(·, 2)"]}
    assert [name(box) for box in loop.boxes if box.kind == "carried"] == ["h", "trips"]
    assert (branch.title, loop.title, pylayer.title) == (
        "if x.mean() > 0",
        "while h.max() > 0.9",
        "pylayer Sine",
    )


def test_a_loop_feeds_each_carried_value_back(tiny):
    wires = Sketch(tiny.forward, "").diagram().wires
    assert {(name(wire.source), name(wire.target)) for wire in wires if wire.kind == "repeat"} == {
        ("multiply(·, 0.75)", "h"),
        ("add(·, 1)", "trips"),
        ("greater_than(·, 0.9)", "h.max() > 0.9"),
    }


def test_values_without_gradient_look_different(tiny):
    kinds = {box.title: box.kind for box in Sketch(tiny.forward, "").diagram().root.boxes}
    assert (kinds["clip"], kinds["tanh"]) == ("no_grad", "op")


def test_forward_has_names_and_types_but_no_constant_boxes(tiny):
    words = texts(draw(tiny))
    assert {"x", "hard", "embed", "f32[32,16]", "◆ weight  f32[4,16]", "multiply(·, 0.75)"} <= set(words)
    assert not any("constant" in word for word in words)


def test_joint_pairs_each_saved_value_and_adds_up_their_sizes(tiny):
    forward, backward = (diagram.root.boxes for diagram in views.joint_view(tiny).diagrams)
    saved = {one.number: one.value for box in forward for one in box.saves}
    read = {one.number: one.value for box in backward for one in box.reads}
    assert sorted(read) == list(range(1, len(tiny.forward.results("saved"))))  # A weight has no number.
    assert all(saved[number].type == read[number].type for number in saved)
    assert "6.15 kB in all" in texts(draw(tiny, "joint"))  # Three f32[32,16], an i64 and a bool.


def test_joint_wires_each_saved_value_from_its_maker_to_its_readers(tiny):
    graph = pygraphviz.AGraph(string=draw(tiny, "joint").source)
    forward, backward = (diagram.root.boxes for diagram in views.joint_view(tiny).diagrams)
    (cos,), (multiply,) = (
        [box for box in boxes if any(one.value.name == "slope" for one in box.saves + box.reads)]
        for boxes in (forward, backward)
    )
    (into,), (out,) = graph.out_edges(cos.id), [e for e in graph.in_edges(multiply.id) if e.attr["tailport"]]
    assert (into[1], into.attr["headport"]) == (out[0], out.attr["tailport"])


def test_a_value_that_both_arms_read_enters_once(tiny):
    wires = with_junctions(Sketch(tiny.forward, "").diagram()).wires
    assert [wire.source.title for wire in wires if wire.target.kind == "junction"] == ["linear"]
    assert [w.target.title for w in wires if w.source.kind == "junction"] == ["tanh", "multiply(·, 2)"]


def test_pruning_marks_what_the_passes_drop(tiny):
    ((before, after),) = prunings(tiny.stages["split"])
    assert [(box.kind, name(box)) for box in before.root.boxes if box.mark] == [
        ("input", "h"),
        ("op", "max"),
        ("output", "peak"),
    ]
    assert [name(box) for box in after.root.boxes] == ["hard", "sin", "cos", "y", "saved slope"]


def test_schedule_follows_priorities():
    def f(x):
        late = paddle.sin(x)
        with paddle.jit.scheduling_priority(-3):
            early = paddle.cos(x)
        return late, early

    words = texts(draw(lower(f, [8]), "schedule"))
    assert words.index("cos") < words.index("-3") < words.index("sin")


def steps_of(program):
    timeline = Timeline(program, "")
    return timeline.steps(fold([timeline.diagram()])[0])


def test_schedule_puts_independent_steps_on_branches_and_counts_live_bytes():
    program = lower(lambda x: paddle.sin(x) + paddle.cos(x), [8]).traced
    sin, cos, add = steps_of(program)
    assert sin.branch != cos.branch and set(add.after) == {sin, cos}
    assert [step.live_bytes for step in (sin, cos, add)] == [32, 64, 96]
    assert add.live_bytes == runtime.peak_bytes(program.body)


def test_schedule_says_what_ends_a_stretch():
    def f(x):
        y = paddle.sin(x)
        print(y)
        return paddle.cos(y)

    steps = steps_of(lower(f, [8]).stages["fused"])
    assert [step.stretches for step in steps] == [[1], [INTERPRETED], [2]]
    assert steps[1].reason == "it calls Python"


def marks(before, after):
    sides = views.diff_view(lower(before, [4], [4]), lower(after, [4], [4])).diagrams
    return [{box.title: box.mark for box in side.root.boxes if box.mark} for side in sides]


def test_diff_finds_added_removed_and_changed_ops():
    def base(x, y):
        return paddle.sin(x) * 2 - y

    def longer(x, y):
        return paddle.exp(paddle.sin(x)) * 2 - y

    def tripled(x, y):
        return paddle.sin(x) * 3 - y

    def swapped(x, y):
        return y - paddle.sin(x) * 2

    assert marks(base, base) == [{}, {}]
    assert marks(base, longer) == [{}, {"exp": "added"}]
    assert marks(longer, base) == [{"exp": "removed"}, {}]
    assert marks(base, tripled) == [{"multiply(·, 2)": "changed"}, {"multiply(·, 3)": "changed"}]
    assert marks(base, swapped) == [{"subtract": "changed"}] * 2


def test_diff_ignores_the_order_of_independent_ops():
    def first(x, y):
        a, b = paddle.sin(x), paddle.sin(y)
        return a - b

    def second(x, y):
        b, a = paddle.sin(y), paddle.sin(x)
        return a - b

    assert marks(first, second) == [{}, {}]


def fill_of(picture, title):
    (line,) = (line for line in picture.source.splitlines() if f"<b>{title}</b>" in line)
    return line.partition('fillcolor="')[2][:7]


def test_colours_follow_numbers():
    program = lower(lambda x: paddle.tanh(paddle.exp(paddle.cos(paddle.sin(x)))), [8]).traced
    sin, cos, exp, _ = program.body.nodes
    picture = draw(program, colour_by={sin: 1e-7, cos: 1e-2, exp: math.nan}, colour_label="error")
    fills = [fill_of(picture, title) for title in ("sin", "cos", "exp", "tanh")]
    assert fills == [style.HEAT[0], style.HEAT[-1], style.HEAT[-1], style.PLAIN]
    assert {"error 1e-07", "error nan", "error (log scale)  1e-07"} <= set(texts(picture))


@pytest.mark.parametrize(
    ("stage", "name", "title"), [("traced", "pylayer", "pylayer Sine"), ("fused", "fused", "fused kernel")]
)
def test_an_open_frame_shows_the_number_of_its_node(tiny, stage, name, title):
    program = tiny.stages[stage]
    node = next(node for node in program.body.nodes if node.name == name)
    picture = draw(program, colour_by={node: 7}, colour_label="µs")
    assert f"{title}: µs 7" in texts(picture)
    assert picture.source.count(f'fillcolor="{style.HEAT[-1]}"') == 1


def test_a_profile_colours_its_own_program():
    x = paddle.ones([8, 8])
    program = lower(lambda x: paddle.sin(x @ x), [8, 8]).traced
    profile = runtime.profile(program, [x.numpy()], backend="reference")
    seconds = {row.node: row.seconds for row in profile.rows}
    picture = draw(profile.program, "schedule", colour_by=seconds, colour_label="seconds", combine=sum)
    assert any(word.startswith("seconds") for word in texts(picture))
    with pytest.raises(ValueError, match="no node of `colour_by` is in this picture"):
        draw(tangle(3), colour_by=seconds)


@pytest.mark.parametrize("view", ["forward", "schedule"])
def test_names_show_as_typed(view):
    words = texts(draw(awkward(), view, depth=9, repeats=False))
    assert all(name in words for name in AWKWARD_NAMES)


def test_control_characters_are_spelled_out():
    program = tangle(1)
    program.body.arguments[0].name = "a\0b\nc"
    assert "a\\x00b\\nc" in texts(draw(program))


def test_dot_text_is_the_same_in_every_process(tiny):
    script = (
        "import refrt, refrt_viz; from refrt.examples.tiny import TinyNet; "
        "tiny = refrt.jit.to_static(TinyNet()).lower(refrt.static.InputSpec([32, 4], stop_gradient=True)); "
        "print(ascii([refrt_viz.draw(tiny, view).source for view in refrt_viz.VIEWS[:-1]]))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert printed.stdout.strip() == ascii([draw(tiny, view).source for view in refrt_viz.VIEWS[:-1]])


@pytest.mark.parametrize(
    ("extension", "start"), [("svg", b"<svg"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")]
)
def test_the_extension_chooses_the_format(tmp_path, extension, start):
    draw(tangle(3)).save(tmp_path / f"out.{extension}")
    assert (tmp_path / f"out.{extension}").read_bytes().startswith(start)


def test_a_notebook_gets_an_svg_that_suits_a_dark_page():
    assert "prefers-color-scheme:dark" in draw(tangle(3))._repr_svg_()


def test_a_failed_save_leaves_the_old_file(tmp_path):
    for name, error, words in [
        ("a.jpg", ValueError, "one of svg"),
        ("a.svg", refrt_viz.LayoutError, "smaller depth"),
    ]:
        (tmp_path / name).write_text("old")
        with pytest.raises(error, match=words):
            draw(tangle(300), depth=9, timeout=0.01).save(tmp_path / name)
        assert (tmp_path / name).read_text() == "old"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"view": "sideways"}, "must be one of forward"),
        ({"view": "diff"}, "needs a second program"),
        ({"view": "pylayer"}, "calls no PyLayer"),
        ({"view": "joint"}, "has no backward program"),
        ({"depth": -1}, "0 or more"),
        ({"focus": "nowhere"}, "a range of ops within 1-1"),
    ],
)
def test_bad_requests_are_explained(options, words):
    with pytest.raises(ValueError, match=words):
        draw(lower(lambda x: x > 0, [2]), **options)


def test_every_view_of_random_control_flow_is_laid_out():
    sources = []
    for seed in range(6):
        program, _ = random_program(seed)
        for value in program.body.arguments:
            value.stop_gradient = not value.type.is_float
        sources += [draw(program, view, depth=seed % 3 or None).source for view in ("forward", "schedule")]
        sources.append(draw(paddle.jit.Lowered(program).stages["fused"], against=program).source)
    assert all("</svg>" in svg for svg in render_svg(sources))


def test_only_a_layout_with_its_channels_last_is_spelled_out():
    def layouts(layer):
        return [word for word in texts(draw(lower(layer, [2, 4, 4, 4]))) if "data_format" in word]

    assert layouts(paddle.nn.BatchNorm2D(4)) == []
    assert layouts(paddle.nn.BatchNorm2D(4, data_format="NHWC")) == ["data_format=NHWC"]
