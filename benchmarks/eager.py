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
CALLS = {
    "x + x": lambda: x + x,
    "x * 2": lambda: x * 2,
    "tanh": lambda: paddle.tanh(x),
    "x @ x": lambda: x @ x,
    "sum": lambda: x.sum(1),
    "mean": lambda: x.mean(),
    "reshape": lambda: x.reshape([-1, 4]),
    "x[1]": lambda: x[1],
    "x[:, 2:5]": lambda: x[:, 2:5],
    "concat": lambda: paddle.concat([x, x]),
    "zeros": lambda: paddle.zeros([4, 4]),
    "softmax": lambda: F.softmax(x),
    "Linear": lambda: linear(x),
    "LayerNorm": lambda: norm(x),
    "LSTMCell": lambda: cell(x, (x, x)),
    "MLP step, width 32": training_step(mlp(32), paddle.randn([32, 32]), 10),
    "MLP step, width 512": training_step(mlp(512), paddle.randn([128, 512]), 10),
    "CNN step": training_step(cnn(), paddle.randn([16, 3, 32, 32]), 10),
    "Transformer step": training_step(encoder(), paddle.randn([8, 32, 64]), 10),
}

if __name__ == "__main__":
    for name, call in CALLS.items():
        number = 2 if "step" in name else 300
        best = min(timeit.repeat(call, timer=time.process_time, number=number, repeat=7))
        print(f"{name:22}{best / number * 1e6:10.1f}")
