"""Turning programs into plans of kernel launches. Nothing here depends on the target."""
