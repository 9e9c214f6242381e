"""Where in a prompt to keep checkpoints. Each costs a split batch, and 60 to 150 MB on Qwen3.5."""

MIN_GAP = 64
"""Computing this many tokens again is cheaper than a checkpoint."""

_MIN_SPACING = 2048
_MAX_SPACED = 8
_MAX_MARKS = 12


def plan_marks(boundaries: list[int], start: int, parting: int) -> list[int]:
    """The marks of a prompt that is computed from `start` on.

    The last of `boundaries` is the end of its last message. `parting` is where it leaves all prompts seen
    before: a mark there makes the second miss on a shared prefix the last.
    """
    turn_end = boundaries[-1] if boundaries else parting
    marks: list[int] = []
    for position in sorted({*boundaries, min(parting, turn_end)}):
        gap = position - (marks[-1] if marks else start)
        is_final = bool(boundaries) and position == turn_end
        if gap >= MIN_GAP or (is_final and gap > 0 and position >= MIN_GAP):
            marks.append(position)
    spacing = _MIN_SPACING
    while spacing * _MAX_SPACED < turn_end:
        spacing *= 2
    spaced = range(spacing, turn_end, spacing)
    others = [start, *marks]
    marks += [p for p in spaced if p > start and not any(0 <= p - other < spacing // 4 for other in others)]
    return sorted(marks)


def surplus_mark(marks: list[int]) -> int | None:
    """Once there are too many, the mark whose loss matters least.

    Edits are likelier near the end, so gaps may grow with the distance from it. The first mark stays, as
    other conversations share it, and so does the last.
    """
    if len(marks) <= _MAX_MARKS:
        return None
    index = min(
        range(1, len(marks) - 1), key=lambda i: (marks[i + 1] - marks[i - 1]) / (marks[-1] - marks[i])
    )
    return marks[index]
