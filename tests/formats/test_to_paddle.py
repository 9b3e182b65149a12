"""What refrt saves, real Paddle loads, and gets the same answers from."""

import numpy as np
import pytest

import refrt
from formats.exchange import assert_same, flat, give_inputs, in_paddle, needs_paddle, normal, paddle_outputs
from formats.models import SPECS, Everything, seeded
from refrt import nn
from refrt.nn import functional as F
from refrt.static import InputSpec


def named_composites(x):
    vector = refrt.to_tensor(normal(4))
    names = "relu6 hardswish swish silu softsign celu elu hardshrink hardsigmoid hardtanh"
    names += " leaky_relu selu softplus"
    return [
        *(getattr(F, name)(x * 4) for name in (*names.split(), "softshrink", "log_sigmoid", "mish", "gelu")),
        F.gelu(x, True), refrt.rsqrt(x.abs()), x.sinh(), x.cosh(), x.asinh(),
        (x.abs() + 1).acosh(), x.tanh().atanh(), F.layer_norm(x, [6, 7]),
        x.tril(1), x.triu(-1), x.mean([0, -1], True), x.mean(), x.astype("int32").mean(1),
        F.batch_norm(x, vector, vector.abs(), vector, vector), F.group_norm(x, 2, 1e-3, vector),
        F.adaptive_avg_pool2d(x, [4, 3]), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
        F.interpolate(x, scale_factor=2), F.interpolate(x, [9, 5], mode="bilinear", align_corners=True),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"), F.embedding(x.argmax(1), x[0, 0], padding_idx=1),
        x + refrt.to_tensor([np.nan, np.inf, -np.inf, 0, 0, 0, 0]),
        refrt.to_tensor([2**62 + 1, -(2**63)]), x, x,
    ]  # fmt: skip


def shrinking(x):
    """Branches and a loop whose values end up empty, and a list of pieces that differ in length."""
    rest, pieces = x.flatten(), []
    for threshold in range(refrt.to_tensor(8)):
        pieces.append(x[x < threshold])
        rest = rest[rest >= threshold] if threshold % 2 == 0 else rest * 1
    return rest, refrt.concat(pieces)


def lists_that_fork(x):
    """Paddle's arrays change in place, so one that is read after it has been copied must not."""
    items = []
    for k in range((x[0, 0, 0, 0] * 0 + 3).astype("int64")):
        items.append(x.sum() * k)
    before = refrt.stack(items)
    a, b = x.mean(), x.max()
    while len(items) > 1:
        a, b = b, a + items.pop()
    items[0] = a
    return before, refrt.stack(items), a, b


def gradient_penalty(x):
    x.stop_gradient = False
    h = F.max_pool2d(
        F.conv2d(x, x.mean() + refrt.to_tensor(normal(4, 2, 3, 3)), stride=2, padding=1, groups=2), 2
    )
    while h.abs().mean() > 0.5:
        h = h.sin() * 0.8
    return refrt.grad((h * x.mean([2, 3], True)).sum(), x)


class Stack(nn.Layer):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2D(4, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.Conv2DTranspose(4, 2, 2, 2)
        )
        self.encoder, self.lstm = nn.TransformerEncoderLayer(14, 2, 8), nn.LSTM(14, 3, direction="bidirect")

    def forward(self, x):
        return self.lstm(self.encoder(self.image(x).mean(1)))


IMAGES = [InputSpec([None, 4, None, 7])], [[normal(2, 4, 6, 7)], [normal(1, 4, 6, 7, seed=1)]]
CASES = {
    "everything": (
        lambda: seeded(Everything()).eval(),
        SPECS,
        [[normal(5, 3), np.array(3)], [normal(1, 3), np.array(0)]],
    ),
    "stack": (lambda: seeded(Stack()).eval(), *IMAGES),
    **{
        f.__name__: (lambda f=f: f, *IMAGES)
        for f in (named_composites, shrinking, lists_that_fork, gradient_penalty)
    },
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in CASES}
    for name, (build, specs, calls) in CASES.items():
        refrt.jit.save(build(), made[name] / "model", specs)
        give_inputs(made[name], *calls)
    return made


@pytest.fixture(scope="module")
def run_by_paddle(folders):
    in_paddle("run", *folders.values())
    return folders


def eager_outputs(name):
    build, _, calls = CASES[name]
    results = [flat(build()(*map(refrt.to_tensor, call))) for call in calls]
    return [[np.asarray(y) for y in outputs if not isinstance(y, str | None)] for outputs in results]


@needs_paddle
@pytest.mark.parametrize("name", CASES)
def test_paddle_runs_it(run_by_paddle, name):
    for number, expected in enumerate(eager_outputs(name)):
        for position, pair in enumerate(
            zip(paddle_outputs(run_by_paddle[name], number), expected, strict=True)
        ):
            print("output", position)
            assert_same(*pair)


@pytest.mark.parametrize("name", CASES)
def test_refrt_runs_paddles_half(folders, name):
    model = refrt.jit.load(folders[name], paddle_program=True)
    for call, expected in zip(CASES[name][2], eager_outputs(name)):
        assert_same(model(*call), expected)


TRAIN_IN_PADDLE = """
import numpy as np

def main(paddle, folder):
    model = paddle.jit.load(str(folder / "model"))
    model.train()
    x = paddle.to_tensor(np.load(folder / "inputs0.npz")["arr_0"], stop_gradient=False)
    (model(x) ** 2).sum().backward()
    gradients = {str(p.numpy().sum()): p.grad.numpy() for p in model.parameters()}
    np.savez(folder / "gradients.npz", x=x.grad.numpy(), **gradients)
    np.save(folder / "half.npy", model.half_way(x).numpy())
"""


@needs_paddle
def test_paddle_trains_it_and_finds_its_methods(tmp_path):
    class Gated(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.second = nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 2)

        def forward(self, x):
            h = self.norm(self.first(x))
            return self.second(F.gelu(h) * h.detach() if x.sum() > 0 else h[:, ::-1])

        @refrt.jit.to_static(input_spec=[InputSpec([None, 3])])
        def half_way(self, x):
            return self.first(x)

    layer, x = seeded(Gated()), refrt.to_tensor(normal(5, 3) + 1, stop_gradient=False)
    refrt.jit.save(layer, tmp_path / "model", [InputSpec([None, 3])])
    give_inputs(tmp_path, [x.numpy()])
    (tmp_path / "job.py").write_text(TRAIN_IN_PADDLE)
    in_paddle(tmp_path / "job.py", tmp_path)
    (layer(x) ** 2).sum().backward()
    found = np.load(
        tmp_path / "gradients.npz"
    )  # Paddle renames parameters on loading, so they go by their sums.
    assert_same(
        [found["x"], *(found[str(p.numpy().sum())] for p in layer.parameters())],
        [p.grad for p in (x, *layer.parameters())],
    )
    assert_same(np.load(tmp_path / "half.npy"), layer.first(x))
