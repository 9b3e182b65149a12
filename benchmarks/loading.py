"""Time and peak memory of loading a saved model: `python benchmarks/loading.py refrt|paddle PREFIX`."""

import importlib
import resource
import sys
import time

framework = importlib.import_module(sys.argv[1])
seconds = []
for attempt in range(3):
    start = time.process_time()
    model = framework.jit.load(sys.argv[2])
    seconds.append(time.process_time() - start)
    if attempt == 0:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    del model
print(
    f"first {seconds[0]:.3f} s, best {min(seconds):.3f} s of CPU time; the process peaked at {peak:.0f} MiB"
)
