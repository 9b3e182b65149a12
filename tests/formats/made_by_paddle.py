"""Models and checkpoints for real Paddle to save, with its answers beside them. `in_paddle.py` runs this."""

import os

import numpy as np


def functions(paddle):
    """Each takes a batch of images, [?, 4, 6, 7], and uses ops or settings that no fixture has."""
    F, nn = paddle.nn.functional, paddle.nn
    w = lambda *shape: paddle.to_tensor(np.random.default_rng(1).standard_normal(shape).astype("float32"))  # noqa: E731
    nhwc = lambda x: x.transpose([0, 2, 3, 1])  # noqa: E731
    rows = lambda x: x.reshape([0, 4, 42])  # noqa: E731
    lengths = lambda x: (x[:, 0, 0, 0] > 0).astype("int32") + 2  # noqa: E731
    gru, simple = nn.GRU(42, 3, 2, "bidirect"), nn.SimpleRNN(42, 3, activation="relu")
    lstm, long, prelu = nn.LSTM(42, 3, direction="bidirect"), nn.LSTM(2, 3), nn.PReLU(4)
    transformer = nn.Transformer(42, 2, 1, 1, 8, dropout=0.0)
    stepped = nn.RNN(nn.GRUCell(42, 3), is_reverse=True)
    attention = nn.MultiHeadAttention(42, 3)
    for layer in (gru, simple, lstm, long, transformer, attention):
        layer.eval()

    def activations(x):
        names = "celu elu hardshrink hardtanh log_sigmoid mish relu6 selu silu softshrink"
        names += " softsign swish tanhshrink"
        plain = [getattr(F, name)(x * 3) for name in (*names.split(), "thresholded_relu")]
        return [*plain, F.gelu(x, True), F.leaky_relu(x, 0.3), F.softplus(x, 2, 1), prelu(x), F.maxout(x, 2)]

    def convolutions(x):
        return [
            F.conv2d(x, w(6, 2, 3, 2), w(6), (2, 1), [1, 0, 2, 1], (1, 2), 2),
            F.conv2d(x, w(3, 4, 3, 3), stride=2, padding="SAME"),
            F.conv2d(x, w(3, 4, 3, 3), padding="SAME", dilation=2),
            F.conv2d(nhwc(x), w(3, 4, 3, 3), padding="VALID", data_format="NHWC"),
            F.conv1d(rows(x), w(2, 4, 3), padding=1),
            F.conv2d_transpose(x, w(4, 1, 3, 3), stride=2, padding=1, output_padding=1, groups=4),
            F.conv2d_transpose(x, w(4, 2, 2, 2), stride=2, output_size=[13, 14]),
        ]

    def pools(x):
        return [
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, exclusive=False),
            F.avg_pool2d(nhwc(x), 2, ceil_mode=True, data_format="NHWC"),
            F.adaptive_avg_pool2d(x, [4, 3]),
            *F.adaptive_max_pool2d(x, 2, return_mask=True),
            *F.max_pool2d(x, 2, return_mask=True),
            F.avg_pool1d(rows(x), 4),
        ]

    def resizing(x):
        return [
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.interpolate(x, [9, 4], mode="bilinear", align_mode=1),
            F.interpolate(x, [paddle.shape(x)[0] + 3, 5], mode="nearest"),
            F.interpolate(x, [8, 9], mode="bicubic"),
            F.interpolate(nhwc(x), scale_factor=2, data_format="NHWC"),
            F.pixel_shuffle(x, 2),
            F.channel_shuffle(x, 2),
            *(F.pad(x, [1, 2, 0, 3], mode) for mode in ("reflect", "replicate", "circular")),
        ]

    def sampling(x):
        grid = nhwc(x[:, :2]) * 0.9
        settings = [
            ("bilinear", "zeros", True),
            ("bilinear", "reflection", False),
            ("nearest", "border", False),
        ]
        return [F.grid_sample(x, grid, *each) for each in settings]

    def norms(x):
        return [
            F.group_norm(x, 2, 1e-3, w(4), w(4)),
            F.instance_norm(x),
            F.layer_norm(x, [6, 7]),
            F.batch_norm(nhwc(x), w(4), w(4).abs(), w(4), w(4), data_format="NHWC"),
            F.normalize(x, axis=2),
            F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
            paddle.linalg.norm(x, p="fro", axis=[2, 3]),
            paddle.std(x, 1),
            paddle.var(x),
        ]

    def recurrent(x):
        y, (h, c) = lstm(rows(x), sequence_length=lengths(x))
        return [*gru(rows(x)), *simple(rows(x)), y, h, c, long(x.reshape([0, 84, 2]))[0]]

    def attending(x):
        q = nhwc(x)
        return [
            transformer(rows(x), rows(x)),
            attention(rows(x)),
            F.scaled_dot_product_attention(q, q, q, is_causal=True),
        ]

    def indexing(x):
        index, y = paddle.to_tensor([2, 0, -1]), x * 1
        y[:, 1::2, None, -1] = x[:, :2, :1, 0]
        y[y > 1] = 0.5
        y[:, index, 1] = 7.0
        return [
            y, x[..., ::-2], x[:, 3:0:-1, -4:], x[:, index, :, index], x[:, :, index][-1],
            x[x > 0], x[None, :, 1],
            paddle.gather(x, index[:2], 2), *paddle.topk(x, 2, 2, largest=False), *paddle.unbind(x, 1),
            *paddle.split(x, [1, -1, 2], 3), paddle.roll(x, 3), paddle.tile(x, [2, 1]),
            paddle.sort(x, 1, True), x.argmin(), x.argmax(2, keepdim=True),
            paddle.cumsum(x), paddle.repeat_interleave(x, 2, 1), paddle.diff(x),
        ]  # fmt: skip

    def integers(x):
        n = (x * 5).astype("int64")
        return [
            n // 3,
            n % 3,
            n * 2 - 1,
            n / 2,
            -n,
            n**2,
            n.clip(-2, 2),
            n.sum(1),
            (n > 0).sum(),
            n & n.flip(1),
        ]

    def shapes(x):
        batch = paddle.shape(x)[0]
        return [
            x.reshape([batch * 2, -1]), paddle.arange(batch, dtype="int64"), paddle.shape(x),
            paddle.zeros([batch, 2]) + x.mean(), paddle.eye(batch),
            x[:1].expand([batch, -1, -1, -1]), x[: batch - 1], paddle.linspace(0, 1, batch),
        ]  # fmt: skip

    def differentiating(x):
        h = F.conv2d(F.conv2d(x, w(4, 4, 3, 3), padding=1), w(4, 1, 3, 3), padding=1, groups=4)
        h = F.hardswish(F.batch_norm(h, w(4), w(4).abs() + 9, w(4), w(4)))
        h = F.max_pool2d(F.relu(h), 2).flatten(2).transpose([2, 0, 1])
        # With a scale that needs no gradient, Paddle's CPU kernel gets that of layer norm wrong.
        h = F.dropout(F.gelu(F.layer_norm(h, [4], None, w(4)) @ w(4, 4)), 0.5, training=False)
        h = F.softmax(paddle.concat([h.tanh() - F.sigmoid(h), h.masked_fill(h > 0, 2.0)], -1))
        loss = F.cross_entropy(h.reshape([-1, 8]), h.argmin(-1).flatten()) + (x[:, 1:] / 3).square().mean()
        return paddle.grad(loss + (h.exp() * h.sin()).sum(), x)

    def stepping(x):
        return list(stepped(rows(x), sequence_length=lengths(x)))

    everything = dict(locals())
    return {name: f for name, f in everything.items() if callable(f) and getattr(f, "__name__", "") == name}


