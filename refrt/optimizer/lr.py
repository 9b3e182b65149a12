"""Learning-rate schedules. Each is a formula in `last_epoch`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refrt.tensor.publishing import missing_names
from refrt.tensor.sizes import one_of


class LRScheduler:
    _run_time_attributes: tuple[str, ...] = ("last_lr", "last_epoch")
    """These change every step, so a converted program takes them as inputs. They are also the checkpoint."""

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        if not isinstance(learning_rate, float | int) or learning_rate < 0:
            raise ValueError(f"learning_rate must be a number >= 0, not {learning_rate!r}")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        LRScheduler.step(self)

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr() method")

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = float(self.get_lr())
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {self.last_lr}.")

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._run_time_attributes}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update({key: state_dict[key] for key in self._run_time_attributes})

    set_dict = set_state_dict


def _positive(value: Any, what: str) -> Any:
    if not value > 0:
        raise ValueError(f"{what} must be positive, got {value}")
    return value


class ExponentialDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = float(_positive(gamma, "gamma"))
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(ExponentialDecay):
    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(ExponentialDecay):
    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class StepDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size, self.gamma = _positive(step_size, "step_size"), float(gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, milestones: Sequence[int], gamma: float = 0.1, last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        self.milestones, self.gamma = tuple(milestones), float(gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** sum([self.last_epoch >= epoch for epoch in self.milestones])


class PiecewiseDecay(LRScheduler):
    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if len(values) <= len(boundaries):
            raise ValueError(
                f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, got {len(values)}"
            )
        self.boundaries, self.values = tuple(boundaries), tuple(map(float, values))
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        for boundary, value in zip(self.boundaries, self.values):
            if self.last_epoch < boundary:
                return value
        return self.values[-1]


class PolynomialDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, decay_steps: int, end_lr: float = 0.0001, power: float = 1.0,
        cycle: bool = False, last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.decay_steps, self.end_lr, self.power, self.cycle = (
            _positive(decay_steps, "decay_steps"),
            end_lr,
            power,
            cycle,
        )
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rounds = max(-(-self.last_epoch // self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (self.decay_steps * rounds), 0.0)
        return (self.base_lr - self.end_lr) * left**self.power + self.end_lr


class CosineAnnealingDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max, self.eta_min = _positive(T_max, "T_max"), eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return (
            self.eta_min
            + (self.base_lr - self.eta_min) * (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        )


class NoamDecay(LRScheduler):
    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.d_model, self.warmup_steps = (
            _positive(d_model, "d_model"),
            _positive(warmup_steps, "warmup_steps"),
        )
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rising, falling = self.last_epoch * self.warmup_steps**-1.5, max(self.last_epoch, 1) ** -0.5
        return self.base_lr * self.d_model**-0.5 * min(rising, falling)


class LambdaDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class LinearWarmup(LRScheduler):
    """A straight line from `start_lr` to `end_lr`; then `learning_rate`, which may be a schedule."""

    def __init__(
        self, learning_rate: float | LRScheduler, warmup_steps: int, start_lr: float, end_lr: float,
        last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.learning_rate, self.warmup_steps = learning_rate, _positive(warmup_steps, "warmup_steps")
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
        if not isinstance(self.learning_rate, LRScheduler):
            return float(self.learning_rate)
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()


class ReduceOnPlateau(LRScheduler):
    """Shrink the rate once a metric has not improved for more than `patience` steps."""

    _run_time_attributes = ("last_lr", "last_epoch", "best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self, learning_rate: float, mode: str = "min", factor: float = 0.1, patience: int = 10,
        threshold: float = 0.0001, threshold_mode: str = "rel", cooldown: int = 0, min_lr: float = 0,
        epsilon: float = 1e-08, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.sign = 1 if one_of(mode, ("min", "max"), "mode") == "min" else -1
        self.is_relative = one_of(threshold_mode, ("rel", "abs"), "threshold_mode") == "rel"
        self.factor, self.patience, self.threshold, self.cooldown = factor, patience, threshold, cooldown
        self.min_lr, self.epsilon = float(min_lr), epsilon
        self.best, self.num_bad_epochs, self.cooldown_counter = self.sign * math.inf, 0, 0
        super().__init__(learning_rate, verbose=verbose)

    def get_lr(self) -> float:
        reduced = max(self.last_lr * self.factor, self.min_lr)
        if self.num_bad_epochs <= self.patience:
            return self.last_lr
        self.num_bad_epochs, self.cooldown_counter = 0, self.cooldown
        return reduced if self.last_lr - reduced > self.epsilon else self.last_lr

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        value, margin = float(metrics), self.sign * self.threshold
        goal = self.best * (1 - margin) if self.is_relative else self.best - margin
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self.sign * value < self.sign * goal:
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        super().step(epoch)


__all__ = [
    "CosineAnnealingDecay", "ExponentialDecay", "InverseTimeDecay", "LRScheduler", "LambdaDecay",
    "LinearWarmup", "MultiStepDecay", "NaturalExpDecay", "NoamDecay", "PiecewiseDecay", "PolynomialDecay",
    "ReduceOnPlateau", "StepDecay",
]  # fmt: skip
__getattr__ = missing_names(__name__)
