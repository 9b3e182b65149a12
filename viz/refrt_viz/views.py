"""The views. Each is made of whole diagrams, and can be drawn at any depth."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from refrt.ir import Node, Program
from refrt.ir.collector import collector_paused
from refrt.jit import Lowered
from refrt.passes import split
from refrt_viz import saved, style
from refrt_viz.chart import Chart
from refrt_viz.diagram import Diagram, Frame
from refrt_viz.diff import mark_differences
from refrt_viz.dot import Drawing
from refrt_viz.folding import BUDGET, SMALL, fold, structured
from refrt_viz.heat import Heat
from refrt_viz.picture import TIMEOUT, Picture
from refrt_viz.pylayers import prunings
from refrt_viz.sketch import Sketch
from refrt_viz.timeline import Timeline


class NothingToDraw(ValueError):
    """The program lacks what the view is about."""


@dataclass(frozen=True)
class View:
    diagrams: list[Diagram]
    write: Callable[[list[Diagram], Heat | None], str]
    """Gives the DOT text of the diagrams, once they are folded."""
    is_list: bool = False
    """A list has room for more lines than a graph has for boxes, and shows every repeat."""

    def structured(self, focus: str | None = None, repeats: bool = True) -> View:
        return replace(self, diagrams=structured(self.diagrams, focus, repeats and not self.is_list))

    def fold(self, depth: int | None = None, opened: Frame | None = None) -> list[Diagram]:
        return fold(self.diagrams, depth, opened, budget=SMALL if self.is_list else BUDGET)


@collector_paused()
def draw(
    subject: Lowered | Program,
    view: str | None = None,
    *,
    against: Lowered | Program | None = None,
    depth: int | None = None,
    focus: str | None = None,
    repeats: bool = True,
    colour_by: Mapping[Node, float] | None = None,
    colour_label: str = "value",
    combine: Callable[[list[float]], float] = max,
    names: Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> Picture:
    """Draw a program, or what `lower()` returns. The picture shows in a notebook, and has `.save(path)`.

    view:      "forward" (the default), "backward", "joint", "pylayer", "schedule", or "diff".
    against:   for "diff", the earlier of the two programs.
    depth:     how many levels of Layers and regions to open. By default, as many as stay readable.
    focus:     draw only one Layer, such as "encoder.layers.3", or a range of ops, such as "101-200".
    repeats:   with False, a large program shows every copy of a repeated block.
    colour_by: a number for some of the nodes. A box that stands for several shows what `combine` gives.
    names:     what the titles call `subject` and, in a diff, `against`.
    timeout:   the seconds that Graphviz may take when the picture is rendered.
    """
    view = view or ("forward" if against is None else "diff")
    if view not in VIEWS:
        raise ValueError(f"the view must be one of {', '.join(VIEWS)}, not {view!r}")
    for given in (subject, against or subject):
        if not isinstance(given, Lowered | Program):
            raise TypeError(
                f"draw needs a Program, or what `.lower(...)` returns, not a {type(given).__name__}"
            )
    if (view == "diff") != (against is not None):
        raise ValueError('the "diff" view, and no other, needs a second program as `against`')
    if depth is not None and depth < 0:
        raise ValueError(f"depth must be 0 or more, not {depth}")
    if isinstance(names, str) or len(names) not in (0, 1 if against is None else 2):
        raise ValueError("`names` is a list with one name for each program")
    if against is None:
        whole = _SINGLE[view](subject, names[0] if names else name_of(subject))
    else:
        whole = diff_view(against, subject, names[::-1] or ("before", "after"))
    shown = whole.structured(focus, repeats)
    if focus is not None and not any(diagram.root.children for diagram in shown.diagrams):
        raise NothingToDraw(f"nothing is in {focus!r}. {_focus_advice(whole)}")
    diagrams = shown.fold(depth)
    heat = None if colour_by is None else Heat(colour_by, colour_label, combine)
    if heat and colour_by and all(heat.of(x) is None for one in whole.diagrams for x in one.root.walk()):
        raise NothingToDraw(
            "no node of `colour_by` is in this picture; draw the program that those nodes belong to"
        )
    return Picture(shown.write(diagrams, heat), timeout)


def _focus_advice(view: View) -> str:
    boxes = [box for diagram in view.diagrams for box in diagram.root.boxes]
    layers = list(dict.fromkeys(".".join(box.layer.split(".")[:2]) for box in boxes if box.layer))
    examples = f"a Layer's path, such as {', '.join(layers[:4])}, or " if layers else ""
    return f"A focus is {examples}a range of ops within 1-{max((box.number for box in boxes), default=0)}."


def program_view(program: Program, title: str, forward: Program | None = None) -> View:
    """`forward` is given with a backward program."""
    diagram = Sketch(program, title, forward=forward).diagram()
    are_few = len(program.results("saved") + program.arguments("saved")) <= saved.FEW
    if not are_few:  # They would be on every box. The joint view has them.
        for box in diagram.root.boxes:
            box.saves = []
    return View([diagram], lambda diagrams, heat: Drawing(diagrams, heat, are_few).apart())


def forward_view(subject: Lowered | Program, name: str = "") -> View:
    program = _forward(subject)
    return program_view(program, name if program is subject else _title(name, "forward"))


def backward_view(subject: Lowered | Program, name: str = "") -> View:
    lowered = _lowered(subject)
    return program_view(_backward(lowered), _title(name, "backward"), lowered.forward)


def joint_view(subject: Lowered | Program, name: str = "") -> View:
    lowered = _lowered(subject)
    forward = Sketch(lowered.forward, _title(name, "forward ↓")).diagram()
    backward = Sketch(_backward(lowered), "backward ↑", "b", forward=lowered.forward).diagram()
    note = saved.note(lowered.forward.results("saved"))
    diagrams = [forward, replace(backward, is_upward=True)]
    return View(diagrams, lambda diagrams, heat: Drawing(diagrams, heat, False).side_by_side(note))


def pylayer_view(subject: Lowered | Program, name: str = "") -> View:
    found = prunings(split(_lowered(subject).traced)[0])
    if not found:
        raise NothingToDraw(f"{name or 'The program'} calls no PyLayer.")
    diagrams = [diagram for pruning in found for diagram in pruning]
    note = (
        "The backward program already has its own copy of the backward region,\n"
        "so a dropped operand still gets its gradient."
    )
    return View(diagrams, lambda diagrams, heat: Drawing(diagrams, heat).apart(note))


def schedule_view(subject: Lowered | Program, name: str = "") -> View:
    program = subject.stages["fused"] if isinstance(subject, Lowered) else subject
    timeline = Timeline(program, _title(name, "schedule"))
    note = (
        "A captured stretch is replayed with one call. Steps on different branches may overlap on a GPU.\n"
        "Live memory holds the values made so far and still needed. An unknown size or length counts as 1."
    )

    def write(diagrams: list[Diagram], heat: Heat | None) -> str:
        return Chart(diagrams[0].root.title, timeline.steps(diagrams[0]), heat).source(note)

    return View([timeline.diagram()], write, is_list=True)


def diff_view(
    before: Lowered | Program, after: Lowered | Program, titles: Sequence[str] = ("before", "after")
) -> View:
    old, new = (
        Sketch(_forward(side), title, prefix, shows_gradients=False).diagram()
        for side, title, prefix in zip((before, after), titles, "ab")
    )
    counts = mark_differences(old, new)
    note = ", ".join(f"{counts[mark]:,} {mark}" for mark in style.SIGNS if counts[mark]) or "No differences."
    return View([old, new], lambda diagrams, heat: Drawing(diagrams, heat).side_by_side(note))


_SINGLE: dict[str, Callable[[Lowered | Program, str], View]] = {
    "forward": forward_view,
    "backward": backward_view,
    "joint": joint_view,
    "pylayer": pylayer_view,
    "schedule": schedule_view,
}
VIEWS = (*_SINGLE, "diff")


def name_of(subject: Lowered | Program) -> str:
    """A Layer goes by its class, since its function is always called `forward`."""
    if isinstance(subject, Program):
        return subject.name
    owner = getattr(subject.function, "__self__", None)
    return subject.traced.name if owner is None else type(owner).__name__


def _title(name: str, view: str) -> str:
    return view if name in ("", "forward") else f"{name}: {view}"


def _forward(subject: Lowered | Program) -> Program:
    return subject.forward if isinstance(subject, Lowered) else subject


def _lowered(subject: Lowered | Program) -> Lowered:
    if isinstance(subject, Program) and (
        "saved" in subject.result_roles or "saved" in subject.argument_roles
    ):
        raise ValueError("this view needs what `.lower(...)` returns, or a program that has not been split")
    return subject if isinstance(subject, Lowered) else Lowered(subject)


def _backward(lowered: Lowered) -> Program:
    if lowered.backward is None:
        raise NothingToDraw(f"{lowered.traced.name} has no backward program, as no output needs a gradient.")
    return lowered.backward
