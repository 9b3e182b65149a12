"""The update rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from refrt import tensor
from refrt.core import Tensor, assign
from refrt.optimizer.optimizer import Optimizer
from refrt.tensor.sizes import require_numbers

State = dict[str, Tensor]


def _zeros(parameter: Tensor, *names: str) -> State:
    return {name: tensor.zeros_like(parameter) for name in names}


def _powers(parameter: Tensor, *betas: float) -> State:
    """Each beta to the power of the step's number."""
    dtype = "float64" if parameter.dtype == "float64" else "float32"
    return {f"beta{n}_pow_acc": tensor.full([], beta, dtype) for n, beta in enumerate(betas, 1)}


def _betas(beta1: float, beta2: float, epsilon: float) -> dict[str, Any]:
    require_numbers(beta1=beta1, beta2=beta2, epsilon=epsilon)
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and epsilon >= 0):
        raise ValueError(f"the betas must be in [0, 1) and epsilon >= 0, got {beta1}, {beta2} and {epsilon}")
    return {"beta1": float(beta1), "beta2": float(beta2), "epsilon": epsilon}


def _blend(average: Tensor, new: Tensor, kept: float) -> Tensor:
    """Move a running average towards `new`, in place."""
    return assign(average, average * kept + new * (1 - kept))


class SGD(Optimizer):
    def __init__(
        self, learning_rate: Any = 0.001, parameters: Any = None, weight_decay: Any = None,
        grad_clip: Any = None, multi_precision: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, multi_precision=multi_precision)

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        assign(parameter, parameter - gradient * rate)


class Momentum(Optimizer):
    def __init__(
        self, learning_rate: Any = 0.001, momentum: float = 0.9, parameters: Any = None,
        use_nesterov: bool = False, weight_decay: Any = None, grad_clip: Any = None,
        multi_precision: bool = False, *, name: str | None = None,
    ) -> None:  # fmt: skip
        settings: Any = {
            "momentum": momentum,
            "use_nesterov": use_nesterov,
            "multi_precision": multi_precision,
        }
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _new_state(self, parameter: Tensor, group: Any) -> State:
        return _zeros(parameter, "velocity")

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        velocity = assign(state["velocity"], state["velocity"] * group.momentum + gradient)
        assign(
            parameter,
            parameter - (gradient + velocity * group.momentum if group.use_nesterov else velocity) * rate,
        )


class Adam(Optimizer):
    def __init__(
        self, learning_rate: Any = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08,
        parameters: Any = None, weight_decay: Any = None, grad_clip: Any = None, *,
        multi_precision: bool = False, amsgrad: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        settings: Any = _betas(beta1, beta2, epsilon) | {"amsgrad": amsgrad}
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, multi_precision=multi_precision, **settings
        )

    def _new_state(self, parameter: Tensor, group: Any) -> State:
        state = _zeros(parameter, "moment1", "moment2", *["moment2_max"] * group.amsgrad)
        return state | _powers(parameter, group.beta1, group.beta2)

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        assign(parameter, parameter - self._change(gradient, rate, state, group))

    def _change(self, gradient: Tensor, rate: float, state: State, group: Any) -> Tensor:
        mean = _blend(state["moment1"], gradient, group.beta1)
        square = _blend(state["moment2"], gradient * gradient, group.beta2)
        if group.amsgrad:
            square = assign(state["moment2_max"], square.maximum(state["moment2_max"]))
        # Both averages start at zero. Undoing that bias on two numbers spares two passes over the tensors.
        power1, power2 = state["beta1_pow_acc"], state["beta2_pow_acc"]
        root = (1 - power2).sqrt()
        change = mean / (square.sqrt() + root * group.epsilon) * (root * rate / (1 - power1))
        assign(power1, power1 * group.beta1)
        assign(power2, power2 * group.beta2)
        return change


class AdamW(Adam):
    """The weight decay shrinks the parameter itself, and never enters the averages."""

    def __init__(
        self, learning_rate: Any = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08,
        parameters: Any = None, weight_decay: float = 0.01, *,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None, grad_clip: Any = None,
        multi_precision: bool = False, amsgrad: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        if callable(weight_decay):
            raise TypeError("AdamW's weight_decay is a number, not a regularizer")
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip,
            multi_precision=multi_precision, amsgrad=amsgrad,
        )  # fmt: skip
        self._lr_ratio, self._decays = lr_ratio, apply_decay_param_fun

    def _penalty(self, weight_decay: Any) -> None:
        return None

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        rate = rate if self._lr_ratio is None else rate * self._lr_ratio(parameter)
        decays = self._decays is None or self._decays(parameter.name)
        shrunk = parameter * (1 - rate * group.weight_decay) if decays else parameter
        assign(parameter, shrunk - self._change(gradient, rate, state, group))


