"""What becomes of the parts of a message that are not for the model as they stand."""

from collections.abc import Sequence
from typing import TypeVar

from api.dialects.common.request.media import PictureSource
from api.http.ignored import Ignored
from api.http.request_model import Fields, Tagged

_BILLING_LINE = "x-anthropic-billing-header:"


class ContentPart(Tagged):
    IS_OPEN = True

    @property
    def picture(self) -> PictureSource | None:
        return None

    @property
    def is_media(self) -> bool:
        return self.is_foreign or self.picture is not None


class ImageUrl(Fields):
    url: str = ""


def url_of(image_url: ImageUrl | str) -> str:
    """Chat Completions has the object, and Responses the string. Clients mix them up."""
    return image_url if isinstance(image_url, str) else image_url.url


P = TypeVar("P", bound=ContentPart)


def without_billing_line(system: str) -> str:
    """Claude Code opens its system prompt with a line that keeps changing, which would defeat the cache."""
    return system.partition("\n")[2] if system.startswith(_BILLING_LINE) else system


def system_text(parts: Sequence[str]) -> str:
    return "\n".join(rest for part in parts if (rest := without_billing_line(part)) or not part)


def newest_user_turn(roles: Sequence[str]) -> int | None:
    """The index of what the user has just written, and can still take back. Only there is media refused.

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
        if part.is_media:
            ignored.add(part.type)
    return [part for part in parts if not part.is_media]
