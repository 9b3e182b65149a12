"""Loss curves from the same start on the same batches, on real data that packages ship."""

import re
from pydoc_data.topics import topics

import numpy as np

from versus_paddle.sides import noise, run_on

TEXT = "".join(topics[key] for key in sorted(topics)).encode("ascii", "ignore")
"""The language reference, which `help()` shows."""


def digits():
    """The 8 by 8 handwritten digits of Alpaydin and Kaynak (UCI), as scikit-learn ships them."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return np.float32(images.reshape(-1, 1, 8, 8) / 16), np.int64(labels)


def cnn(paddle):
    nn = paddle.nn
    model = nn.Sequential(
        nn.Conv2D(1, 8, 3, padding=1), nn.BatchNorm2D(8), nn.ReLU(), nn.MaxPool2D(2), nn.Conv2D(8, 16, 3),
        nn.ReLU(), nn.Flatten(), nn.Linear(64, 10),
    )  # fmt: skip
    return model, paddle.optimizer.Momentum(0.02, parameters=model.parameters(), weight_decay=1e-4)


def gpt(paddle):
    nn = paddle.nn

    class Gpt(nn.Layer):
        def __init__(self):
            super().__init__()
            self.letters, self.places = nn.Embedding(128, 48), nn.Embedding(32, 48)
            block = nn.TransformerEncoderLayer(48, 4, 96, 0.0, "gelu", normalize_before=True)
            self.blocks, self.head = nn.TransformerEncoder(block, 2, nn.LayerNorm(48)), nn.Linear(48, 128)

        def forward(self, letters):
            x = self.letters(letters) + self.places(paddle.arange(32))
            return self.head(self.blocks(x, paddle.tril(paddle.ones([32, 32])) > 0))

    model, clip = Gpt(), nn.ClipGradByGlobalNorm(1.0)
    return model, paddle.optimizer.AdamW(3e-3, parameters=model.parameters(), grad_clip=clip)


def losses(paddle, build, batches):
    model, optimizer = build(paddle)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.set_value(np.float32(noise(parameter.shape, name) * 0.1))
    curve = []
    for inputs, labels in batches:
        loss = paddle.nn.functional.cross_entropy(model(paddle.to_tensor(inputs)), paddle.to_tensor(labels))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        curve.append(loss.item())
    return np.array(curve)


def batches_for(build, steps):
    random = np.random.RandomState(0)
    if build is cnn:
        images, labels = digits()
        return [(images[rows], labels[rows]) for rows in random.randint(len(images), size=(steps, 32))]
    letters = np.frombuffer(TEXT, np.uint8).astype(np.int64)
    windows = letters[random.randint(len(letters) - 33, size=(steps, 16, 1)) + np.arange(33)]
    return [(window[:, :-1].copy(), window[:, 1:].copy()) for window in windows]


def compare(pattern="", steps=200):
    report = {}
    for build in (build for build in (cnn, gpt) if re.search(pattern, build.__name__)):
        batches = batches_for(build, int(steps))
        got, expected = (run_on(framework, losses, build, batches) for framework in ("refrt", "paddle"))
        gap = np.abs(got - expected).max()
        print(
            f"{build.__name__}: from {expected[0]:.4f} to {got[-1]:.4f} (refrt), {expected[-1]:.4f} (Paddle)"
        )
        print(f"{build.__name__}: the largest gap between refrt and Paddle is {gap:.1e}")
        report[build.__name__] = None if gap < 1e-2 and got[-1] < got[0] else f"the losses differ by {gap}"
    return report
