"""Collects the rules of a grammar in llguidance's Lark."""

import json

from shared.protocol.job import JsonObject
from shared.schemas.compiler import json_rule
from worker.formats.grammar.values import with_definitions
from worker.formats.reply_format import literal

ANY = "(?s:.)"


class Lark:
    """Each method returns the name of what it defined. The same body is defined once."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._lines: list[str] = []

    def reserve(self) -> str:
        """A name for a rule that refers to itself."""
        self._lines.append("")
        return f"r{len(self._lines)}"

    def rule(self, *alternatives: str, name: str = "") -> str:
        name = name or self.reserve()
        self._lines.append(f"{name}: " + " | ".join(body.strip() or '""' for body in alternatives))
        return name

    def terminal(self, body: str) -> str:
        if body not in self._names:
            self._names[body] = f"T{len(self._names)}"
            self._lines.append(f"{self._names[body]}: {body}")
        return self._names[body]

    def pattern(self, pattern: str) -> str:
        return self.terminal(f"/{pattern}/") if pattern else ""

    def text(self, text: str) -> str:
        return self.pattern(literal(text))

    def json(
        self, schema: JsonObject, definitions: JsonObject | None = None, *, any_spacing: bool = False
    ) -> str:
        if definitions and '"$ref"' in json.dumps(schema):
            schema = with_definitions(schema, definitions)
        body = json_rule(schema, any_spacing=any_spacing)
        if body not in self._names:
            self._names[body] = self.rule(body)
        return self._names[body]

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *filter(None, self._lines)])


def raw_string(string: JsonObject, close: str) -> str:
    """A terminal's body: unescaped text of the schema's length, up to and with the first `close`."""
    length = f"{{{string.get('minLength', 0)},{string.get('maxLength', '')}}}"
    return f"(/{ANY}{length}{literal(close)}/ & ~/{ANY}*{literal(close)}{ANY}+/)"


def other_key(barred: str, taken: list[str]) -> str:
    """A terminal's body: a key that is not among `taken`."""
    key = f"/[^{literal(barred)}\\x00-\\x20][^{literal(barred)}\\x00-\\x1f]{{0,63}}/"
    return f"({key} & ~/{'|'.join(map(literal, taken))}/)" if taken else key
