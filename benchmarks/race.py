"""Time refrt beside Paddle, PyTorch and JAX, in alternating rounds, and check that they all agree.

Each entrant has a process of its own. The figure is the best peer's time divided by refrt's.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import problems
import psutil

PEERS = {
    "cpu": "paddle-eager,paddle-static,torch-eager,torch-compile,jax-jit",
    "gpu": "torch-eager,torch-compile,torch-overhead,torch-graph,jax-jit",
}
# PyTorch cannot capture a loop on a tensor, and a bare replay takes no arguments, which is what `call` times.
LOOPS = "lstm_loop", "cg_solve", "decode", "loop_train"
CANNOT = dict.fromkeys(LOOPS, ("torch-overhead", "torch-graph")) | {"call": ("torch-graph",)}


def answer(process):
    """The entrant's next report, or None if it has died. Frameworks print other things too."""
    return next((json.loads(line[2:]) for line in process.stdout if line.startswith("@ ")), None)


def wait_until_idle(process):
    """Its threads spin for a while after their work, and would take a core from the next entrant."""
    watched = psutil.Process(process.pid)
    for _ in range(20):
        if watched.cpu_percent(interval=0.05) < 30:
            return


def start(entrant, name, options, environment):
    script = Path(__file__).with_name("entrant.py")
    return subprocess.Popen(
        [sys.executable, "-B", script, entrant, name, options.device, options.sizes],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if options.verbose else subprocess.DEVNULL,
        text=True,
        env=environment,
    )


def warm_up(names, options, environment):
    """For each problem, its entrants' processes and first reports."""
    processes, ready = {name: {} for name in names}, {name: {} for name in names}
    for name in names:
        for entrant in options.entrants.split(","):
            if entrant not in CANNOT.get(name, ()):
                processes[name][entrant] = process = start(entrant, name, options, environment)
                if not options.together:  # One at a time, so that first calls are timed alone.
                    ready[name][entrant] = answer(process)
    if options.together:
        ready = {name: {entrant: answer(x) for entrant, x in processes[name].items()} for name in names}
    return [(name, processes[name], ready[name]) for name in names]


def race(name, processes, ready, count):
    """Print a line per entrant, and return the times of those that finished and agreed."""
    rounds = {entrant: [] for entrant in processes if ready[entrant]}
    for _ in range(count):
        for entrant, seconds in rounds.items():
            if None not in seconds:
                print(file=processes[entrant].stdin, flush=True)
                seconds.append(answer(processes[entrant]))
                wait_until_idle(processes[entrant])
    truth = statistics.median(ready[entrant]["check"] for entrant in rounds)
    times = {}
    for entrant, process in processes.items():
        process.communicate()
        if None in rounds.get(entrant, [None]):
            print(f"{name:13} {entrant:15} failed")
            continue
        report, seconds = ready[entrant], statistics.median(rounds[entrant])
        agrees = abs(report["check"] - truth) <= 1e-3 * truth
        print(
            f"{name:13} {entrant:15} {seconds * 1e6:11.1f} us   first call {report['first']:6.2f} s"
            f"   peak {report['peak'] >> 20:5} MiB, {(report['peak'] - report['before']) >> 20:4} in calls"
            f"{'' if agrees else '   DISAGREES'}",
            flush=True,
        )
        if agrees:
            times[entrant] = seconds
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(problems.RACE | problems.MODELS)}")
    parser.add_argument("--models", action="store_true", help="the larger models, in place of the race")
    parser.add_argument("--device", default="cpu", choices=list(PEERS))
    parser.add_argument("--sizes", default="", help="a JSON file: {device: {problem: sizes}}")
    parser.add_argument("--entrants", help="such as jax-jit,refrt-static")
    parser.add_argument("--rounds", type=int, default=5, help="a shared machine needs more")
    parser.add_argument("--cold", action="store_true", help="start with empty compiler caches")
    parser.add_argument("--together", action="store_true", help="warm up all at once; needs many cores")
    parser.add_argument("--verbose", action="store_true", help="show the entrants' errors")
    options = parser.parse_args()
    options.entrants = options.entrants or PEERS[options.device] + ",refrt-eager,refrt-static"
    # These two make OpenBLAS slower than it need be, which would flatter refrt.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    ratios, names = {}, list(options.names or (problems.MODELS if options.models else problems.RACE))
    for group in [names] if options.together else [[name] for name in names]:
        with tempfile.TemporaryDirectory() as folder:
            caches = dict.fromkeys(["REFRT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"] * options.cold, folder)
            for name, processes, ready in warm_up(group, options, environment | caches):
                times = race(name, processes, ready, options.rounds)
                if peers := [
                    seconds for entrant, seconds in times.items() if not entrant.startswith("refrt")
                ]:
                    ratios[name] = min(peers) / times.get("refrt-static", 1e9)  # A failure scores about zero.
    if ratios:
        each = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
        print(f"best peer / refrt: {statistics.geometric_mean(ratios.values()):.2f} ({each})")


if __name__ == "__main__":
    main()
