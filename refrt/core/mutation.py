"""In-place writes."""

from __future__ import annotations

from refrt.core import devices
from refrt.core.grad_mode import GradMode
from refrt.core.tensor import Tensor
from refrt.core.thread import state
from refrt.core.views import base_of
from refrt.ir import join


def assign(target: Tensor, new: Tensor) -> Tensor:
    """Make `target` hold `new`, which has its dtype and shape. Every in-place op ends here.

    With gradients on, `target` takes over the gradient path of `new`. With them off, only the
    numbers change: a parameter stays a leaf.
    """
    old_type, new_type = target.type, new.type
    if old_type is not new_type and (
        join(old_type, new_type) is None
        or any(a != b and None not in (a, b) for a, b in zip(old_type.shape, new_type.shape))
    ):
        raise ValueError(f"cannot write a {new_type} value into a {old_type} tensor in place")
    if target._view is None and not state.grad_enabled:  # An optimizer's update: nothing else to see to.
        _store(target, new)
        return target
    base, view = base_of(target), target._view
    reaches_base = base is not target and view is not None and view.passes_gradient
    for written in (target, base) if reaches_base else (target,):
        if state.grad_enabled and not written.stop_gradient and written.is_leaf:
            raise ValueError(
                "a leaf tensor that needs a gradient cannot be changed in place; do it under no_grad()"
            )
    if base is not target and view is not None:
        with GradMode(state.grad_enabled and reaches_base):
            _store(base, view.base_after_writing(new))
    _store(target, new)
    return target


def _store(target: Tensor, new: Tensor) -> None:
    if state.trace is not None:
        state.trace.store(target, new)
        return
    data = new._current()._data
    if type(data) is not type(target._data):
        data = devices.to_device(data, devices.device_of(target._data))
    target._data = data
    if state.grad_enabled:
        target._track = new._track
