"""Does memory stay flat? Over many calls of one training step, and over many shapes of one function.

    python benchmarks/memory.py [--device gpu] [--calls 100000] [--shapes 1000]

It prints the resident memory at five points of each run, and fails if the second half of a run adds
more than the allowance. Linux only.
"""

import argparse
import gc
import os
import sys
from pathlib import Path

import refrt as paddle
from refrt.runtime.gpu.memory import spare_bytes

ALLOWANCE_MB = 2.0


def resident_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def is_flat(name, count, call):
    readings, pool = [], []
    for number in range(count):
        call(number)
        if (number + 1) % (count // 5) == 0:
            readings.append(resident_mb())
            pool.append(spare_bytes() / 1e6)
    print(f"{name:<42} resident MB", *(f"{mb:7.1f}" for mb in readings))
    if any(pool):
        print(f"{'':<42} GPU pool MB", *(f"{mb:7.1f}" for mb in pool))
    return max(readings[-1] - readings[2], pool[-1] - pool[2]) <= ALLOWANCE_MB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=1_000)
    options = parser.parse_args()
    paddle.set_device(options.device)

    net = paddle.nn.Sequential(paddle.nn.Linear(8, 16), paddle.nn.Tanh(), paddle.nn.Linear(16, 1))
    optimizer, batch = paddle.optimizer.Adam(1e-3, parameters=net.parameters()), paddle.randn([4, 8])

    def loss_of(x):
        while x.abs().max() > 1:
            x = x / 2
        return net(x).square().mean()

    def train(loss_of, x):
        loss_of(x).backward()
        optimizer.step()
        optimizer.clear_grad()

    whole_step = paddle.jit.to_static(lambda x: train(loss_of, x))
    traced_per_shape = paddle.jit.to_static(loss_of)
    any_batch = paddle.jit.to_static(loss_of, input_spec=[paddle.static.InputSpec([None, 8])])

    def rows(number):
        """All different, and in a shuffled order, so that later calls are no larger than earlier ones."""
        return paddle.randn([1 + number * 7919 % options.shapes, 8])

    runs = [
        ("calls of a whole training step", options.calls, lambda _: whole_step(batch)),
        ("calls with an eager backward()", options.calls, lambda _: any_batch(batch).backward()),
        ("shapes of one program", options.shapes, lambda number: any_batch(rows(number)).backward()),
        (
            "shapes, each traced anew",
            options.shapes,
            lambda number: traced_per_shape(rows(number)).backward(),
        ),
    ]
    verdicts = [is_flat(f"{count:,} {name}", count, call) for name, count, call in runs]
    sys.exit(None if all(verdicts) else "memory grew")


if __name__ == "__main__":
    main()
