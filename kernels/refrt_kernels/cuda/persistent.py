"""A whole loop as one *persistent* kernel, whose blocks stay on the card until the loop has ended.

The loop's kernels become stages of it. Small tensors are *resident*: every block has a copy in its
shared memory, and runs the small stages on that copy, all by itself. A large stage is *spread* over
the blocks. It writes to the card's memory, and the blocks meet before they read what it wrote.
"""

from __future__ import annotations

from collections.abc import Collection

from refrt_kernels.cuda.kernel import PLACE_IN_GRID, CudaKernel, Grid, ceil_divide, stored_type
from refrt_kernels.source import Source
from refrt_kernels.views import Memory, View

_HELPERS = """def meet(counter, expected):
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        arrive(counter)
        while arrivals(counter) < expected:
            pass
    cuda.syncthreads()


def copy(target, source, count):
    place = cuda.threadIdx.x * 4
    while place < count:
        store4(target, place, load4(source, place))
        place += cuda.blockDim.x * 4
"""

_OPEN = """def open_meeting(status, counter, verdict):
    take_turn()
    pointer(counter, int64)[0] = 0
    pointer(verdict, int64)[0] = pointer(status, int64)[0]
"""


class PersistentWriter(Source):
    """All blocks must take the same way, or some would wait for ever. So they never look at the status
    word, which other kernels can change. A stage reports a fault in `own_word`, which is resident,
    or if it is spread, in `verdict`. `counter` counts the arrivals at all meetings so far.
    """

    def __init__(self, grid: Grid, own_word: View, verdict: View, counter: View, has_loop: bool) -> None:
        super().__init__()
        self.has_loop = has_loop
        self.grid, self.own_word, self.verdict, self.counter = grid, own_word, verdict, counter
        self.stages: dict[str, str] = {}
        """The name of each stage, by its text."""
        self.blocks, self.first_idle, self.scratch_bytes = 1, 0, 0
        self._addresses: dict[Memory, str] = {}
        self.line("expected = 0")

    def address(self, memory: Memory) -> str:
        """Where the memory is on the card, even if it is resident too."""
        if memory not in self._addresses:
            self._addresses[memory] = self.parameter("p", View(memory, self.counter.dtype, (), ()))
        return self._addresses[memory]

    def number(self, value: int) -> str:
        """In a loop the arithmetic of sizes would show, so there they are fixed in the text."""
        return f"int64({value})" if self.has_loop else self.parameter("n", value)

    def place(self, view: View) -> str:
        if view.home in self.grid.resident:
            return self.number(self.grid.resident[view.home] + view.offset * view.dtype.itemsize)
        shift = f" + {self.number(view.offset * view.dtype.itemsize)}" if view.offset else ""
        return self.address(view.home) + shift

    def at(self, view: View) -> str:
        return f"{self.grid.space(view)}({self.place(view)}, {stored_type(view.dtype)})"

    def stage(self, kernel: CudaKernel, is_spread: bool) -> None:
        """A stage is an ordinary kernel's text, written for this grid."""
        name = self.stages.setdefault(kernel.text, f"stage{len(self.stages)}")
        self.scratch_bytes = max(self.scratch_bytes, kernel.shared_bytes)
        arguments = [
            self.argument(parameter, value) for parameter, value in zip(_parameters(kernel), kernel.arguments)
        ]
        status = self.at(self.verdict if is_spread else self.own_word)
        call = f"{name}({', '.join([status, 'part', f'int64({kernel.blocks})', *arguments])})"
        if is_spread and kernel.blocks <= self.grid.most_blocks:
            self.line(f"part = block - {self.take_blocks(kernel.blocks)}")
            with self.block(f"if 0 <= part < {kernel.blocks}"):
                self.line(call)
        elif kernel.blocks == 1:
            self.line("part = int64(0)")
            self.line(call)
        else:
            self.take_blocks(self.grid.most_blocks if is_spread else 1)
            first, step = ("block", "blocks") if is_spread else (0, 1)
            with self.block(f"for part in range({first}, {kernel.blocks}, {step})"):
                self.line(call)
                self.synchronise()

    def argument(self, parameter: str, value: View | int) -> str:
        if isinstance(value, View):
            return self.place(value)
        is_size = not parameter.startswith(("number", "code"))
        return self.number(value) if is_size else self.parameter("number", value)

    def take_blocks(self, count: int) -> int:
        """Stages between two meetings are independent, so they run side by side if there is room."""
        first = self.first_idle if self.first_idle + count <= self.grid.most_blocks else 0
        self.first_idle = first + count
        self.blocks = max(self.blocks, self.first_idle)
        return first

    def swap(self, memory: Memory, spare: Memory) -> None:
        a, b = self.address(memory), self.address(spare)
        self.line(f"{a}, {b} = {b}, {a}")

    def synchronise(self) -> None:
        self.line("cuda.syncthreads()")

    def meet(self) -> None:
        if self.grid.most_blocks == 1:
            return self.synchronise()
        self.first_idle = 0
        self.line("expected += blocks")
        self.line(f"meet({self.address(self.counter.memory)}, expected)")

    def holds(self, condition: View) -> str:
        return f"{self.at(condition)}[0] != 0"

    def stop_if(self, word: View) -> None:
        with self.block(f"if {self.holds(word)}"):
            self.line(f"return {self.at(word)}[0]")

    def copy(self, memory: Memory) -> tuple[str, str, str]:
        """Its place on the card, its place in shared memory, and how many words it has."""
        far, near = self.address(memory), self.number(self.grid.resident[memory])
        return f"pointer({far}, int32)", f"shared({near}, int32)", self.number(ceil_divide(memory.nbytes, 4))

    def finish(self, fetched: Collection[Memory], returned: Collection[Memory]) -> list[CudaKernel]:
        """The kernels to launch. Residents may be `fetched` at the start, and `returned` at the end."""
        self.line("return 0")
        stages = [f"def {name}{text[text.index('(') :]}" for text, name in self.stages.items()]
        stages.append(self.text("all_stages", ["block", "blocks"]))
        self.lines, may_meet = [], self.grid.most_blocks > 1
        self.write_kernel(fetched, returned, may_meet)
        text = "\n\n".join([_HELPERS, *stages, self.text("persistent", ["status"])])
        shape = self.blocks, self.grid.threads, self.grid.scratch + self.scratch_bytes
        kernel = CudaKernel(text, list(self.arguments.values()), *shape, blocks_meet=may_meet)
        return [CudaKernel(_OPEN, [self.counter, self.verdict]), kernel] if may_meet else [kernel]

    def write_kernel(self, fetched: Collection[Memory], returned: Collection[Memory], may_meet: bool) -> None:
        run = f"all_stages({', '.join(['block', 'blocks', *self.arguments])})"
        so_far = self.at(self.verdict) if may_meet else "status"
        copies = {memory: self.copy(memory) for memory in (*fetched, *returned)}
        self.line(PLACE_IN_GRID)
        self.line("status = pointer(status, int64)")
        for name in self._addresses.values():
            self.line(f"{name} = look_up({name})")
        self.line("take_turn()")
        with self.block("if cuda.threadIdx.x == 0"):
            self.line(f"{self.at(self.own_word)}[0] = {so_far}[0]")
        for memory in fetched:
            self.line("copy({1}, {0}, {2})".format(*copies[memory]))
        self.line(f"fault = {run}")
        self.synchronise()
        with self.block("if block == 0"):
            for memory in returned:
                self.line("copy({}, {}, {})".format(*copies[memory]))
            with self.block("if fault != 0 and cuda.threadIdx.x == 0"):
                self.line("status[0] = fault")


def _parameters(stage: CudaKernel) -> list[str]:
    """Those after `status`, `block` and `blocks`."""
    return stage.text[: stage.text.index(")")].split(", ")[3:]
