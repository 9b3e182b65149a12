"""Learning-rate schedules. Each is a formula in `last_epoch`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refrt.core.checks import require_type
from refrt.tensor.publishing import missing_names
from refrt.tensor.sizes import one_of, require_numbers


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
        require_type(state_dict, Mapping, "state_dict", "a dict, as from `load(path)`")
        vars(self).update({key: state_dict[key] for key in self._run_time_attributes})

    set_dict = set_state_dict


def _positive(value: Any, what: str) -> Any:
    require_numbers(**{what: value})
    if not value > 0:
        raise ValueError(f"{what} must be positive, got {value}")
    return value


def _along_line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _along_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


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
        return _along_cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(
        self, learning_rate: float, T_0: int, T_mult: int = 1, eta_min: float = 0, last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        self.T_0, self.T_mult, self.eta_min = _positive(T_0, "T_0"), _positive(T_mult, "T_mult"), eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch, period = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch, self.T_0
        while epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return _along_cosine(self.base_lr, self.eta_min, epoch / period)


class LinearLR(LRScheduler):
    def __init__(
        self, learning_rate: float, total_steps: int, start_factor: float = 1 / 3, end_factor: float = 1.0,
        last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.total_steps = _positive(total_steps, "total_steps")
        self.start_factor, self.end_factor = start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        progress = min(self.last_epoch / self.total_steps, 1.0)
        return self.base_lr * _along_line(self.start_factor, self.end_factor, progress)


class OneCycleLR(LRScheduler):
    """Up to the highest rate and down to the last; with `three_phase`, by way of the first."""

    def __init__(
        self, max_learning_rate: float, total_steps: int, divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001, phase_pct: float = 0.3, anneal_strategy: str = "cos",
        three_phase: bool = False, last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        if not 0 <= phase_pct < (0.5 if three_phase else 1):
            raise ValueError(f"a phase_pct of {phase_pct} leaves no steps for the last phase")
        first, peak = max_learning_rate / divide_factor, phase_pct * _positive(total_steps, "total_steps") - 1
        back = [(2 * peak, first)] * three_phase
        self.corners = (0, first), (peak, max_learning_rate), *back, (total_steps - 1, end_learning_rate)
        self.is_cosine = one_of(anneal_strategy, ("cos", "linear"), "anneal_strategy") == "cos"
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        for (start, old), (end, new) in zip(self.corners, self.corners[1:]):
            if end > start and self.last_epoch <= end:
                progress = (self.last_epoch - start) / (end - start)
                return (_along_cosine if self.is_cosine else _along_line)(old, new, progress)
        return float(self.corners[-1][1])


class CyclicLR(LRScheduler):
    def __init__(
        self, base_learning_rate: float, max_learning_rate: float, step_size_up: int,
        step_size_down: int | None = None, mode: str = "triangular", exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle", last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        self.max_lr, self.up = max_learning_rate, _positive(step_size_up, "step_size_up")
        self.down = self.up if step_size_down is None else _positive(step_size_down, "step_size_down")
        self.mode = one_of(mode, ("triangular", "triangular2", "exp_range"), "mode")
        self.by_cycle = one_of(scale_mode, ("cycle", "iterations"), "scale_mode") == "cycle"
        self.gamma, self.scale_fn = float(exp_gamma), scale_fn
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        cycle, step = divmod(self.last_epoch, self.up + self.down)
        height = min(step / self.up, (self.up + self.down - step) / self.down)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycle + 1 if self.by_cycle else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycle if self.mode == "triangular2" else self.gamma**self.last_epoch
        return _along_line(self.base_lr, self.max_lr, height)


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
            return _along_line(self.start_lr, self.end_lr, self.last_epoch / self.warmup_steps)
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
    "CosineAnnealingDecay", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialDecay", "InverseTimeDecay",
    "LRScheduler", "LambdaDecay", "LinearLR", "LinearWarmup", "MultiStepDecay", "NaturalExpDecay",
    "NoamDecay", "OneCycleLR", "PiecewiseDecay", "PolynomialDecay", "ReduceOnPlateau", "StepDecay",
]  # fmt: skip
__getattr__ = missing_names(__name__)
