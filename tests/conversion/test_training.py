"""Gradients through a converted call, and whole training steps as one program."""

import copy

import pytest

import refrt as paddle
from comparing import MIXED, NEG, POS, assert_same, names, tensor, verify_all
from refrt import nn, optimizer
from refrt.jit import to_static


class TwoHeads(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Tanh(), nn.Dropout(0.25))
        self.left, self.right = nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x):
        return self.left(self.body(x)) if x.sum() > 0 else self.right(self.body(x))


OPTIMIZERS = {
    "sgd": lambda rate, ps: optimizer.SGD(rate, parameters=ps, grad_clip=nn.ClipGradByValue(0.1)),
    "momentum": lambda rate, ps: optimizer.Momentum(rate, parameters=ps, grad_clip=nn.ClipGradByNorm(0.1)),
    "adam": lambda rate, ps: optimizer.Adam(rate, parameters=ps, epsilon=1e-3),
    "adamw": lambda rate, ps: optimizer.AdamW(
        rate, parameters=ps, epsilon=1e-3, weight_decay=0.5, grad_clip=nn.ClipGradByGlobalNorm(0.1)
    ),
}


@pytest.mark.parametrize("make_optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize("schedule_inside", [False, True])
@pytest.mark.parametrize("set_to_zero", [False, True])
def test_whole_step_is_one_program(make_optimizer, schedule_inside, set_to_zero):
    """The head that a step does not use has no gradient, so nothing may decay it or advance its moments."""
    original = TwoHeads()

    def train(wrap):
        model, schedule = copy.deepcopy(original), optimizer.lr.CosineAnnealingDecay(0.1, T_max=8)
        descent = make_optimizer(schedule, model.parameters())

        @wrap
        def step(x):
            loss = (model(x) ** 2).mean()
            loss.backward()
            descent.step()
            descent.clear_grad(set_to_zero)
            if schedule_inside:
                schedule.step()
            return loss

        paddle.seed(3)
        losses = []
        for batch in [[POS, MIXED], [NEG, MIXED], [NEG, NEG], [POS, POS]]:
            losses.append(step(tensor(batch, grad=False)))
            if not schedule_inside:
                schedule.step()
        return step, (losses, model.state_dict(), descent.get_lr())

    (step, got), (_, expected) = train(to_static), train(lambda function: function)
    assert_same(got, expected)
    # Zeroing a head's first gradient changes what a missing one means.
    assert step.get_traced_count() == (3 if set_to_zero else 1), step.retrace_reasons
    assert step.cache.entries[0].program.lowered.backward is None
    verify_all(step)


@pytest.mark.parametrize("wrap", [to_static, lambda function: function])
def test_cleared_gradient_is_zeros_as_in_paddle(wrap):
    used, unused = tensor(POS), tensor(POS)

    @wrap
    def step():
        (used * 2).sum().backward()
        used.clear_grad(), unused.clear_grad()

    for _ in range(3):
        step()
    assert getattr(step, "get_traced_count", lambda: 1)() == 1
    assert (used.grad.tolist(), unused.grad) == ([0, 0, 0], None)
    used.clear_grad(set_to_zero=False)
    assert used.grad is None


def test_backward_inside_accumulates_across_calls():
    w = tensor(POS)
    converted = to_static(lambda x: (w * x).sum().backward())
    for calls in (1, 2, 3):
        converted(tensor(NEG, grad=False))
        assert_same(w.grad, tensor(NEG) * calls)


def test_several_steps_in_a_tensor_loop():
    def fit(w, n):
        for _ in range(n):
            ((w - 1) ** 2).sum().backward()
            with paddle.no_grad():
                w.subtract_(0.1 * w.grad)
            w.grad = None

    got, expected = tensor(POS), tensor(POS)
    to_static(fit)(got, tensor(3))
    fit(expected, 3)
    assert_same(got, expected)
    assert got.is_leaf and not got.stop_gradient and got.grad is None


def test_argument_made_a_leaf_inside():
    def square(x):
        x.stop_gradient = False
        return x * x

    converted = to_static(square)
    for _ in range(2):
        x = tensor(POS, grad=False)
        converted(x).sum().backward()
        assert_same(x.grad, tensor(POS) * 2)


def wavy(x, n):
    for _ in range(n):
        x = paddle.nn.functional.dropout(paddle.sin(x), 0.25) * x
    return x


def test_create_graph_through_a_converted_call():
    def third_derivative(function):
        paddle.seed(1)
        y = x = tensor(POS)
        y = function(x, tensor(2))
        for _ in range(3):
            (y,) = paddle.grad(y.sum(), x, create_graph=True)
        return y

    assert_same(third_derivative(to_static(wavy)), third_derivative(wavy))


def test_retain_graph_through_a_converted_call():
    x = tensor(POS)
    y = to_static(lambda x: (x * x).sum())(x)
    y.backward(retain_graph=True)
    y.backward()
    assert_same(x.grad, x * 4)
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()


def test_no_grad_results_are_marked_and_cost_the_backward_nothing():
    def scaled(x):
        with paddle.no_grad():
            scale = paddle.exp(paddle.sin(x))
        return x + scale

    lowered = to_static(scaled).lower(tensor(POS))
    marks = {node.name: node.results[0].stop_gradient for node in lowered.forward.graph}
    assert marks == {"sin": True, "exp": True, "add": False}
    assert lowered.forward.results("saved") == []
    assert names(lowered.backward) == []


class Wasteful(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, ignored, only_saved, in_a_branch):
        ctx.save_for_backward(only_saved)
        if x.sum() > 0:
            x = x * in_a_branch
        return x + 1, paddle.cos(x)

    @staticmethod
    def backward(ctx, dy, unused):
        (only_saved,) = ctx.saved_tensor()
        return dy * only_saved + unused, dy * 7, None, None


def test_pylayer_pruning_changes_the_node_and_not_the_gradients():
    def function(x, ignored):
        return Wasteful.apply(x, ignored, paddle.exp(x).detach(), x.detach() * 2)[0]

    lowered = to_static(function).lower(tensor(POS), tensor(NEG))
    nodes = {
        stage: [n for n in program.graph if n.name == "pylayer"] for stage, program in lowered.stages.items()
    }
    shapes = [(len(node.operands), len(node.results)) for (node,) in list(nodes.values())[:4]]
    assert shapes == [(4, 3), (4, 3), (4, 2), (3, 2)]
    assert len(nodes["pylayer_operands_pruned"][0].regions[0].arguments) == 3
    assert "cos" not in names(lowered.forward)

    x, ignored = tensor(POS), tensor(NEG)
    to_static(function)(x, ignored).sum().backward()
    assert_same((x.grad, ignored.grad), (paddle.exp(x), paddle.full([3], 7.0)))


def test_pylayer_forward_may_update_a_buffer():
    peak = paddle.zeros([])

    class Observe(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            paddle.assign(paddle.maximum(peak, x.max()), peak)
            return x * peak

        @staticmethod
        def backward(ctx, dy):
            return dy * 3

    converted, x = to_static(lambda x: Observe.apply(x)), tensor(POS)
    converted(x).sum().backward()
    assert_same((peak, x.grad), (x.max(), paddle.full([3], 3.0)))
    verify_all(converted)


def test_only_what_the_gradient_needs_is_saved():
    lowered = to_static(lambda x: nn.functional.gelu(x).sum()).lower(tensor(POS))
    assert lowered.forward.results("saved") == lowered.forward.arguments("input")
    lowered = to_static(lambda x: (x * 2).sum()).lower(paddle.static.InputSpec([None]))
    assert {str(value.type) for value in lowered.forward.results("saved")} == {"i64[]"}
