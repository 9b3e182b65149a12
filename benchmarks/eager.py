"""Eager mode's cost per call, in microseconds of CPU time on one thread: `python eager.py refrt|paddle`."""

import importlib
import os
import sys
import time
import timeit

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
paddle = importlib.import_module(sys.argv[1])
nn, F = paddle.nn, paddle.nn.functional


def training_step(model, inputs, classes):
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    labels = paddle.randint(0, classes, [inputs.shape[0]])

    def step():
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.clear_grad()

    return step


def mlp(width):
    return nn.Sequential(
        nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 10)
    )


def cnn():
    block = [
        nn.Conv2D(3, 16, 3, padding=1),
        nn.BatchNorm2D(16),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Conv2D(16, 32, 3),
    ]
    return nn.Sequential(*block, nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(32, 10))


def encoder():
    return nn.Sequential(nn.TransformerEncoderLayer(64, 4, 256), nn.Flatten(), nn.Linear(32 * 64, 10))


x, linear, norm, cell = paddle.randn([16, 16]), nn.Linear(16, 16), nn.LayerNorm(16), nn.LSTMCell(16, 16)
ids, mask, weight = paddle.arange(16), x > 0, paddle.create_parameter([16, 16], "float32")
image, conv, batch_norm = paddle.randn([2, 4, 8, 8]), nn.Conv2D(4, 4, 3, padding=1), nn.BatchNorm2D(4)
target, array = x.clone(), x.numpy()
CALLS = {
    "x + x": lambda: x + x,
    "x * 2": lambda: x * 2,
    "ids + 1": lambda: ids + 1,
    "x > 0": lambda: x > 0,
    "tanh": lambda: paddle.tanh(x),
    "maximum": lambda: paddle.maximum(x, x),
    "where": lambda: paddle.where(mask, x, x),
    "clip": lambda: paddle.clip(x, -1, 1),
    "astype": lambda: x.astype("float64"),
    "x @ x": lambda: x @ x,
    "sum": lambda: x.sum(1),
    "mean": lambda: x.mean(),
    "max": lambda: x.max(1),
    "argmax": lambda: x.argmax(1),
    "reshape": lambda: x.reshape([-1, 4]),
    "transpose": lambda: x.transpose([1, 0]),
    "unsqueeze": lambda: x.unsqueeze(0),
    "x[1]": lambda: x[1],
    "x[:, 2:5]": lambda: x[:, 2:5],
    "x[ids]": lambda: x[ids],
    "x[1] = 0": lambda: target.__setitem__(1, 0),
    "concat": lambda: paddle.concat([x, x]),
    "stack": lambda: paddle.stack([x, x]),
    "split": lambda: paddle.split(x, 2),
    "zeros": lambda: paddle.zeros([4, 4]),
    "randn": lambda: paddle.randn([16, 16]),
    "to_tensor": lambda: paddle.to_tensor(array),
    "relu": lambda: F.relu(x),
    "gelu": lambda: F.gelu(x),
    "softmax": lambda: F.softmax(x),
    "dropout": lambda: F.dropout(x, 0.1),
    "embedding": lambda: F.embedding(ids, x),
    "cross_entropy": lambda: F.cross_entropy(x, ids),
    "max_pool2d": lambda: F.max_pool2d(image, 2),
    "Linear": lambda: linear(x),
    "LayerNorm": lambda: norm(x),
    "Conv2D": lambda: conv(image),
    "BatchNorm2D": lambda: batch_norm(image),
    "LSTMCell": lambda: cell(x, (x, x)),
    "backward": lambda: paddle.tanh(x @ weight).sum().backward(),
    "MLP step, width 32": training_step(mlp(32), paddle.randn([32, 32]), 10),
    "MLP step, width 512": training_step(mlp(512), paddle.randn([128, 512]), 10),
    "CNN step": training_step(cnn(), paddle.randn([16, 3, 32, 32]), 10),
    "Transformer step": training_step(encoder(), paddle.randn([8, 32, 64]), 10),
}


def seconds_for(call):
    """The best of ten rounds, each at least four milliseconds long."""
    timer, number = timeit.Timer(call, timer=time.process_time), 1
    call()
    while timer.timeit(number) < 0.004:
        number *= 2
    return min(timer.repeat(10, number)) / number


if __name__ == "__main__":
    for name, call in CALLS.items():
        print(f"{name:22}{seconds_for(call) * 1e6:10.1f}")
