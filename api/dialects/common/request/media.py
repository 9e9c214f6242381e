"""The parts of messages that are not text. A picture is taken if the model sees, and the rest become notes.

While a dialect joins texts, a picture stands in them as a mark that no client can guess.
"""

import hashlib
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from api.http.errors import refuse
from api.http.ignored import Ignored, plain_name
from shared.protocol.job import Message, Picture
from shared.protocol.timers import JOB_TIMEOUT_S

MAX_PICTURES = 500
UNREADABLE = "[A picture was left out here: it could not be read.]"

_KEEP_S = JOB_TIMEOUT_S  # A takeover reads them again.
_WEB_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}://", re.IGNORECASE)
_WORDS = {
    "image": "picture",
    "screenshot": "picture",
    "file": "file",
    "document": "document",
    "audio": "recording",
}


@dataclass(frozen=True)
class PictureSource:
    data: str = ""
    """A data URL, or bare base64."""
    file_id: str = ""
    kind: str = "image"
    """The type of its part."""
    refused_as: str | None = None
    """The `param` to blame if it is of no use. Without one it is left out, so that a conversation goes on."""


class Media:
    """The pictures and other media of one request."""

    def __init__(self, ignored: Ignored, model_sees: Callable[[], bool]) -> None:
        self.ignored = ignored
        self.sources: dict[str, PictureSource] = {}
        """By digest. `keep_pictures` reads and stores them."""
        self.keep_s: float = _KEEP_S
        """How long Redis keeps the pictures from now on."""
        self._model_sees = model_sees

    @cached_property
    def sees(self) -> bool:
        return self._model_sees()

    def text_for(self, kind: str, source: PictureSource | None, refused_as: str | None) -> str:
        """What stands in a message for a part of this type: a picture's mark, or a note."""
        if source and self.sees:
            return self.mark(self.take(kind, source, refused_as))
        return self.note(kind, refused_as)

    def take(self, kind: str, source: PictureSource, refused_as: str | None) -> str:
        """Returns its digest, which is of the text as it came: a stored picture is not even decoded."""
        if refused_as and _WEB_URL.match(source.data):
            reason = "this server fetches no URL. Send the picture itself: as base64, or as a file's id"
            raise refuse(refused_as, reason, "invalid_image_url")
        name = f"file {source.file_id}" if source.file_id else f"data {base64_of(source.data)}"
        digest = hashlib.sha256(name.encode()).hexdigest()[:32]
        if refused_as or digest not in self.sources:
            self.sources[digest] = replace(source, kind=kind, refused_as=refused_as)
        return digest

    def mark(self, digest: str) -> str:
        return f"{self._lead}{digest}" if self.sees else self.note("input_image")

    def note(self, kind: str, refused_as: str | None = None) -> str:
        """What the model reads in place of a part that it cannot see. With a `param` to blame, a 400."""
        if refused_as:
            readable = "text and pictures" if self.sees else "text"
            reason = f"{plain_name(kind)} is not supported by this model, which reads only {readable}"
            raise refuse(f"{refused_as}.type", reason)
        self.ignored.add(kind)
        unknown = f"part of type {plain_name(kind)}"
        what = next((word for part, word in _WORDS.items() if part in kind), unknown)
        return f"[A {what} was left out here: this model cannot see it.]"

    def placed(self, messages: list[Message]) -> list[Message]:
        """The messages with pictures in place of their marks."""
        if "_lead" not in vars(self):  # No mark has been made.
            return messages
        # Parts are joined by line breaks, but a model has a frame of its own for a picture.
        mark = re.compile(rf"\n?{self._lead}([0-9a-f]{{32}})\n?")
        placed = [_with_pictures(message, mark.split(message.content)) for message in messages]
        if sum(len(message.pictures) for message in placed) > MAX_PICTURES:
            raise refuse("messages", f"must not hold more than {MAX_PICTURES} pictures")
        return placed

    @cached_property
    def _lead(self) -> str:
        return secrets.token_hex(16)


def base64_of(data: str) -> str:
    """A data URL's media type is not trusted, as clients often get it wrong."""
    return data.partition(",")[2] if data.startswith("data:") else data


def _with_pictures(message: Message, parts: list[str]) -> Message:
    texts, pictures, at = parts[::2], [], 0
    for text, digest in zip(texts, parts[1::2], strict=False):
        at += len(text)
        pictures.append(Picture(at=at, digest=digest))
    return message.model_copy(update={"content": "".join(texts), "pictures": pictures})
