"""The grammar of arguments as nested elements, which `ElementScanner` reads.

An element holds text or other elements. What text cannot hold to its schema, such as a string with a
pattern, is written as JSON inside its element.
"""

from shared.protocol.job import JsonObject
from worker.formats.families import Elements
from worker.formats.grammar.lark import ANY, Lark, other_key, raw_string
from worker.formats.grammar.members import Members, members_rule
from worker.formats.grammar.nested import JsonGrammar
from worker.formats.grammar.values import as_schema, branches, is_impossible, is_plain_string
from worker.formats.prompt.instructions import dump
from worker.formats.reply_format import literal

_BARRED_IN_KEYS = "<>/\n"
_MAX_DEPTH = 5
"""Deeper values are JSON. That also ends the rules of a recursive schema."""
_MAX_COUNTED_ITEMS = 1000


def element_members(branch: JsonObject, *, any_order: bool) -> Members | None:
    members = Members.of(branch, _BARRED_IN_KEYS, any_order=any_order)
    return members if members and not members.patterns else None


def has_elements(schema: JsonObject, *, any_order: bool) -> bool:
    """Whether a tool's arguments can be elements. If not, they are one JSON object."""
    options = branches(schema, schema.get("$defs", {}))
    return bool(options) and all(element_members(option, any_order=any_order) for option in options or [])


class ElementGrammar:
    """Each rule for a value runs through the start of its closing tag, where raw text ends."""

    def __init__(self, lark: Lark, syntax: Elements, definitions: JsonObject, *, any_order: bool) -> None:
        self._lark = lark
        self._syntax = syntax
        self._definitions = definitions
        self._any_order = any_order
        self._json = JsonGrammar(lark, definitions, any_order=any_order)
        self._rules: dict[tuple[str, int], str | None] = {}

    def arguments(self, schema: JsonObject) -> str | None:
        if not has_elements(schema, any_order=self._any_order):
            return self._json.value(schema)
        return self._either([self._object(option, 0) for option in branches(schema, self._definitions) or []])

    def _either(self, ways: list[str | None]) -> str | None:
        return self._lark.rule(*filter(None, ways)) if any(ways) else None

    def _element(self, key: str, schema: JsonObject, depth: int) -> str | None:
        """`key` is a terminal's body. No grammar can make a free key's two tags agree, and none need to."""
        value = self._value(schema, depth + 1)
        opening = self._lark.terminal(f"/{literal(self._syntax.open)}/ {key} />/")
        return value and f"{opening} {value} {self._lark.terminal(f'{key} />/')}"

    def _value(self, schema: JsonObject, depth: int) -> str | None:
        key = dump(schema), depth
        if key not in self._rules:
            options = branches(schema, self._definitions)
            if options is None:
                self._rules[key] = self._as_json(schema)
            else:
                self._rules[key] = self._either([self._branch(option, depth) for option in options])
        return self._rules[key]

    def _branch(self, branch: JsonObject, depth: int) -> str | None:
        lark, syntax = self._lark, self._syntax
        if is_plain_string(branch):
            no_tag = f"~/{ANY}*{literal(syntax.open)}[^\\/]{ANY}*/"
            return lark.terminal(f"{raw_string(branch, syntax.close)} & {no_tag}")
        if isinstance(text := branch.get("const"), str) and syntax.open not in text + syntax.open[:-1]:
            return lark.text(text + syntax.close)
        if depth < _MAX_DEPTH and element_members(branch, any_order=self._any_order):
            return self._closed(self._object(branch, depth))
        least, most = branch.get("minItems", 0), branch.get("maxItems")
        is_list = branch.get("type") == "array" and "prefixItems" not in branch
        if depth < _MAX_DEPTH and is_list and least < (most or _MAX_COUNTED_ITEMS) <= _MAX_COUNTED_ITEMS:
            schema = as_schema(branch.get("items", True))
            if most != 0 and (item := self._element(f"/{literal(syntax.item)}/", schema, depth)):
                return self._closed(f"({item}){{{least},{most or ''}}}")
        return None if "const" not in branch and is_impossible(branch) else self._as_json(branch)

    def _as_json(self, schema: JsonObject) -> str | None:
        return self._closed(self._json.value(schema))

    def _closed(self, rule: str | None) -> str | None:
        return rule and f"{rule} {self._lark.text(self._syntax.close)}"

    def _object(self, branch: JsonObject, depth: int) -> str | None:
        members = element_members(branch, any_order=self._any_order)
        if members is None:
            return None
        pairs = {
            key: pair
            for key, schema in members.properties.items()
            if (pair := self._element(f"/{literal(key)}/", schema, depth))
        }
        other = None
        if members.others is not None:
            other = self._element(other_key(_BARRED_IN_KEYS, list(members.properties)), members.others, depth)
        return members_rule(self._lark, members, pairs, other, "")
