"""From a Python function to a program.

Rewriting, once per function:
    source -> jumps -> outline -> instrument -> convert
Tracing, once per program. Rewritten code calls `operators`, known to it as `_jst`:
    control_flow, loops     run Python's control flow, or record it
    journal, merge          find what a region changed, and join the outcomes
    access, calls, guards   follow reads, writes and calls, and remember what was assumed
    tracer                  records the ops
"""
