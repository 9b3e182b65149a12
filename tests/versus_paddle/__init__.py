"""Run the same code on Paddle and on refrt, each in a process of its own, and compare.

cd tests && python -m versus_paddle {docstrings,zoo,samples,optimizers,signatures,training} [PATTERN]
"""
