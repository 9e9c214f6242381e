"""Where in a prompt to keep checkpoints. On Qwen3.5 each costs a split batch, and 60 to 150 MB."""

from dataclasses import dataclass, field

from worker.cache.ram import Anchor

MIN_GAP = 64
"""Computing this many tokens again is cheaper than a checkpoint."""

_MIN_SPACING = 2048
_MAX_SPACED = 8
_MAX_MARKS = 12


@dataclass(frozen=True)
class Boundaries:
    """Where a later prompt is likely to part from a prompt."""

    turn_end: int
    """The end of the last message, where the generation prompt begins."""
    earlier: list[int] = field(default_factory=list)
    anchors: dict[int, Anchor] = field(default_factory=dict)


def plan_marks(boundaries: Boundaries | None, start: int, parting: int) -> list[int]:
    """The marks of a prompt that is computed from `start` on.

    `parting` is where it leaves all prompts seen before: a mark there makes the second miss on a shared
    prefix the last.
    """
    turn_end = boundaries.turn_end if boundaries else parting
    earlier = boundaries.earlier if boundaries else []
    marks: list[int] = []
    for position in sorted({*earlier, min(parting, turn_end), turn_end}):
        gap = position - (marks[-1] if marks else start)
        is_final = boundaries is not None and position == turn_end
        if gap >= MIN_GAP or (is_final and gap > 0 and position >= MIN_GAP):
            marks.append(position)
    spacing = _MIN_SPACING
    while spacing * _MAX_SPACED < turn_end:
        spacing *= 2
    spaced = range(spacing, turn_end, spacing)
    others = [start, *marks]
    marks += [p for p in spaced if p > start and not any(0 <= p - other < spacing // 4 for other in others)]
    return sorted(marks)


def surplus_mark(marks: list[int], spared: set[int]) -> int | None:
    """Once there are too many, the mark whose loss matters least.

    Edits are likelier near the end, so gaps may grow with the distance from it.
    """
    if len(marks) <= _MAX_MARKS:
        return None
    triples = zip([0, *marks], marks, marks[1:], strict=False)
    costs = {
        mark: (after - before) / (marks[-1] - mark) for before, mark, after in triples if mark not in spared
    }
    return min(costs, key=costs.__getitem__, default=None)
