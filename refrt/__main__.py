"""`python -m refrt` is the `refrt` command."""

from refrt.cli import main

main(prog_name="refrt")
