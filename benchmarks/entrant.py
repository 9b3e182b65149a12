"""One entrant on one problem. Warms up, prints a line, then times one round for each line it reads."""

import importlib
import json
import os
import resource
import sys
import time
import warnings

import imperative
import numpy as np
import problems

warnings.filterwarnings("ignore")


def paddle_like(entrant, name, s, weights, inputs, gpu):

    package, mode = entrant.split("-")
    T = importlib.import_module(package)
    imperative.bind(T, importlib.import_module(package + ".nn.functional"))
    T.set_device("gpu" if gpu else "cpu")
    train = name.endswith("_train")
    w = [T.create_parameter(list(a.shape), "float32") if train else T.to_tensor(a) for a in weights]
    for tensor, array in zip(w, weights):
        tensor.set_value(array)
    args = [T.to_tensor(a) for a in inputs]
    problem = getattr(imperative, name)

    def forward(a, b=None, c=None):  # Paddle's to_static refuses *args
        return problem(w, s, *[x for x in (a, b, c) if x is not None])

    def static(function):
        return function if mode == "eager" else T.jit.to_static(function, full_graph=True)

    if train:
        optimizer = T.optimizer.Adam(1e-4, parameters=w)
        loss_of = static(forward) if package == "paddle" else forward  # Paddle cannot capture the optimizer

        def whole_step(*xs):
            loss = loss_of(*xs)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        step = whole_step if package == "paddle" else static(whole_step)
    else:
        step = static(forward)
    return lambda: step(*args), lambda out: T.device.synchronize() if gpu else None, lambda out: out.numpy()


def pytorch(entrant, name, s, weights, inputs, gpu):
    import torch

    mode, device, train = entrant.split("-")[1], "cuda" if gpu else "cpu", name.endswith("_train")
    torch.backends.cudnn.allow_tf32 = False  # By default its convolutions are not true float32.
    imperative.bind(torch, torch.nn.functional)
    w = [torch.tensor(a, device=device, requires_grad=train) for a in weights]
    args = [torch.tensor(a, device=device) for a in inputs]
    problem = getattr(imperative, name)
    body = {
        "lstm_loop": "lstm_cell",
        "loop_train": "lstm_cell",
        "cg_solve": "cg_step",
        "decode": "decode_step",
    }
    body = body.get(name)
    if mode != "eager" and body:  # the loop stays in Python: its condition is a graph break
        setattr(imperative, body, torch.compile(getattr(imperative, body)))
    elif mode != "eager":
        problem = torch.compile(problem, mode="reduce-overhead" if mode == "overhead" else None)
    optimizer = torch.optim.Adam(w, 1e-4, fused=True, capturable=mode == "graph") if train else None

    def step():
        out = problem(w, s, *args)
        if train:
            out.backward()
            optimizer.step()
            optimizer.zero_grad()
        return out

    run = step
    if mode == "graph":  # the expert's route: compiled kernels, whole step captured by hand
        calls, graph, held = [0], torch.cuda.CUDAGraph(), []

        def run():
            calls[0] += 1
            if calls[0] <= 2:
                side = torch.cuda.Stream()
                side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    out = step().detach()
                torch.cuda.synchronize()
                return out
            if not held:
                with torch.cuda.graph(graph):
                    held.append(step())
            graph.replay()
            return held[0]

    return run, lambda out: torch.cuda.synchronize() if gpu else None, lambda out: out.detach().cpu().numpy()


def jax_jit(entrant, name, s, weights, inputs, gpu):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import functional
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    w, args = jax.device_put(weights), jax.device_put(inputs)

    def forward(w, *xs):
        return getattr(functional, name)(w, s, *xs)

    if name.endswith("_train"):
        state = [(w, [a * 0 for a in w], [a * 0 for a in w], jax.numpy.zeros(()))]
        update = jax.jit(lambda st, *xs: functional.adam_step(forward, st, *xs), donate_argnums=0)

        def run():
            state[0], loss = update(state[0], *args)
            return loss
    else:
        compiled = jax.jit(forward)

        def run():
            return compiled(w, *args)

    return run, lambda out: out.block_until_ready(), np.asarray


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    entrant, name, device, sizes = sys.argv[1:]
    gpu = device == "gpu"
    maker = {"torch": pytorch, "jax": jax_jit}.get(entrant.split("-")[0], paddle_like)
    run, wait, fetch = maker(entrant, name.partition("@")[0], *problems.make(name, device, sizes), gpu)
    before = peak_bytes()
    start = time.perf_counter()
    fetch(run())
    first = time.perf_counter() - start
    for _ in range(4):
        out = fetch(run())
    check = float(np.square(out, dtype=np.float64).sum())  # fifth call: training has moved the loss by then
    print(
        "@", json.dumps({"first": first, "check": check, "peak": peak_bytes(), "before": before}), flush=True
    )
    count = 1
    for _ in sys.stdin:
        while True:
            start = time.perf_counter()
            for _ in range(count):
                out = run()
            wait(out)
            spent = time.perf_counter() - start
            if spent > 0.05:
                break
            count *= 2
        print("@", spent / count, flush=True)


if __name__ == "__main__":
    main()
