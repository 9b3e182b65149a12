"""Seconds for `refrt draw` and `refrt explain`, from the start of the process to the finished file.

    python benchmarks/pictures.py                  # the demo, ResNet-50, a transformer and 10,000 ops
    python benchmarks/pictures.py MODEL ...        # saved models instead

That includes building or loading the model, tracing, the passes and Graphviz.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "docs" / "gallery_models.py"
TARGETS = {
    "The demo's model": [f"{ROOT}/refrt/examples/tiny.py:TinyNet", "--input", "f32[32,4]"],
    "ResNet-50": [f"{MODELS}:ResNet50", "--input", "f32[1,3,224,224]"],
    "Transformer, 12 layers": [f"{MODELS}:Transformer", "--input", "i64[8,128]"],
    "10,000 ops with no repeats": [f"{MODELS}:long_chain", "--input", "f32[4]"],
}
COMMANDS = {
    **{view: ["draw", "--view", view] for view in ("forward", "backward", "joint", "schedule")},
    "diff": ["draw", "--stage", "fused", "--against", "traced"],
    "page": ["explain"],
}


def seconds(arguments: list[str]) -> str:
    """On the clock, and in brackets of CPU time, which other load on the machine changes far less."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "page.html" if arguments[0] == "explain" else "picture.svg")
        start, used = time.perf_counter(), cpu_time()
        subprocess.run(
            [sys.executable, "-m", "refrt", *arguments, "-o", output], check=True, stdout=subprocess.DEVNULL
        )
        return f"{time.perf_counter() - start:.1f} ({cpu_time() - used:.1f})"


def cpu_time() -> float:
    return os.times().children_user + os.times().children_system


if __name__ == "__main__":
    print(f"| Program | {' | '.join(COMMANDS)} |\n|{'---|' * (1 + len(COMMANDS))}")
    for name, target in ({Path(path).name: [path] for path in sys.argv[1:]} or TARGETS).items():
        times = (seconds([*command, *target]) for command in COMMANDS.values())
        print(f"| {name} | {' | '.join(times)} |", flush=True)
