"""The grammar of Python's literals and keyword arguments. `JsonScanner` reads them.

Templates mix Python's spellings with JSON's, and so do their models. Both are allowed everywhere.
"""

from shared.protocol.job import JsonObject
from worker.formats.grammar.lark import other_key
from worker.formats.grammar.members import Members, members_rule
from worker.formats.grammar.nested import JsonGrammar
from worker.formats.grammar.values import branches, is_plain_string
from worker.formats.prompt.instructions import dump, write_python
from worker.formats.reply_format import literal

_CHAR = r"""([^'\\\x00-\x08\x0b-\x1f]|\\['"\\\/bfnrt]|\\u00[01][0-9a-f])"""
_BARRED_IN_KEYWORDS = "=*,()[]{}'\" \t\r\n\f\v"


class PythonGrammar(JsonGrammar):
    _key_quote = "[\"']"

    def keywords(self, schema: JsonObject) -> str | None:
        """Arguments that cannot be keywords are written as `**` and a dict."""
        lark = self._lark
        found = [
            Members.of(branch, _BARRED_IN_KEYWORDS, any_order=self._any_order)
            for branch in branches(schema, self._definitions) or []
        ]
        options = [members for members in found if members and not members.patterns]
        if not options or len(options) < len(found):
            whole = self.value(schema)
            return whole and f"{lark.text('(**')} {whole} {lark.text(')')}"
        ways = [way for members in options if (way := self._keywords(members))]
        return f"{lark.text('(')} {lark.rule(*ways)} {lark.text(')')}" if ways else None

    def _keywords(self, members: Members) -> str | None:
        lark = self._lark
        pairs = {
            key: f"{lark.text(key + '=')} {value}"
            for key, schema in members.properties.items()
            if (value := self.value(schema))
        }
        other = None
        if members.others is not None and (value := self.value(members.others)):
            key = other_key(_BARRED_IN_KEYWORDS, list(members.properties))
            other = f"{lark.terminal(f'{key} /=/')} {value}"
        return members_rule(lark, members, pairs, other, lark.text(", "))

    def _is_left_to_llguidance(self, schema_text: str) -> bool:
        return False

    def _scalars(self, options: list[JsonObject]) -> list[str]:
        spellings = []
        for option in options:
            if is_plain_string(option):
                spellings.append(f"/'{_CHAR}{{{option.get('minLength', 0)},{option.get('maxLength', '')}}}'/")
            elif isinstance(option.get("const", 0), str | bool | None):
                spellings.append(f"/{literal(write_python(option['const']))}/")
        return super()._scalars(options) + ([self._lark.terminal(" | ".join(spellings))] if spellings else [])

    def _key(self, key: str) -> str:
        return f"({literal(dump(key))}|{literal(write_python(key))})"

    def _other_key(self, taken: list[str]) -> str:
        key = r"""/"[^"\\\x00-\x1f\x7f]*"|'[^'\\\x00-\x1f\x7f]*'/"""
        return f"({key} & ~/{'|'.join(map(self._key, taken))}/)" if taken else key
