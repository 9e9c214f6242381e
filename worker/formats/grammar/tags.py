"""The grammar of arguments between tags, as Qwen3-Coder and GLM write them.

The text of a value does not show its type, so the grammar and `TagScanner` both go by the tool's schema.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shared.protocol.job import JsonObject
from worker.formats.families import Tags
from worker.formats.grammar.lark import Lark, other_key, raw_string
from worker.formats.grammar.members import Members, members_rule
from worker.formats.grammar.nested import JsonGrammar
from worker.formats.grammar.values import branches, is_plain_string
from worker.formats.prompt.instructions import dump
from worker.formats.reply_format import literal

_BARRED_IN_KEYS = "<>\n"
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


def value_form(schema: JsonObject, definitions: JsonObject, close: str) -> ValueForm:
    options = branches(schema, definitions) or []
    strings = [option for option in options if is_plain_string(option)]
    constants = [option["const"] for option in options if "const" in option]
    spellings = {word: value for word, value in _PYTHON.items() if any(value is c for c in constants)}
    spellings |= {value if isinstance(value, str) else dump(value): value for value in constants}
    all_plain = len(strings) + len(constants) == len(options)
    # An unbounded string covers every other branch too: the scanner tells JSON from text as it reads.
    covered = all_plain or {"type": "string"} in strings
    closes_early = any((text + close).find(close) < len(text) for text in spellings)
    if closes_early or not covered:
        return ValueForm({}, [])
    return ValueForm(spellings, strings, all_plain and all(isinstance(value, str) for value in constants))


@dataclass(frozen=True)
class TagArguments:
    """A tool's arguments as tags: one object, or a union of them in which a key is always read alike."""

    options: list[Members]
    definitions: JsonObject

    @classmethod
    def of(cls, syntax: Tags, schema: JsonObject, *, any_order: bool) -> "TagArguments | None":
        definitions = schema.get("$defs", {})
        found = [
            Members.of(b, _BARRED_IN_KEYS, any_order=any_order) for b in branches(schema, definitions) or []
        ]
        options = [members for members in found if members and not members.patterns]
        if not options or len(options) < len(found):
            return None
        arguments = cls(options, definitions)
        for key in [*arguments.keys, None] if options[1:] else []:
            schemas = arguments.schemas_of(key)
            forms = [value_form(part, definitions, syntax.value_close) for part in schemas]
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
    values = JsonGrammar(lark, schema.get("$defs", {}), any_order=any_order)
    arguments = TagArguments.of(syntax, schema, any_order=any_order)
    if arguments is None:
        whole, newline = values.value(schema), lark.text("\n")
        return whole and f"{whole} {newline}"

    def value(part: JsonObject) -> str | None:
        form = value_form(part, arguments.definitions, syntax.value_close)
        if form.is_json:
            rule = values.value(part)
            return rule and f"{rule} {lark.text(syntax.value_close)}"
        ways = [f"/{literal(text + syntax.value_close)}/" for text in form.spellings]
        return lark.terminal(" | ".join(ways + [raw_string(s, syntax.value_close) for s in form.strings]))

    def option(members: Members) -> str | None:
        pairs = {
            key: f"{lark.text(syntax.key_open + key + syntax.key_close)} {rule}"
            for key, part in members.properties.items()
            if (rule := value(part))
        }
        other = None
        if members.others is not None and (rule := value(members.others)):
            name = other_key(_BARRED_IN_KEYS, arguments.keys)
            key = lark.terminal(f"/{literal(syntax.key_open)}/ {name} /{literal(syntax.key_close)}/")
            other = f"{key} {rule}"
        return members_rule(lark, members, pairs, other, "")

    ways = [way for members in arguments.options if (way := option(members))]
    return lark.rule(*ways) if ways else None
