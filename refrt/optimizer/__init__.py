"""Optimizers and learning-rate schedules."""

from refrt.optimizer import lr
from refrt.optimizer.optimizer import Optimizer
from refrt.optimizer.rules import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp
from refrt.tensor.publishing import missing_names

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
__getattr__ = missing_names(__name__)
