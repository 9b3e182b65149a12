"""Paddle's files: saved models (`.json` and `.pdiparams`) and checkpoints (`.pdparams`, `.pdopt`)."""

from refrt.formats.checkpoints import load, save
from refrt.formats.errors import ModelError
from refrt.formats.loading import Model, read_model
from refrt.formats.storing import write_model, write_program

__all__ = ["Model", "ModelError", "load", "read_model", "save", "write_model", "write_program"]
