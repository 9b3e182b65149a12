"""Where launches go while a plan is being made."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from refrt.ir import Node
from refrt.runtime.capture.nests import NestBuilder
from refrt.runtime.capture.plan import Command, Fault, Launch, launches
from refrt_kernels.description import Kernel
from refrt_kernels.views import Memory, View


class Recorder:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.faults: list[Fault] = []
        self.contents: dict[Memory, np.ndarray] = {}
        """What is in the memory whose contents are known before the run."""
        self.node: Node | None = None
        self.operands: list[View] = []
        """The node being planned, and its operands."""
        self.placings: set[Kernel] = set()
        """The copies that `place` has launched."""
        self._numbers: dict[Hashable, View] = {}

    def launch(self, kernel: Kernel) -> None:
        self.commands.append(Launch(kernel, self.node))

    def fault(self) -> int:
        """The status code for a failure of the current node."""
        assert self.node
        self.faults.append(Fault(self.node, self.operands))
        return len(self.faults)

    def constant(self, array: np.ndarray) -> View:
        view = View.new(array.dtype, array.shape)
        self.contents[view.memory] = np.asarray(array, order="C")
        return view

    def number(self, value: Any, dtype: np.dtype[Any]) -> View:
        """Even a constant is read from memory, so that one kernel serves all its values."""
        array = np.asarray(value, dtype)
        key = dtype, array.tobytes()
        if key not in self._numbers:
            self._numbers[key] = self.constant(array)
        return self._numbers[key]

    def known(self, view: View) -> np.ndarray | None:
        contents = self.contents.get(view.memory)
        return None if contents is None else view.on(contents)

    def size(self, view: View) -> int:
        """The value of a size operand. Stretches are cut so that it is known."""
        known = self.known(view)
        assert known is not None
        return int(known)

    def copy(self, source: View, target: View) -> View:
        """Broadcast and convert `source` into `target`, and return that."""
        nest = NestBuilder(self, target.shape)
        nest.store(nest.cast(nest.load(source), target.dtype), target)
        nest.launch(like=target)
        return target

    def place(self, source: View, target: View) -> View:
        """Copy into elements that nothing else writes. The source may then be made there, with no copy."""
        self.copy(source, target)
        if target.size:
            self.placings.update(launch.kernel for launch in launches(self.commands[-1:]))
        return target

    def fill(self, target: View, value: Any) -> View:
        return self.copy(self.number(value, target.dtype), target)

    def copied(self, view: View, dtype: np.dtype[Any] | None = None) -> View:
        """A dense copy, which may be written to."""
        return self.copy(view, View.new(dtype or view.dtype, view.shape))

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copied(view)

    def cast(self, view: View, dtype: np.dtype[Any]) -> View:
        return view if view.dtype == dtype else self.copied(view, dtype)

    def placed(self, view: View) -> View:
        """The view in dense memory that is all its own, and that must not be written to."""
        return self.place(view, View.new(view.dtype, view.shape))

    def reshaped(self, view: View, shape: Any) -> View:
        return view.reshaped(shape) or self.reshaped(self.placed(view), shape)
