"""Making a tensor in the place to which it would have been copied.

Padding, joining and some reshapes copy a whole tensor into new memory that nothing overwrites.
The kernel that makes the tensor can as well write it there, and its other users can read it there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from refrt.runtime.capture.plan import Command, Launch, views_of
from refrt_kernels.description import Access, Kernel, Nest, Product, Store
from refrt_kernels.views import Memory, Sizes, View

SHORTEST_RUN = 8
"""Fewer neighbouring elements than this would spoil the vector loops of the kernels that are changed."""


class Digit(NamedTuple):
    """An axis of the copy. An element's number in the source has one digit for each."""

    stride: int
    size: int
    new_stride: int


def place_directly(commands: list[Command], copies: Collection[Kernel], fixed: set[Memory]) -> None:
    """Take those of `copies` out of `commands` that can go. The `fixed` memory stays where it is."""
    stays = set(fixed)
    users: dict[Memory, dict[Kernel, None]] = defaultdict(dict)
    for command in commands:
        if isinstance(command, Launch):
            for view in (*command.kernel.reads, *command.kernel.writes):
                users[view.memory][command.kernel] = None
        else:
            stays.update(view.memory for view in views_of([command]))
    gone: set[Kernel] = set()
    for command in reversed(commands):  # So that in a chain of joins, each piece moves only once.
        if isinstance(command, Launch) and (copy := command.kernel) in copies:
            (source,), (target,) = copy.reads, copy.writes
            others = [kernel for kernel in users[source.memory] if kernel is not copy and kernel not in gone]
            is_made_here = any(view.memory is source.memory for kernel in others for view in kernel.writes)
            if is_made_here and source.memory not in stays and _moved(others, source, target):
                gone.add(copy)
                users[target.memory].update(dict.fromkeys(others))
    commands[:] = [x for x in commands if not (isinstance(x, Launch) and x.kernel in gone)]


def _moved(kernels: Sequence[Kernel], source: View, target: View) -> bool:
    """Change all the kernels to use `target` for `source`, or else none."""
    digits = sorted(map(Digit, source.strides, source.shape, target.strides))
    is_whole = source.offset == 0 and source.transposed(source.order).is_whole
    if not is_whole or not digits or digits[0].new_stride != 1 or digits[0].size < SHORTEST_RUN:
        return False
    move = _Move(source.memory, target, digits)
    try:
        changes = [change for kernel in kernels for change in move.changes(kernel)]
    except _Impossible:
        return False
    for owner, field, value in changes:
        setattr(owner, field, value)
    return True


class _Impossible(Exception):
    """Strides cannot say where some kernel would find its elements."""


class _Move(NamedTuple):
    memory: Memory
    target: View
    digits: list[Digit]

    def changes(self, kernel: Kernel) -> list[tuple[object, str, object]]:
        """New values for the fields of a kernel and its steps."""
        if isinstance(kernel, Nest):
            return self.nest_changes(kernel)
        if isinstance(kernel, Product):
            return self.product_changes(kernel)
        raise _Impossible  # A routine takes dense arrays.

    def nest_changes(self, nest: Nest) -> list[tuple[object, str, object]]:
        steps = [step for step in nest.steps if isinstance(step, Access)]
        moving = [step for step in steps if step.view.memory is self.memory]
        if any(len(step.inputs) > isinstance(step, Store) for step in moving):
            raise _Impossible  # The distance to an indexed element was worked out with the old strides.
        kept = [self.split(size, [x.view.strides[k] for x in moving]) for k, size in enumerate(nest.kept)]
        axes = [*kept, *((size,) for size in nest.folded)]
        return [(nest, "kept", sum(kept, ())), *((x, "view", self.view(x.view, axes)) for x in steps)]

    def product_changes(self, product: Product) -> list[tuple[object, str, object]]:
        """Only the rows are split, since tiles and vectors run along the other axes."""
        moving = [view for view in (product.a, product.out) if view.memory is self.memory]
        first = len(product.batch)
        rows = [
            self.split(size, [x.strides[k] for x in moving]) for k, size in enumerate(product.rows, first)
        ]
        batch, columns, depth = ([(n,) for n in x] for x in (product.batch, product.columns, product.depth))
        return [
            (product, "rows", sum(rows, ())),
            (product, "a", self.view(product.a, batch + rows + depth)),
            (product, "b", self.view(product.b, batch + depth + columns)),
            (product, "out", self.view(product.out, batch + rows + columns)),
        ]

    def split(self, size: int, strides: Sequence[int]) -> Sizes:
        """An axis as several, each of which runs through one digit only. It has one of these strides."""
        for stride in filter(None, strides):
            for digit in self.digits:
                inner, rest = divmod(digit.stride, stride)
                if not rest and 1 < inner < size and size % inner == 0:
                    return (*self.split(size // inner, [x * inner for x in strides]), inner)
        return (size,)

    def view(self, old: View, axes: Sequence[Sizes]) -> View:
        """The view with its axes split, and in the new memory if it was in the old."""
        view = old.reshaped(sum(axes, ()))
        assert view  # An axis can always be split.
        if view.memory is not self.memory:
            return view
        starts = [view.offset // digit.stride % digit.size for digit in self.digits]
        ends, strides = list(starts), []
        for size, stride in zip(view.shape, view.strides):
            which = sum(digit.stride <= stride for digit in self.digits[1:])
            step, rest = divmod(stride, self.digits[which].stride)
            ends[which] += (size - 1) * step
            if rest or step < 0 or ends[which] >= self.digits[which].size:
                raise _Impossible  # Counting along this axis would carry into the next digit.
            strides.append(step * self.digits[which].new_stride)
        shift = sum(start * digit.new_stride for start, digit in zip(starts, self.digits))
        return self.target.strided(view.shape, strides, shift)
