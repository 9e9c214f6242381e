"""What becomes of the parts of a message that are not for the model as they stand."""

from collections.abc import Sequence
from typing import TypeVar

from api.http.body import Tagged
from api.http.errors import refuse
from api.http.ignored import Ignored, plain_name

P = TypeVar("P", bound=Tagged)

_BILLING_LINE = "x-anthropic-billing-header:"
_MEDIA = {
    "image": "picture",
    "screenshot": "picture",
    "file": "file",
    "document": "document",
    "audio": "recording",
}


def without_billing_line(system: str) -> str:
    """Claude Code opens its system prompt with a line that keeps changing, which would defeat the cache."""
    return system.partition("\n")[2] if system.startswith(_BILLING_LINE) else system


def system_text(parts: Sequence[str]) -> str:
    return "\n".join(rest for part in parts if (rest := without_billing_line(part)) or not part)


def newest_user_turn(roles: Sequence[str]) -> int | None:
    """The index of what the user has just written, and can still take back. There, media is refused.

    A user's turn right after a tool's result is not that: agents put a tool's pictures there.
    """
    turns = [(index, role) for index, role in enumerate(roles) if role != "system"]
    while turns and turns[-1][1] == "assistant":
        turns.pop()
    if not turns or any(role == "tool" for _, role in turns[-2:]):
        return None
    return turns[-1][0]


def own_words(parts: Sequence[P], ignored: Ignored) -> list[P]:
    """An assistant's other parts get no note, as the model would learn to write such notes."""
    for part in parts:
        if part.is_foreign:
            ignored.add(part.type)
    return [part for part in parts if not part.is_foreign]


def note_for(part: Tagged, ignored: Ignored, refused_as: str | None) -> str:
    """What the model reads in place of a part that it cannot see. With a `param` to blame, that is a 400."""
    if refused_as:
        reason = f"{plain_name(part.type)} is not supported by this server, whose models read only text"
        raise refuse(f"{refused_as}.type", reason)
    ignored.add(part.type)
    what = next(
        (word for kind, word in _MEDIA.items() if kind in part.type), f"part of type {plain_name(part.type)}"
    )
    return f"[A {what} was left out here: this model cannot see it.]"
