"""The kernels of a program, for the CPU and for CUDA. They are written out, but not compiled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from html import escape

from refrt.ir import Node, Program, Region
from refrt.runtime.capture.plan import Launch
from refrt.runtime.capture.planner import Unplannable, make_plan
from refrt.runtime.capture.stretches import Cut, Stretch
from refrt_viz import wording
from refrt_viz.page.origins import Origins

MOST_KERNELS = 48


def listing(programs: Mapping[str, Program], origins: Origins) -> str:
    # These load Numba, which pictures have no other use for.
    from refrt.runtime.cpu.assembler import cpu_kernel
    from refrt_kernels.cuda.kernel import Grid, Hardware
    from refrt_kernels.cuda.skeletons import write_alone

    parts = []
    for name, program in programs.items():
        by_text: dict[str, list[Launch]] = {}
        found = list(_launches(program.body))
        for launch in filter(None, found):
            by_text.setdefault(cpu_kernel(launch.kernel).text, []).append(launch)
        count = sum(map(len, by_text.values()))
        parts.append(f"<h2>{name}: {wording.count_of(len(by_text), 'kernel')} for {count:,} launches</h2>")
        if None in found:
            parts.append(
                "<p>Kernels are planned for known sizes, and some here depend on the run. "
                "Those are not listed. An input type with no ? in it may fix them.</p>"
            )
        for text, launches in list(by_text.items())[:MOST_KERNELS]:
            nodes = [launch.node for launch in launches if launch.node]
            sides = {
                "CPU": text,
                "CUDA, as a launch of its own": write_alone(
                    launches[0].kernel, Grid.filling(Hardware(), {})
                ).text,
            }
            parts.append(
                ("<details open>" if len(parts) == 1 else "<details>")
                + f"<summary {origins.attribute(nodes)}>{_summary(launches, nodes)}</summary>"
                + "".join(f"<h3>{target}</h3><pre>{escape(source)}</pre>" for target, source in sides.items())
                + "</details>"
            )
        if len(by_text) > MOST_KERNELS:
            parts.append(f"<p>Only the first {MOST_KERNELS} are listed.</p>")
    return "".join(parts)


def _summary(launches: list[Launch], nodes: list[Node]) -> str:
    names = "; ".join(dict.fromkeys(map(wording.op_name, nodes))) or "copy"
    facts = launches[0].kernel.skeleton + f", {len(launches):,} launches" * (len(launches) > 1)
    return f"{escape(wording.shortened(names, 90))} <small>{facts}</small>"


def _launches(region: Region) -> Iterator[Launch | None]:
    """None stands for a stretch that cannot be planned before it runs."""
    for node in Cut(region).nodes:
        for inner in node.regions:
            yield from _launches(inner)
        if isinstance(node.op, Stretch):
            shapes = [tuple(size for size in x.type.shape if size is not None) for x in node.operands]
            if node.op.sizes_from or not all(operand.type.is_static for operand in node.operands):
                yield None
                continue
            try:
                yield from make_plan(node.op.body, shapes).launches
            except Unplannable:
                yield None
