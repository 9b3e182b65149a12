"""`refrt demo`: all of refrt on one small model."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

import refrt
from refrt import nn
from refrt.cli.errors import DIFFERENCE_FOUND
from refrt.cli.explain import write_page
from refrt.cli.options import OutputFile, device_option
from refrt.examples.tiny import TinyNet
from refrt.ir import Program
from refrt.jit import Lowered
from refrt.ops.control import PyLayer
from refrt_viz.wording import count_of

STEPS, BATCH = 200, 32
TOLERANCE = 1e-4
"""Relative to an array's largest element. float32 rounds at 1e-7; a wrong trip count costs about 0.1."""

Batch = tuple[np.ndarray, np.ndarray]


@click.command("demo")
@click.option(
    "-o", "--output", type=OutputFile(), default="refrt-demo.html", show_default=True, help="The page."
)
@device_option
def command(output: Path, device: str) -> None:
    """Convert a small model, train it on compiled kernels, check it against float64, and draw it."""
    refrt.seed(0)
    net = refrt.jit.to_static(TinyNet(), backend="numba")
    data = list(batches(8))
    lowered = net.lower(refrt.to_tensor(data[0][0]))
    say("Converted", "TinyNet, with a tensor `if`, a tensor `while` and a PyLayer, to one program")
    say("Derived", describe(lowered))

    started = time.perf_counter()
    losses = train(net, data)
    say(
        "Trained",
        f"{STEPS} steps on compiled {device.upper()} kernels in {time.perf_counter() - started:.1f} s: "
        f"loss {np.mean(losses[: len(data)]):.3f} -> {np.mean(losses[-len(data) :]):.3f}",
    )

    errors = np.array([errors_of(net, x, y) for x, y in trials(data)])
    agrees = bool((errors <= TOLERANCE).all())
    say(
        "Checked" if agrees else "MISMATCH",
        f"against eager float64: outputs differ by {errors[:, 0].max():.0e}, "
        f"gradients by {errors[:, 1:].max():.0e} (limit {TOLERANCE:.0e})",
        "green" if agrees else "red",
    )

    write_page(lowered, "TinyNet", output)
    say("Wrote", f"{output}: open it to follow the model from source to kernels")
    sys.exit(0 if agrees else DIFFERENCE_FOUND)


def say(verb: str, rest: str, colour: str = "green") -> None:
    click.echo(f"{click.style(f'{verb:>9}', fg=colour, bold=True)} {rest}")


def describe(lowered: Lowered) -> str:
    def pylayer_size(program: Program) -> np.ndarray:
        node = next(node for node in program.body.nodes if isinstance(node.op, PyLayer))
        return np.array([len(node.operands), len(node.results)])

    operands, results = pylayer_size(lowered.traced) - pylayer_size(lowered.forward)
    saved = set(lowered.forward.results("saved")) - set(lowered.forward.arguments("parameter"))
    return (
        f"its backward, which reads {len(saved)} saved values, "
        f"and pruned {count_of(operands, 'operand')} and {count_of(results, 'result')} of the PyLayer"
    )


def batches(count: int) -> Iterator[Batch]:
    """Points whose mean is by turns above and below zero, and a smooth function of them."""
    random = np.random.default_rng(0)
    for number in range(count):
        x = random.normal(0.5 * (-1) ** number, 1, (BATCH, 4)).astype(np.float32)
        yield x, np.tanh(x[:, :1] - x[:, 1:2])


def trials(data: list[Batch]) -> list[Batch]:
    """Two neighbouring batches take both arms. Scaling them changes how often the loop runs."""
    return [(x * scale, y) for x, y in data[:2] for scale in (0.25, 1, 2)]


def loss_of(output: refrt.Tensor, y: np.ndarray) -> refrt.Tensor:
    error = output - refrt.to_tensor(y, output.dtype, output.place)
    return (error * error).mean()


def train(net: nn.Layer, data: list[Batch]) -> list[float]:
    optimizer = refrt.optimizer.SGD(0.1, parameters=net.parameters())
    losses = []
    for step in range(STEPS):
        x, y = data[step % len(data)]
        loss = loss_of(net(refrt.to_tensor(x)), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


def errors_of(net: nn.Layer, x: np.ndarray, y: np.ndarray) -> list[float]:
    """The relative errors of the output and of each gradient.

    The judge is the unconverted model on NumPy and the tape, so it shares no converter, pass or kernel.
    """
    judge = TinyNet()
    judge.set_state_dict(net.state_dict())
    judge.to(device="cpu", dtype="float64")
    found = results_of(net, refrt.to_tensor(x), y)
    expected = results_of(judge, refrt.to_tensor(x, "float64", "cpu"), y)
    return [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, expected, strict=True)]


def results_of(net: nn.Layer, x: refrt.Tensor, y: np.ndarray) -> list[np.ndarray]:
    output = net(x)
    gradients = refrt.grad(loss_of(output, y), net.parameters())
    return [tensor.numpy() for tensor in (output, *gradients)]
