"""Large programs stay small on the page, and lose nothing on the way."""

import pytest

import refrt as paddle
from refrt_viz import draw, views
from refrt_viz.diagram import Frame, nodes_of
from refrt_viz.folding import BUDGET, fold, structured
from refrt_viz.sketch import Sketch
from viz_models import Block, Stack, lower, tangle, texts


@pytest.fixture(scope="module")
def stack():
    """Twelve equal blocks, one that differs, and seven more."""
    return lower(Stack(Block(paddle.sin if number == 12 else paddle.tanh) for number in range(20)), [2, 4])


def shown(program, depth=None, **options):
    return fold(structured([Sketch(program, "").diagram()], **options), depth)[0]


def repeats(diagram):
    return [(x.title, x.repeats) for x in diagram.root.walk() if isinstance(x, Frame) and x.repeats]


def test_only_equal_blocks_are_drawn_once(stack):
    assert repeats(shown(stack.forward)) == [
        ("blocks.0–11", "×12 in sequence"),
        ("blocks.13–19", "×7 in sequence"),
    ]
    assert repeats(shown(stack.forward, repeats=False)) == []


def test_an_unrolled_loop_is_a_repeat():
    def f(x):
        for _ in range(50):
            x = paddle.sin(x) + x
        return x

    diagram = shown(lower(f, [2]).traced)
    assert repeats(diagram) == [("repeated", "×50 in sequence")]
    wires = {
        (wire.source.title or wire.source.kind, wire.target.title or wire.target.kind)
        for wire in diagram.wires
    }
    assert wires == {
        ("input", "passed"),
        ("passed", "sin"),
        ("passed", "add"),
        ("sin", "add"),
        ("add", "output"),
    }


def test_equal_ops_with_other_wiring_are_no_repeat():
    def f(x):
        for step in range(40):
            y = paddle.sin(x)
            x = y - x if step < 30 else x - y
        return x

    assert [count for _, count in repeats(shown(lower(f, [2]).traced))] == [
        "×30 in sequence",
        "×10 in sequence",
    ]


@pytest.mark.parametrize("depth", [None, 0, 1, 2])
def test_every_op_is_in_exactly_one_box(stack, depth):
    for program in (stack.forward, stack.backward, tangle(700)):
        ops = [node for node in program.body.nodes if not node.op.is_constant]
        assert sorted(map(id, nodes_of(shown(program, depth).root))) == sorted(map(id, ops))


def test_depth_counts_levels(stack):
    assert [box.title for box in shown(stack.forward, 0).root.boxes] == ["", "blocks", "sum", ""]
    assert len(shown(stack.forward, 1, repeats=False).root.boxes) == 20 + 3


def test_a_folded_box_counts_all_its_copies(stack):
    assert "912 parameters" in " ".join(texts(draw(stack, depth=1)))  # 12 * (32 + 8 + 32 + 4)


def test_focus_shows_one_layer_or_a_range(stack):
    assert [box.title for box in shown(stack.forward, focus="blocks.12").root.boxes] == [
        "", "linear", "sin", "linear", "add", "",
    ]  # fmt: skip
    assert len(shown(stack.forward, focus="blocks.1").root.boxes) == 6  # Not blocks.10 too.
    assert [box.number for box in shown(tangle(99), focus="11-13").root.boxes if box.number] == [11, 12, 13]


def test_a_diff_opens_only_where_the_difference_is(stack):
    plain = lower(Stack(Block() for _ in range(20)), [2, 4])
    before, after = views.diff_view(plain, stack).structured().fold()
    assert [(box.title, box.mark) for box in after.root.boxes if box.mark] == [("sin", "added")]
    assert [box.title for box in before.root.boxes if box.hidden] == ["blocks.0–11", "blocks.13–19"]


def test_ten_thousand_ops_fit_the_budget():
    diagram = shown(tangle(10_000))
    assert len(diagram.root.boxes) <= BUDGET
    assert len(diagram.wires) <= 3 * BUDGET


def test_layers_among_many_loose_ops_keep_their_names():
    class Sparse(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second = Block(), Block(paddle.sin)

        def forward(self, x):
            for layer in (self.first, self.second):
                for step in range(2, 42):
                    x = x * step
                x = layer(x)
            return x

    titles = [box.title for box in shown(lower(Sparse(), [2, 4]).traced, 0).root.boxes if box.hidden]
    assert titles[3:6] == ["ops 31-40", "first", "ops 45-54"] and titles[-1] == "second"


def test_a_folded_box_that_only_gains_ops_is_changed_and_not_added(tiny):
    after = views.diff_view(tiny.traced, tiny.forward).structured().fold(0)[1]
    assert {box.title: box.mark for box in after.root.boxes}["while h.max() > 0.9"] == "changed"


def test_blocks_with_inputs_of_their_own_are_no_repeat():
    class Towers(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.towers = paddle.nn.LayerList([Block() for _ in range(20)])

        def forward(self, x):
            inputs = [x * scale for scale in range(2, 22)]
            return [tower(x) for tower, x in zip(self.towers, inputs)]

    assert repeats(shown(lower(Towers(), [2, 4]).traced)) == []


def test_a_folded_box_counts_the_gradients_that_it_returns(stack):
    words = texts(draw(stack, "backward", depth=1))
    counts = [word for word in words if word.endswith(" gradients")]
    assert counts == ["→ 28 gradients", "→ 4 gradients", "→ 49 gradients"]  # Four a block, and that of x.


def test_a_repeat_in_the_joint_view_shows_the_same_copy_on_both_sides(stack):
    forward, backward = views.joint_view(stack).structured().fold(9)
    places = [
        {box.tooltip.rpartition("in ")[2] for box in side.root.boxes if box.title.startswith("linear")}
        for side in (forward, backward)
    ]
    assert places[0] == places[1] == {f"blocks.{k}.{name}" for k in (0, 12, 13) for name in ("up", "down")}


def test_a_folded_line_of_a_schedule_names_its_ops(stack):
    assert "4 ops: 2 linear, tanh, add" in texts(draw(stack.traced, "schedule", depth=1))
