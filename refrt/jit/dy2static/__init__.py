"""From a Python function to a program. Start at `tracing.py`, then read the folders in this order.

rewriting/   control flow, reads, writes and calls become calls to `operators.py`, known as `_jst`
state/       the trace: a graph builder, a journal of writes, and guards on reads
values/      Python values that hold tensors
flow/        branches and loops
python/      attributes, items, calls and builtins
"""
