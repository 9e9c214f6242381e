"""The grammar of arguments between tags, as Qwen3-Coder and GLM write them.

The text of a value does not show its type, so the grammar and `TagScanner` both go by the tool's schema.
"""

from dataclasses import dataclass
from typing import Any

from shared.protocol.job import JsonObject
from worker.formats.families import Tags
from worker.formats.grammar.lark import Lark, other_key, raw_string
from worker.formats.grammar.values import Members, branches, is_impossible, is_plain_string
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


def tag_members(schema: JsonObject) -> Members | None:
    options = branches(schema, schema.get("$defs", {})) or []
    return Members.of(options[0], _BARRED_IN_KEYS) if len(options) == 1 else None


def tags_rule(lark: Lark, syntax: Tags, schema: JsonObject) -> str:
    definitions, members = schema.get("$defs", {}), tag_members(schema)
    if members is None:
        newline = lark.text("\n")
        return lark.rule(f"{lark.json(schema)} {newline}")

    def value(part: JsonObject) -> str:
        form = value_form(part, definitions, syntax.value_close)
        if form.is_json:
            return f"{lark.json(part, definitions)} {lark.text(syntax.value_close)}"
        ways = [f"/{literal(text + syntax.value_close)}/" for text in form.spellings]
        return lark.terminal(" | ".join(ways + [raw_string(s, syntax.value_close) for s in form.strings]))

    pairs = []
    for key, part in members.properties.items():
        optional = key not in members.required
        if optional and is_impossible(part):
            continue
        pair = f"({lark.text(syntax.key_open + key + syntax.key_close)} {value(part)})"
        pairs.append(f"{pair}?" if optional else pair)
    if members.others is not None:
        name = other_key(_BARRED_IN_KEYS, members.properties)
        key = lark.terminal(f"/{literal(syntax.key_open)}/ {name} /{literal(syntax.key_close)}/")
        pairs.append(f"({key} {value(members.others)})*")
    return lark.rule(" ".join(pairs))