def record(paddle, folder, model, spec, calls):
    """The answers are those of the loaded model, so that a fault in Paddle's converter does not count."""
    paddle.jit.save(
        model, str(folder / "model"), input_spec=spec and [paddle.static.InputSpec(spec, "float32", "x")]
    )
    loaded = paddle.jit.load(str(folder / "model"))
    for number, shape in enumerate(calls):
        x = np.random.default_rng(number).standard_normal(shape).astype("float32")
        result = loaded(paddle.to_tensor(x))
        np.savez(folder / f"inputs{number}.npz", x)
        np.savez(
            folder / f"outputs{number}.npz",
            *(y.numpy() for y in (result if isinstance(result, list) else [result])),
        )


def record_architecture(paddle, folder, name):
    model = getattr(paddle.vision.models, name)()
    for key, value in model.state_dict().items():
        if key.endswith(("_mean", "_variance")):
            value.set_value(paddle.uniform(value.shape, min=0.5, max=1.5) - key.endswith("_mean"))
    model.eval()
    side = {"alexnet": 224, "googlenet": 224, "inception_v3": 96, "LeNet": 28}.get(name, 64)
    shape = [1 if name == "LeNet" else 3, side, side]
    record(paddle, folder, model, [None, *shape], [[2, *shape]])


def main(paddle, folder):
    paddle.seed(0)
    if names := os.environ.get("ARCHITECTURES"):
        for name in names.split():
            record_architecture(paddle, folder / name, name)
        return

    class Holder(paddle.nn.Layer):
        def __init__(self, function):
            super().__init__()
            self.function = paddle.jit.not_to_static(function)
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            self.layers = paddle.nn.LayerList([x for x in cells if isinstance(x, paddle.nn.Layer)])

        def forward(self, x):
            return self.function(x)

    for name, function in functions(paddle).items():
        record(paddle, folder / name, Holder(function), [None, 4, 6, 7], [[2, 4, 6, 7], [3, 4, 6, 7]])

    class TwoMethods(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear = paddle.nn.Linear(3, 2)

        @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 3])], full_graph=True)
        def forward(self, x):
            return self.linear(x)

        @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 3])], full_graph=True)
        def squashed(self, x):
            return paddle.tanh(self.linear(x))

    layer = TwoMethods()
    record(paddle, folder / "two_methods", layer, None, [[2, 3]])
    schedule = paddle.optimizer.lr.StepDecay(0.1, 2)
    optimizer = paddle.optimizer.Adam(schedule, parameters=layer.parameters())
    layer.train()
    layer.linear(paddle.ones([1, 3])).sum().backward()
    optimizer.step()
    paddle.save(optimizer.state_dict(), str(folder / "adam.pdopt"))
    paddle.save(
        {"step": 3, "model": layer.state_dict(), "best": [np.float32(0.5)]}, str(folder / "nested.pdparams")
    )
    for protocol in (2, 4):
        paddle.save(layer.state_dict(), str(folder / f"layer{protocol}.pdparams"), protocol)
    np.savez(folder / "state.npz", **{key: value.numpy() for key, value in layer.state_dict().items()})
    theirs = {name: paddle.load(str(folder / f"{name}.from_refrt")) for name in ("state", "nested")}
    assert layer.set_state_dict(theirs["state"]) == ([], []) and theirs["nested"]["step"] == 7
    np.savez(folder / "seen.npz", layer.linear.weight.numpy(), theirs["nested"]["tensors"][0].numpy())
