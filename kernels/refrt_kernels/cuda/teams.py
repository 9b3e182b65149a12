"""Nests that fold. Each job gets a *team* of threads, from one to a whole block.

The members share out the folded axes, and then combine what they have found.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from refrt_kernels.cuda.kernel import LANES, NEIGHBOURS, CudaKernel, Grid, ceil_divide, power_of_two
from refrt_kernels.cuda.nests import NestWriter
from refrt_kernels.description import Fold, Load, Nest, Require, Step, Store

MOST_TURNS = 4
"""If each member has no more pieces of a row than this, it holds them in registers between passes."""


def write_nest(nest: Nest, grid: Grid) -> CudaKernel:
    writer = TeamWriter(nest, grid)
    if not nest.folded or writer.is_atomic:
        return writer.write_map()
    if writer.is_long_scan:
        return writer.write_scan()
    team = writer.team_size()
    return writer.write_teams(team) if team > 1 else writer.write_jobs()


class TeamWriter(NestWriter):
    def __init__(self, nest: Nest, grid: Grid) -> None:
        super().__init__(nest, grid)
        self.done: set[Step] = set()
        """The steps whose values are known already, if a row is held in registers."""
        self.is_wide = bool(self.wide_accesses(nest.steps, self.folded))

    def team_size(self) -> int:
        """Enough threads to fill the card, as long as each has something to do."""
        if self.nest.is_ordered:
            return 1
        filling = self.grid.threads * self.grid.most_blocks // self.jobs
        if self.runs_along_rows:
            # A row that is read again fits in registers, or else in the L1 cache, only if teams are large.
            is_reread = sum(bool(each.inside) for each in self.passes()) > 1
            least = 2 * ceil_divide(self.length, MOST_TURNS * LANES) - 1 if is_reread else NEIGHBOURS
            return power_of_two(min(max(least, filling), self.length // LANES, self.grid.threads))
        most = self.grid.threads // min(self.jobs, NEIGHBOURS, self.grid.warp)
        return power_of_two(min(filling, self.length // LANES, most))

    def write_teams(self, team: int) -> CudaKernel:
        """Adjacent threads read adjacent memory, so a team's members are adjacent only along rows."""
        teams = self.grid.threads // team
        gap = 1 if self.runs_along_rows else teams
        jobs, length = self.parameter("n", self.jobs), self.parameter("n", self.length)
        turns = ceil_divide(self.length, team * LANES)
        is_held = gap == 1 and turns <= MOST_TURNS
        names, inner = ("team, member", team) if gap == 1 else ("member, team", teams)
        self.line(f"{names} = split(cuda.threadIdx.x, {inner})")
        self.line(f"first = block * {teams}")
        if is_held:
            self.line(f"last = {length} - {LANES if self.is_wide else 1}")
        with self.shares("first", jobs, teams, self.jobs * team):
            self.line("# A team with no job still has to turn up at the barriers.")
            self.line(f"length = {length} if first + team < {jobs} else 0")
            self.line(f"job = min(first + team, {jobs} - 1)")
            self.locate("job", self.kept)
            once: list[Step] = []
            for each in self.passes():
                once += [step for step in each.before if isinstance(step, Store | Require)]
                self.write(step for step in each.before if step not in once)
                self.start_folds(each.folds)
                if each.inside and is_held:
                    self.write_held(each.inside, team, turns)
                elif each.inside:
                    self.write_share(each.inside, team, may_be_wide=gap == 1)
                for fold in each.folds:
                    self.combine_team(fold, team, gap)
            self.write_once(once)
        return self.finish("fold", self.grid.blocks_for(self.jobs * team))

    def write_share(self, steps: Sequence[Step], team: int, may_be_wide: bool) -> None:
        """One member's part of one pass."""
        wide = self.wide_accesses(steps, self.folded) if may_be_wide else []
        width = LANES if wide else 1
        with self.loop("point", f"member * {width}", "length", team * width):
            self.locate("point", self.folded)
            self.write_lanes(steps, wide, self.folded)

    def write_held(self, inside: Sequence[Step], team: int, turns: int) -> None:
        """The same, with the turns written out, so that nothing is loaded or computed twice."""
        if not self.done:  # All these loads wait for memory together.
            self.fetch(self.nest.steps if turns == 1 else inside, team, turns)
        new = [step for step in inside if step not in self.done]
        given = {x for step in new for x in step.inputs if x in self.done and self.varies(x)}
        self.done.update(new)
        wide = self.wide_accesses(new, self.folded)
        loads = [step for step in wide if isinstance(step, Load)]
        later = {source for step in self.nest.steps if step not in self.done for source in step.inputs}
        kept = [step for step in new if step in later and self.varies(step) and step not in loads]
        steps = [step for step in inside if step in given or step in new]
        for turn in range(turns):
            self.clear_lanes([*kept, *(step for step in loads if step in later)], str(turn))
            with self.piece(team, turn, "if point < length"):
                self.load_lanes(loads, str(turn))
                if self.is_wide:
                    self.each_lane(steps, wide, self.folded[-1], str(turn), {*given, *loads}, kept)
                else:
                    self.write_lane(steps, str(turn), given, kept)

    def fetch(self, steps: Sequence[Step], team: int, turns: int) -> None:
        """A member whose piece lies past the row's end fetches the last one, and does not use it."""
        plain = [step for step in steps if isinstance(step, Load) and self.varies(step) and not step.inputs]
        loads = self.wide_accesses(plain, self.folded) if self.is_wide else plain
        self.done.update(loads)
        for turn in range(turns if loads else 0):
            self.clear_lanes([] if self.is_wide else loads, str(turn))
            with self.piece(team, turn):
                if self.is_wide:
                    self.load_lanes(loads, str(turn))
                else:
                    self.write_lane(loads, str(turn), (), loads)

    @contextmanager
    def piece(self, team: int, turn: int, test: str = "") -> Iterator[None]:
        """A piece is four neighbours, or if those cannot be fetched at once, four that lie a team apart."""
        with nullcontext() if self.is_wide else self.block(f"for lane in range({LANES})"):
            first = turn * team * LANES
            point = f"{first} + member * {LANES}" if self.is_wide else f"{first} + lane * {team} + member"
            self.line(f"point = {point}" if test else f"point = min({point}, last)")
            with self.block(test) if test else nullcontext():
                self.locate("point", self.folded)
                yield

    def write_once(self, steps: Sequence[Step]) -> None:
        if {view.home for view in self.nest.reads} & {view.home for view in self.nest.writes}:
            self.line("cuda.syncthreads()")  # An update in place must wait for the slowest reader.
        if steps:
            with self.block("if member == 0 and length > 0"):
                self.write(steps)

    def combine_team(self, fold: Fold, team: int, gap: int) -> None:
        """Leave the team's total with every member: by shuffles in a warp, by shared memory between warps."""
        name, span = self.names[fold], team * gap
        distance = gap
        while distance < min(span, self.grid.warp):
            self.line(f"{name} = {self.combine(fold, name, f'shuffle({name}, {distance})')}")
            distance *= 2
        if distance == span:
            return
        partial = self.publish(fold)
        self.line(f"leader = cuda.threadIdx.x & {~(span - distance)}")
        self.line(f"{name} = {partial.format('leader')}")
        with self.block(f"for other in range({distance}, {span}, {distance})"):
            self.line(f"{name} = {self.combine(fold, name, partial.format('leader + other'))}")
        self.line("cuda.syncthreads()")
