"""What happens after each run: the function's writes are made for real, and its result is built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from refrt.core import Parameter, Tensor, assign
from refrt.core.grad_mode import GradMode
from refrt.core.tape import FREED, Step, Track
from refrt.core.thread import suspended
from refrt.core.views import base_of, view_from
from refrt.ir import Location, Role, TensorType, Value
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.recorder import FullTrace
from refrt.jit.dy2static.state.contents import SEQUENCES, Contents, contents, install, is_plain_dict, put
from refrt.jit.dy2static.state.guards import Miss, shares_base
from refrt.jit.dy2static.state.journal import OVERRIDE
from refrt.jit.dy2static.state.kinds import same_atom
from refrt.jit.dy2static.state.markers import UNBOUND
from refrt.jit.dy2static.values.assemble import Assembler
from refrt.jit.dy2static.values.frozen import Freezer, Leaf
from refrt.ops.marks import DETACH


class Finisher(Assembler):
    """Writes `finish(out, found)`. `found` holds the outside objects that this call's guards found."""

    trace: FullTrace

    def __init__(self, trace: FullTrace, at: Location) -> None:
        super().__init__(trace, at)
        self.objects: dict[str, int] = {}
        """The guard function's variable for each item of `found`."""
        self.counters: list[str] = []
        self.roles: tuple[Role, ...] = ()
        self.leaves: list[Leaf] = []
        self.spent = _depending_on(trace)
        self.tensor_count = 0
        """So many items of `out` are tensors, and the rest bare buffers."""
        self._plain_writes: dict[int, int] = {}
        """By result, the line that takes its buffer, if nothing else of it is needed."""

    def function(self, result: Any) -> Callable[..., Any]:
        returned = self.expression(result, "the result")
        outputs = len(self.values)
        self._write_tensors()
        for owner, before in list(self.trace.journal.originals.values()):
            self._write_object(owner, before)
        self._copy_attributes()
        self._link_views()
        self._require_leaves_work()
        self._take_buffers()
        self.roles = tuple("output" if k < outputs else "state" for k in range(len(self.values)))
        return self.code.function("finish", "out, found", [*self.code.lines, f"return {returned}"])

    def outsider(self, x: Any) -> str:
        variable = self.trace.guards.sources[id(x)].variable
        return f"found[{self.objects.setdefault(variable, len(self.objects))}]"

    def tensor(self, leaf: Leaf) -> str:
        """A tensor that is a leaf, or whose graph is spent, needs no backward program."""
        if isinstance(leaf.original, Parameter):
            refuse(
                "A parameter that is made in converted code cannot outlive it.",
                "make it in `__init__`",
                self.at,
            )
        self.leaves.append(leaf)
        if leaf.value not in self.spent and not self._is_own_leaf(leaf):
            return super().tensor(leaf)
        made = super().tensor(replace(leaf, value=self._detached(leaf.value)))
        if isinstance(leaf.value.type, TensorType):
            statement = f"{made}._track = {self.code.constant(_spent_track)}()"
            self.code.lines.append(f"{made}.stop_gradient = False" if self._is_own_leaf(leaf) else statement)
        return made

    def _copy_attributes(self) -> None:
        """A new tensor takes along its `.grad`, and whatever the user has hung on it."""
        for leaf in self.leaves:  # An attribute may hold another tensor, which joins the list.
            if isinstance(leaf.original, Tensor) and not (leaf.is_weak or leaf.kind):
                for key, x in vars(leaf.original).items():
                    if key != "_name":
                        target = self.code.attribute(str(self.variables[leaf]), key)
                        self.code.lines.append(f"{target} = {self.expression(x, key)}")

    def _is_own_leaf(self, leaf: Leaf) -> bool:
        return self.trace.leaves.get(leaf.value, UNBOUND) is leaf.original

    def _detached(self, value: Value) -> Value:
        return value if value.stop_gradient else self.trace.apply(DETACH, [Tensor(value)])._data

    def _write_tensors(self) -> None:
        trace, written = self.trace, {}
        counts = Counter(id(tensor) for tensor, _ in trace.inputs)
        for (tensor, _), argument in list(zip(trace.inputs, trace.builder.region.arguments)):
            if id(tensor) in trace.stand_ins and id(tensor) not in written:
                trace.require_sound(trace.stand_ins[id(tensor)], argument.name)
                if (value := trace.value(tensor)) is not argument:
                    written[id(tensor)] = tensor
                    self._write_tensor(tensor, value, argument, counts[id(tensor)] > 1)
        if written:
            self._require_separate_bases(list(written.values()))

    def _write_tensor(self, tensor: Tensor, value: Value, argument: Value, became_leaf: bool) -> None:
        """A tensor whose `stop_gradient` the function cleared has a second argument, for the new leaf."""
        target = self.code.bind(self.outsider(tensor))
        if not (value.stop_gradient or value in self.trace.leaves or value in self.spent):
            self.code.lines.append(f"{self.code.constant(_write)}({target}, {self.output(value)}, True)")
            return
        self._plain_writes[len(self.values)] = len(self.code.lines)
        self.code.lines += [
            f"data = {self.output(self._detached(value))}._data",
            f"if {target}._view is None and type({target}._data) is type(data): {target}._data = data",
            f"else: {self.code.constant(_write)}({target}, {self.code.constant(Tensor)}(data), False)",
        ]
        if value.stop_gradient and not argument.stop_gradient or became_leaf:
            self.code.lines.append(f"{target}.stop_gradient = {value.stop_gradient}")

    def _take_buffers(self) -> None:
        """A training step ends in hundreds of plain writes. Making tensors for them would slow every call."""
        self.tensor_count = len(self.values)
        while (line := self._plain_writes.get(self.tensor_count - 1)) is not None:
            self.code.lines[line] = self.code.lines[line].removesuffix("._data")
            self.tensor_count -= 1

    def _require_separate_bases(self, written: list[Tensor]) -> None:
        """The program treats its inputs as separate, so a write to one would not show in a view of it."""
        guards = self.trace.guards
        inputs = [guards.sources[key].held for key in self.trace.stand_ins]
        with suspended():
            is_shared = shares_base(written, inputs)
        if is_shared:
            refuse(
                "One input is changed in place, and another is a view of it.", "`clone()` the view", self.at
            )
        names = ("".join(f"{guards.sources[id(x)].variable}, " for x in group) for group in (written, inputs))
        guards.require(
            "not (has_views and shares_base(({}), ({})))".format(*names),
            Miss("an input", "separate from the others"),
        )

    def _write_object(self, owner: Any, before: Contents) -> None:
        trace, guards = self.trace, self.trace.guards
        now, keys = trace.journal.snapshot(owner), trace.journal.written.get(id(owner), {})
        changed = [
            key
            for key in before | now | keys
            if key in keys or before.get(key, UNBOUND) is not now.get(key, UNBOUND)
        ]
        if not changed and (not is_plain_dict(owner) or list(before) == list(now)):
            return
        path, constant = guards.sources[id(owner)].path, self.code.constant
        trace.require_sound(owner, path)
        if OVERRIDE in now:
            grown = self._expression(Freezer(trace, opens_outsiders=True)(owner), path)
            self.code.lines.append(f"{self.outsider(owner)}[:] = {grown}")
        elif isinstance(owner, SEQUENCES) and not guards.has_contents(owner):  # It was only appended to.
            self.code.lines.append(
                f"{self.outsider(owner)}.extend({self.expression(list(owner)[len(before) :], path)})"
            )
        elif guards.has_contents(owner):
            self.code.lines.append(
                f"{constant(install)}({self.outsider(owner)}, {self.expression(contents(owner), path)})"
            )
        else:
            for key in changed:
                name, old = guards.entry(owner, key)[1], before.get(key)
                if type(old) in (int, float) and not same_atom(old, now.get(key)):
                    self.counters.append(name)
                new, target = self.expression(now.get(key, UNBOUND), name), self.outsider(owner)
                is_grad = isinstance(owner, Tensor) and key in ("_grad", "_is_zeroed")
                statement = f"{constant(put)}({target}, {self.expression(key)}, {new})"
                self.code.lines.append(f"{target}.{key} = {new}" if is_grad else statement)

    def _link_views(self) -> None:
        """A result that is a view of an input, or of another result, must still be one afterwards."""
        for leaf in self.leaves:
            view = leaf.original._view if isinstance(leaf.original, Tensor) else None
            if view is None or leaf.is_weak or leaf.kind or any(step.bounds for step in view.route.steps()):
                continue
            base = base_of(leaf.original)
            if base is not leaf.original and (self.trace.is_outsider(base) or id(base) in self.freeze.done):
                link = partial(view_from, steps=view.route.steps(), passes_gradient=view.passes_gradient)
                self.code.lines.append(
                    f"{self.variables[leaf]}._view = {self.code.constant(link)}({self.expression(base)})"
                )

    def _require_leaves_work(self) -> None:
        if any(map(self._is_own_leaf, self.leaves)) and any(not value.stop_gradient for value in self.values):
            refuse(
                "A leaf tensor that this function makes is handed out beside others that may depend on it.",
                "make it outside, and pass it in",
                self.at,
            )


def _depending_on(trace: FullTrace) -> set[Value]:
    """The values whose gradient would have to go through a node that `backward()` has used up."""
    spent: set[Value] = set()
    for node in trace.builder.region.nodes if trace.spent else ():
        if node in trace.spent or not spent.isdisjoint(node.operands):
            spent.update(
                value for value in node.results if not value.stop_gradient and value not in trace.leaves
            )
    return spent


def _write(target: Tensor, new: Tensor, with_gradient: bool) -> None:
    with GradMode(with_gradient):
        assign(target, new)


class _Spent(Step):
    def pull(self, arrived: dict[Track, Tensor], wanted: Sequence[bool]) -> Sequence[Any]:
        raise RuntimeError(FREED)


_SPENT = _Spent([Track()])


def _spent_track() -> Track:
    return Track(_SPENT)
