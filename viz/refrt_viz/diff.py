"""Finding what differs between two diagrams.

Passes make new nodes and files have none in common, so boxes are paired by what they do and where
they stand. The surest evidence is tried first.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable

from refrt_viz.diagram import Box, Diagram, Frame

Key = Callable[[Box], Hashable]


def mark_differences(before: Diagram, after: Diagram) -> Counter[str]:
    """Set the marks of both, and count them."""
    before.is_comparison = after.is_comparison = True
    sides, codes = (_sources(before), _sources(after)), dict[Hashable, int]()
    sources, history = sides[0] | sides[1], _histories(sides[0], codes) | _histories(sides[1], codes)
    pairs = _Pairs(before.root.boxes, after.root.boxes)
    pairs.match(lambda box: (history[box], _place(box)))
    pairs.match(history.__getitem__)
    pairs.match(lambda box: (box.signature, _place(box)))
    pairs.match_neighbours(sources)
    pairs.match(lambda box: box.signature)
    pairs.match(lambda box: (_name(box), _place(box)))

    for box in pairs.old:
        box.mark = "removed"
    for box in pairs.new:
        box.mark = "added"
    newer = {old: new for new, old in pairs.older.items()}
    for new, old in pairs.older.items():
        # An operand that comes from an added or a removed box is explained by that box's mark.
        is_rewired = any(
            a in newer and b in pairs.older and newer[a] is not b for a, b in zip(sources[old], sources[new])
        )
        if is_rewired or old.signature != new.signature:
            old.mark = new.mark = "changed"
    for box in sources:
        box.is_notable = bool(box.mark)
    for new, old in pairs.older.items():
        if any(source.mark for source in sources[old] + sources[new]):
            old.is_notable = new.is_notable = True
    _mark_frames(before, after, "removed")
    _mark_frames(after, before, "added")
    marked = [*before.root.walk(), *(item for item in after.root.walk() if item.mark == "added")]
    return Counter(item.mark for item in marked if item.mark)


class _Pairs:
    def __init__(self, old: list[Box], new: list[Box]) -> None:
        self.old, self.new = dict.fromkeys(old), dict.fromkeys(new)
        """Those that have no partner yet, in program order."""
        self.older: dict[Box, Box] = {}

    def match(self, key: Key, new_key: Key | None = None) -> None:
        waiting: dict[Hashable, deque[Box]] = defaultdict(deque)
        for box in self.old:
            waiting[key(box)].append(box)
        for box in list(self.new):
            if candidates := waiting.get((new_key or key)(box)):
                self.older[box] = candidates.popleft()
                del self.old[self.older[box]], self.new[box]

    def match_neighbours(self, sources: dict[Box, list[Box]]) -> None:
        """The same op on the same operands. Each pair that is found helps to find the next."""
        self.match(
            lambda box: (_name(box), *sources[box]),
            lambda box: (_name(box), *map(self.older.get, sources[box])),
        )


def _sources(diagram: Diagram) -> dict[Box, list[Box]]:
    """In program order. A loop's back edges come last, and are left out of histories by that order."""
    return {
        box: [wire.source for wire in wires if wire.kind != "order"]
        for box, wires in diagram.incoming().items()
    }


def _histories(sources: dict[Box, list[Box]], codes: dict[Hashable, int]) -> dict[Box, int]:
    """Equal numbers for boxes that do the same thing to operands with equal numbers."""
    history: dict[Box, int] = {}
    for box, operands in sources.items():
        position = len(history) if box.kind == "input" else None
        history[box] = codes.setdefault((box.signature, position, *map(history.get, operands)), len(codes))
    return history


def _name(box: Box) -> str:
    return box.nodes[0].name if box.nodes else box.kind


def _place(box: Box) -> Hashable:
    return box.nodes[0].location if box.nodes else box.rows[0].name if box.rows else None


def _mark_frames(diagram: Diagram, other: Diagram, mark: str) -> None:
    """Mark the kernels, PyLayers, branches and loops that the other diagram has no match for."""

    def frames(diagram: Diagram) -> list[Frame]:
        return [frame for frame in diagram.root.frames if frame.nodes]

    available = Counter(frame.kind for frame in frames(other))
    # Those with the most marked boxes are the likeliest to be the odd ones out.
    for frame in sorted(frames(diagram), key=lambda frame: all(box.mark for box in frame.boxes)):
        available[frame.kind] -= 1
        frame.mark = mark if available[frame.kind] < 0 else ""