class Lamb(Adam):
    """Adam's step, scaled for each parameter to be in proportion to its length."""

    def __init__(
        self, learning_rate: Any = 0.001, lamb_weight_decay: float = 0.01, beta1: float = 0.9,
        beta2: float = 0.999, epsilon: float = 1e-06, parameters: Any = None, grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None, multi_precision: bool = False,
        always_adapt: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        settings: Any = _betas(beta1, beta2, epsilon) | {
            "amsgrad": False,
            "lamb_weight_decay": lamb_weight_decay,
        }
        Optimizer.__init__(
            self, learning_rate, parameters, None, grad_clip, multi_precision=multi_precision, **settings
        )
        self._is_excluded, self._always_adapt = exclude_from_weight_decay_fn, always_adapt

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        decay = 0 if self._is_excluded and self._is_excluded(parameter) else group.lamb_weight_decay
        change = self._change(gradient, 1.0, state, group) + parameter * decay
        if decay > 0 or self._always_adapt:
            length, stride = parameter.norm(), change.norm()
            change = change * tensor.where((length > 0) & (stride > 0), length / stride, 1)
        assign(parameter, parameter - change * rate)


class Adamax(Optimizer):
    def __init__(
        self, learning_rate: Any = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08,
        parameters: Any = None, weight_decay: Any = None, grad_clip: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **_betas(beta1, beta2, epsilon))

    def _new_state(self, parameter: Tensor, group: Any) -> State:
        return _zeros(parameter, "moment", "inf_norm") | _powers(parameter, group.beta1)

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        mean, power = _blend(state["moment"], gradient, group.beta1), state["beta1_pow_acc"]
        peak = assign(
            state["inf_norm"], gradient.abs().maximum(state["inf_norm"] * group.beta2 + group.epsilon)
        )
        assign(parameter, parameter - mean / peak * (rate / (1 - power)))
        assign(power, power * group.beta1)


class Adadelta(Optimizer):
    def __init__(
        self, learning_rate: Any = 0.001, epsilon: float = 1e-06, rho: float = 0.95, parameters: Any = None,
        weight_decay: Any = None, grad_clip: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, epsilon=epsilon, rho=rho)

    def _new_state(self, parameter: Tensor, group: Any) -> State:
        return _zeros(parameter, "_avg_squared_grad", "_avg_squared_update")

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        spread, moves = (
            _blend(state["_avg_squared_grad"], gradient * gradient, group.rho),
            state["_avg_squared_update"],
        )
        change = gradient * ((moves + group.epsilon) / (spread + group.epsilon)).sqrt()
        _blend(moves, change * change, group.rho)
        assign(parameter, parameter - change * rate)


class Adagrad(Optimizer):
    def __init__(
        self, learning_rate: Any, epsilon: float = 1e-06, parameters: Any = None, weight_decay: Any = None,
        grad_clip: Any = None, name: str | None = None, initial_accumulator_value: float = 0.0,
    ) -> None:  # fmt: skip
        settings: Any = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _new_state(self, parameter: Tensor, group: Any) -> State:
        return {"moment": tensor.full_like(parameter, group.initial_accumulator_value)}

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        total = assign(state["moment"], state["moment"] + gradient * gradient)
        assign(parameter, parameter - gradient * rate / (total.sqrt() + group.epsilon))


class RMSProp(Optimizer):
    def __init__(
        self, learning_rate: Any, rho: float = 0.95, epsilon: float = 1e-06, momentum: float = 0.0,
        centered: bool = False, parameters: Any = None, weight_decay: Any = None, grad_clip: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        settings: Any = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _new_state(self, parameter: Tensor, group: Any) -> State:
        return _zeros(parameter, "momentum", "mean_square", "mean_grad")

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, state: State, group: Any) -> None:
        spread = _blend(state["mean_square"], gradient * gradient, group.rho)
        if group.centered:
            spread = spread - _blend(state["mean_grad"], gradient, group.rho).square()
        change = state["momentum"] * group.momentum + gradient * rate / (spread + group.epsilon).sqrt()
        assign(parameter, parameter - assign(state["momentum"], change))
