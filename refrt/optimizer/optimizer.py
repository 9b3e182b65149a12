"""What all optimizers share: groups of parameters, the learning rate, clipping and checkpoints.

The converter runs over this code. So all state is made at construction and lives in tensors, and the
learning rate is an input of the program: a training step is traced once.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from refrt import tensor
from refrt.core import Tensor, devices, state
from refrt.core.checks import require_type
from refrt.core.composite import in_eager
from refrt.core.control import is_tracing
from refrt.core.grad_mode import GradMode
from refrt.core.static_mode import at_once, in_static_mode
from refrt.nn.clip import ClipRule
from refrt.optimizer.lr import LRScheduler
from refrt.regularizer import L2Decay
from refrt.tensor.sizes import require_numbers


class Slot(NamedTuple):
    """A parameter, and what its update needs."""

    parameter: Tensor
    state: dict[str, Tensor]
    rate_factor: float
    penalty: Any
    is_clipped: bool


class Optimizer:
    _run_time_attributes = ("_learning_rate",)

    def __init__(
        self, learning_rate: float | LRScheduler, parameters: Iterable[Any] | None = None,
        weight_decay: Any = None, grad_clip: ClipRule | None = None, name: str | None = None, **settings: Any,
    ) -> None:  # fmt: skip
        """`parameters` may be dicts, each with `params`, a factor `learning_rate` and its own settings."""
        parameters = [] if parameters is None and in_static_mode() else parameters  # `minimize` finds them.
        if not isinstance(parameters, Iterable) or isinstance(parameters, Tensor | Mapping):
            raise TypeError("an optimizer needs a list of `parameters`, such as model.parameters()")
        if not isinstance(learning_rate, LRScheduler | numbers.Real):
            raise TypeError(
                f"learning_rate must be a float or an LRScheduler, not {type(learning_rate).__name__}"
            )
        self._learning_rate = (
            learning_rate if isinstance(learning_rate, LRScheduler) else float(learning_rate)
        )
        self._defaults = settings | {"weight_decay": weight_decay, "grad_clip": grad_clip}
        self._set_parameters(list(parameters))

    def _set_parameters(self, listed: list[Any]) -> None:
        groups = (
            listed
            if listed and isinstance(listed[0], Mapping)
            else [{"params": listed, "learning_rate": None}]
        )
        if not all(isinstance(group, Mapping) and "params" in group for group in groups):
            raise TypeError("each group of parameters must be a dict with the key `params`")
        with at_once():
            self._groups = [self._group(self._defaults, **group) for group in groups]
        self._parameter_list = [slot.parameter for group in self._groups for slot in group.slots]
        if len(set(map(id, self._parameter_list))) < len(self._parameter_list):
            raise ValueError("a parameter is in more than one group")

    def _group(
        self, defaults: dict[str, Any], params: Any, learning_rate: float | None = 1.0, **own: Any
    ) -> Any:
        if unknown := set(own) - set(defaults):
            raise TypeError(f"a group of parameters cannot set {', '.join(sorted(unknown))}")
        group = SimpleNamespace(**defaults | own, slots=[])
        require_numbers(
            **{key: value for key, value in (defaults | own).items() if isinstance(value, str | list)}
        )
        if not isinstance(group.grad_clip, ClipRule | None):
            raise TypeError(
                f"grad_clip must be a rule such as nn.ClipGradByGlobalNorm, not {group.grad_clip!r}"
            )
        for p in {id(p): p for p in ([params] if isinstance(params, Tensor) else params)}.values():
            if not isinstance(p, Tensor):
                raise TypeError(f"parameters must be tensors, not {type(p).__name__}")
            if p.dtype == "float16" and vars(group).get("multi_precision"):
                raise NotImplementedError("multi_precision is not supported; keep the parameters in float32")
            own_factor = getattr(p, "optimize_attr", {}).get("learning_rate", 1.0)
            factor = own_factor if learning_rate is None else learning_rate  # In Paddle a group overrides it.
            penalty = getattr(p, "regularizer", None) or self._penalty(group.weight_decay)
            group.slots.append(
                Slot(p, self._new_state(p, group), factor, penalty, getattr(p, "need_clip", True))
            )
        return group

    def _penalty(self, weight_decay: Any) -> Any:
        return weight_decay if callable(weight_decay) else L2Decay(weight_decay) if weight_decay else None

    def _new_state(self, parameter: Tensor, group: Any) -> dict[str, Tensor]:
        return {}

    def _update(
        self, parameter: Tensor, gradient: Tensor, rate: float, state: dict[str, Tensor], group: Any
    ) -> None:
        raise NotImplementedError

    def step(self) -> None:
        """Update each parameter that has a gradient. If kernels made the gradients, this is compiled too."""
        if in_static_mode():
            raise RuntimeError("in static-graph mode, call `minimize(loss)` once instead of `step()`")
        if is_tracing() or not self._has_compiled_gradients():
            self._step()
        else:
            in_eager().optimizer_step(self)

    def _has_compiled_gradients(self) -> bool:
        """On the GPU, even eager ops are compiled kernels."""
        return any(
            p._track is not None and (p._track.is_compiled or devices.device_of(p._data) == "gpu")
            for p in self._parameter_list
        )

    def _step(self) -> None:
        rate = self.get_lr()
        with GradMode(False):
            for group in self._groups:
                self._step_group(group, rate)

    def _step_group(self, group: Any, rate: float) -> None:
        rule, slots = group.grad_clip, [slot for slot in group.slots if not slot.parameter.stop_gradient]
        survey = None if rule is None else rule.survey([slot.parameter for slot in slots if slot.is_clipped])
        for parameter, own_state, rate_factor, penalty, is_clipped in slots:
            if parameter.grad is None:
                continue
            gradient = parameter.grad
            if rule is not None and is_clipped:
                gradient = rule.clipped(gradient, survey)
            if penalty is not None:
                gradient = gradient + penalty(parameter)
            own_rate = rate if rate_factor == 1 else rate * rate_factor
            self._update(parameter, gradient, own_rate, own_state, group)

    def minimize(self, loss: Tensor) -> None:
        """In eager mode this is `step`: call `loss.backward()` first. A static program does both per run."""
        if in_static_mode():
            state.program.minimize(self, loss)
        else:
            self.step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """As in Paddle, the gradients become zeros, unless `set_to_zero` is False."""
        for parameter in self._parameter_list:
            parameter.clear_grad(set_to_zero)

    clear_gradients = clear_grad

    def get_lr(self) -> float:
        rate = self._learning_rate
        return rate.last_lr if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("this optimizer's learning rate belongs to a scheduler")
        require_numbers(value=value)
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"expected an LRScheduler, got {type(scheduler).__name__}")
        self._learning_rate = scheduler

    def _tensors(self, fresh: bool = False) -> dict[str, Tensor]:
        """The state under Paddle's keys: as it is, or as it was before the first step."""
        return {
            f"{slot.parameter.name}_{key}_0": x
            for group in self._groups
            for slot in group.slots
            for key, x in (self._new_state(slot.parameter, group) if fresh else slot.state).items()
        }

    def state_dict(self) -> dict[str, Any]:
        """With Paddle's keys and shapes. As in Paddle, it has no tensors before the first step."""
        own, saved = self._tensors(), dict[str, Any]()
        with at_once():
            if not all(own[key].equal_all(x) for key, x in self._tensors(fresh=True).items()):
                saved = {key: x.reshape([1]) if key.endswith("_pow_acc_0") else x for key, x in own.items()}
        if isinstance(self._learning_rate, LRScheduler):
            saved["LR_Scheduler"] = self._learning_rate.state_dict()
        return saved

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Paddle saves nothing for a parameter that never had a gradient, so an absent key starts afresh.

        If a key is unknown or a value does not fit, nothing changes.
        """
        require_type(state_dict, Mapping, "state_dict", "a dict, as from `load(path)`")
        with at_once():
            self._set_state(state_dict)

    def _set_state(self, state_dict: Mapping[str, Any]) -> None:
        own, given = self._tensors(), self._tensors(fresh=True)
        for key, value in state_dict.items():
            if key in own:
                given[key] = tensor.to_tensor(value, own[key].dtype).reshape(own[key].shape)
            elif key not in ("LR_Scheduler", "master_weights"):
                raise KeyError(f"no parameter of this optimizer has the state `{key}`; are they named alike?")
        if isinstance(self._learning_rate, LRScheduler):
            if "LR_Scheduler" not in state_dict:
                raise KeyError("this optimizer has a learning-rate schedule, but the state dict has none")
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])
        for key, value in given.items():
            own[key].set_value(value)
