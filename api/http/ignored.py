"""What was left out of a request because refusing it would end the client's conversation for good."""

import re

from starlette.responses import Response
from starlette.types import Scope

HEADER = "x-llamarelay-ignored"

_MOST_NAMES = 32


class Ignored:
    def __init__(self) -> None:
        self._names: list[str] = []

    def add(self, kind: str) -> None:
        if len(self._names) < _MOST_NAMES and (name := plain_name(kind)) not in self._names:
            self._names.append(name)

    def named_in(self, response: Response) -> Response:
        if self._names:
            response.headers[HEADER] = ", ".join(self._names)
        return response


def plain_name(kind: str) -> str:
    """A type is the client's text, and must not break a header or a note."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", kind[:64]) or "_"


def ignored_of(scope: Scope) -> Ignored:
    ignored: Ignored = scope.setdefault("llamarelay.ignored", Ignored())
    return ignored
