"""Paddle's import path for the run hook."""

from refrt.jit.run_hook import replace_run_impl_guard

__all__ = ["replace_run_impl_guard"]
