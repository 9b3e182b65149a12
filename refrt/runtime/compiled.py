"""What the CPU and GPU backends share: everything up to the plan."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

import numpy as np

from refrt.ir import Builder, Location, Node, Program, Region, TensorType
from refrt.ops import Primitive
from refrt.passes.fusion import Fused
from refrt.passes.pipeline import optimise
from refrt.passes.stacks import can_stack
from refrt.runtime.backend import Backend, Buffer, Replay
from refrt.runtime.capture.plan import Fault, Plan
from refrt.runtime.capture.planner import ROW_MAJOR, Layouts, Unplannable, make_plan
from refrt.runtime.capture.stretches import Cut, Stretch
from refrt.runtime.errors import blame
from refrt.runtime.interpreter import Interpreter, Step
from refrt.runtime.reference import ReferenceBackend
from refrt.runtime.scheduler import last_uses
from refrt.runtime.stacked import StackedReplay

MAX_PLANS = 256
"""How many sets of shapes a stretch remembers. In a loop, each iteration may have its own."""
MAX_NODES = 2048
"""How many interpreted nodes keep their plans."""


class CompiledBackend(Backend):
    """Runs everything as plans: an interpreted node is just a short one. A target provides `load`."""

    def __init__(self) -> None:
        self.node_replay = functools.lru_cache(MAX_NODES)(self._capture_node)

    def load(self, plan: Plan) -> Replay:
        """Compile the plan's kernels, and return the function that runs it."""
        raise NotImplementedError

    def prepare(self, program: Program) -> Program:
        return optimise(program)["fused"]

    def is_kernel(self, node: Node) -> bool:
        return isinstance(node.op, Fused)

    def compute(self, node: Node, operands: Sequence[Buffer]) -> list[Buffer]:
        types = tuple([(operand.dtype, operand.shape) for operand in operands])
        return self.node_replay(node if node.regions else node.op, node.location, types)(operands)

    def _capture_node(self, what: Node | Primitive, location: Location, types: tuple) -> Replay:
        builder = Builder()
        builder.location, body = location, builder.region
        if isinstance(what, Node):
            body.results = builder.copy(what, [body.add_argument(x.type) for x in what.operands]).results
        else:
            body.results = [builder.apply(what, *(body.add_argument(TensorType(*type)) for type in types))]
            body = self.prepare(Program.of(what.name, body)).body
        return _Replayer(self, is_last_resort=True).whole(body, [shape for _, shape in types])

    def capture(self, program: Program, buffers: Sequence[Buffer]) -> Replay:
        if can_stack(program):
            return StackedReplay(self, program, self.capture_as_is)
        return self.capture_as_is(program, buffers)

    def capture_as_is(self, program: Program, buffers: Sequence[Buffer]) -> Replay:
        shapes = [getattr(buffer, "shape", ()) for buffer in buffers]
        return _Replayer(self).whole(program.body, shapes, self.layouts(program, buffers))

    def layouts(self, program: Program, buffers: Sequence[Buffer]) -> Layouts:
        return ROW_MAJOR


class _Replayer(Interpreter):
    """Replays the stretches of a region, and interprets what lies between them.

    A stretch that cannot be planned is cut finer: first at its branches and loops, whose sizes may
    differ from pass to pass, and then at every node, so that the one that does not fit raises.
    """

    backend: CompiledBackend

    def __init__(
        self, backend: CompiledBackend, keep_control: bool = True, is_last_resort: bool = False
    ) -> None:
        super().__init__(backend)
        self.keep_control, self.is_last_resort = keep_control, is_last_resort
        self.plans: dict[Stretch, dict[Hashable, Replay]] = {}

    def whole(self, region: Region, shapes: list[tuple[int, ...]], layouts: Layouts = ROW_MAJOR) -> Replay:
        """Where nothing is in the way, this is the plan's own function, with no interpreter round it."""
        cut = Cut(region)
        has_lists = not all(isinstance(argument.type, TensorType) for argument in region.arguments)
        if cut.obstacles or has_lists or not cut.deciding_sizes(region.nodes).isdisjoint(region.arguments):
            return functools.partial(self.run, region)
        return self.planned(region, shapes, {}, layouts)

    def planned(
        self,
        region: Region,
        shapes: list[tuple[int, ...]],
        known: dict[int, np.ndarray],
        layouts: Layouts = ROW_MAJOR,
    ) -> Replay:
        try:
            return self.backend.load(make_plan(region, shapes, known, layouts))
        except Unplannable as problem:
            if self.is_last_resort:
                return functools.partial(self.refuse, region, str(problem))
            finer = _Replayer(self.backend, False) if self.keep_control else Interpreter(self.backend)
            return functools.partial(finer.run, region)

    def refuse(self, region: Region, problem: str, operands: Sequence[Buffer]) -> list[Buffer]:
        """The reference has the error that eager mode would give."""
        Interpreter(ReferenceBackend()).run(region, [self.backend.download(x) for x in operands])
        raise ValueError(problem)

    def steps(self, region: Region) -> list[Step]:
        if region not in self._steps:
            nodes = Cut(region, self.keep_control).nodes
            self._steps[region] = list(zip(nodes, last_uses(region, nodes)))
        return self._steps[region]

    def run_node(self, node: Node, operands: list[Buffer]) -> list[Buffer]:
        op = node.op
        if not isinstance(op, Stretch):
            return super().run_node(node, operands)
        shapes = [operand.shape for operand in operands]
        known = {k: np.array(self.backend.download(operands[k])) for k in op.sizes_from}
        key = (*shapes, *[value.tobytes() for value in known.values()])
        plans = self.plans.setdefault(op, {})
        if (replay := plans.get(key)) is None:
            if len(plans) >= MAX_PLANS:
                plans.clear()
            replay = plans[key] = self.planned(op.body, shapes, known)
        return replay(operands)


def explain(fault: Fault, operands: Sequence[np.ndarray]) -> Exception:
    """A kernel only says that it failed. Its node's reference, on the same operands, says how."""
    node = fault.node
    try:
        Interpreter(ReferenceBackend()).run_node(node, list(operands))
    except Exception as error:
        return blame(error, node.location)
    return blame(ValueError(f"{node.name} failed on operands that only just suit it"), node.location)
