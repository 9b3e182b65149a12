"""Optimizers and learning-rate schedules."""

from refrt.optimizer import lr
from refrt.optimizer.optimizer import Optimizer
from refrt.optimizer.rules import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lamb, Momentum, RMSProp
from refrt.tensor.publishing import missing_names

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "Optimizer",
    "RMSProp",
    "lr",
]
__getattr__ = missing_names(__name__)
