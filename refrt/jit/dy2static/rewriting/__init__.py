"""`source` finds a function, then `desugar`, `jumps`, `outline` and `instrument` change it."""
