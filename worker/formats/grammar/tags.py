"""The grammar of arguments between tags, as Qwen3-Coder and GLM write them.

Unless a tag says it, a value does not show its type, so grammar and `TagScanner` go by the tool's schema.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shared.protocol.job import JsonObject
from shared.schemas.keywords import type_of
from worker.formats.families import Tags
from worker.formats.grammar.lark import ANY, Lark, other_key, raw_string
from worker.formats.grammar.members import Members, members_rule
from worker.formats.grammar.nested import JsonGrammar
from worker.formats.grammar.python import PythonGrammar
from worker.formats.grammar.values import branches, is_plain_string
from worker.formats.prompt.instructions import dump
from worker.formats.reply_format import literal

# Qwen's templates print earlier calls with Python's `str`, so its models write these too.
_PYTHON = {"True": True, "False": False, "None": None}


@dataclass(frozen=True)
class ValueForm:
    """How one value is written: as one of `spellings`, as one of the raw `strings`, or else as JSON."""

    spellings: dict[str, Any]
    strings: list[JsonObject]
    only_string: bool = False

    @property
    def is_json(self) -> bool:
        return not (self.spellings or self.strings)


def value_form(schema: JsonObject, definitions: JsonObject, syntax: Tags) -> ValueForm:
    """The form of a value whose tag does not say its type."""
    if syntax.json_strings:
        return ValueForm({}, [])
    options = branches(schema, definitions) or []
    strings = [option for option in options if is_plain_string(option)]
    constants = [option["const"] for option in options if "const" in option]
    spellings = {word: value for word, value in _PYTHON.items() if any(value is c for c in constants)}
    spellings |= {value if isinstance(value, str) else dump(value): value for value in constants}
    all_plain = len(strings) + len(constants) == len(options)
    # An unbounded string covers every other branch too: the scanner tells JSON from text as it reads.
    covered = all_plain or {"type": "string"} in strings
    if not covered or not all(_can_be_raw(text, syntax) for text in spellings):
        return ValueForm({}, [])
    return ValueForm(spellings, strings, all_plain and all(isinstance(value, str) for value in constants))


def _can_be_raw(text: str, syntax: Tags) -> bool:
    closes_early = (text + syntax.value_close).find(syntax.value_close) < len(text)
    return not closes_early and not (syntax.wrap and text.startswith(syntax.wrap[0]))


def _barred_in_keys(syntax: Tags) -> str:
    return "<>\n" + syntax.key_close[0]


@dataclass(frozen=True)
class TagArguments:
    """A tool's arguments as tags: one object, or a union of them in which a key is always read alike."""

    options: list[Members]
    definitions: JsonObject

    @classmethod
    def of(cls, syntax: Tags, schema: JsonObject, *, any_order: bool) -> "TagArguments | None":
        definitions = schema.get("$defs", {})
        found = [
            Members.of(b, _barred_in_keys(syntax), any_order=any_order)
            for b in branches(schema, definitions) or []
        ]
        options = [members for members in found if members and not members.patterns]
        if not options or len(options) < len(found):
            return None
        arguments = cls(options, definitions)
        for key in [*arguments.keys, None] if options[1:] and not syntax.typed else []:
            schemas = arguments.schemas_of(key)
            forms = [value_form(part, definitions, syntax) for part in schemas]
            alike = all(part == schemas[0] for part in schemas)
            if not (alike or all(f.is_json for f in forms) or all(f.only_string for f in forms)):
                return None
        return arguments

    @cached_property
    def keys(self) -> list[str]:
        return list({key: None for members in self.options for key in members.properties})

    def schemas_of(self, key: str | None) -> list[JsonObject]:
        """What the options ask of the key's value."""
        listed = [members.properties[key] for members in self.options if key in members.properties]
        others = [members.others for members in self.options if members.others is not None]
        return [part for part in listed if branches(part, self.definitions) != []] if listed else others


def tags_rule(lark: Lark, syntax: Tags, schema: JsonObject, *, any_order: bool) -> str | None:
    notation = PythonGrammar if syntax.python else JsonGrammar
    values = notation(lark, schema.get("$defs", {}), any_order=any_order)
    arguments = TagArguments.of(syntax, schema, any_order=any_order)
    if arguments is None:
        whole, newline = values.value(schema), lark.text("\n")
        return whole and f"{whole} {newline}"
    grammar = _TagGrammar(lark, syntax, arguments, values)
    ways = [way for members in arguments.options if (way := grammar.members(members))]
    if syntax.empty and any(not (members.required or members.least) for members in arguments.options):
        ways.append(lark.text(syntax.empty))
    return lark.rule(*ways) if ways else None


@dataclass(frozen=True)
class _TagGrammar:
    lark: Lark
    syntax: Tags
    arguments: TagArguments
    values: JsonGrammar

    def members(self, members: Members) -> str | None:
        pairs = {
            key: pair
            for key, schema in members.properties.items()
            if (pair := self._pair(f"/{literal(key)}/", schema))
        }
        other = None
        if members.others is not None:
            other = self._pair(other_key(_barred_in_keys(self.syntax), self.arguments.keys), members.others)
        return members_rule(self.lark, members, pairs, other, self.lark.text(self.syntax.separator))

    def _pair(self, key: str, schema: JsonObject) -> str | None:
        values = self._typed(schema) if self.syntax.typed else {self.syntax.key_close: self._untyped(schema)}
        opening = f"/{literal(self.syntax.key_open)}/ {key}"
        ways = [
            f"{self.lark.terminal(f'{opening} /{literal(key_close)}/')} {value}"
            for key_close, value in values.items()
            if value
        ]
        return self.lark.rule(*ways) if ways else None

    def _untyped(self, schema: JsonObject) -> str | None:
        form = value_form(schema, self.arguments.definitions, self.syntax)
        return self._json(schema) if form.is_json else self._raw(list(form.spellings), form.strings)

    def _typed(self, schema: JsonObject) -> dict[str, str | None]:
        """The values after each `key_close`. A string that cannot be raw is JSON, as an object is."""
        closes = dict(self.syntax.typed)
        options = branches(schema, self.arguments.definitions)
        if options is None:
            return {closes["object"]: self._json(schema)}
        texts, strings, others = [], [], defaultdict(list)
        for option in options:
            kind = type_of(option["const"]) if "const" in option else option["type"]
            if is_plain_string(option):
                strings.append(option)
            elif kind == "string" and "const" in option and _can_be_raw(option["const"], self.syntax):
                texts.append(option["const"])
            else:
                others[closes.get(kind, closes["object"])].append(option)
        values = {key_close: self._json({"anyOf": parts}) for key_close, parts in others.items()}
        return values | {self.syntax.key_close: self._raw(texts, strings)}

    def _json(self, schema: JsonObject) -> str | None:
        rule = self.values.value(schema)
        return rule and f"{rule} {self.lark.text(self.syntax.value_close)}"

    def _raw(self, texts: list[str], strings: list[JsonObject]) -> str | None:
        close, wrap = self.syntax.value_close, self.syntax.wrap
        ways = [f"/{literal(text + close)}/" for text in texts]
        for string in strings:
            if wrap:
                ways.append(f"({raw_string(string, close)} & ~/{literal(wrap[0])}{ANY}*/)")
                ways.append(f"/{literal(wrap[0])}/ {raw_string(string, wrap[1] + close)}")
            else:
                ways.append(raw_string(string, close))
        return self.lark.terminal(" | ".join(ways)) if ways else None
