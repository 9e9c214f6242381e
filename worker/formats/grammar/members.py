"""Which members an object has, and in which order, whatever the syntax of one member."""

import re
from dataclasses import dataclass

from llguidance import regex_to_lark

from shared.protocol.job import JsonObject
from shared.schemas.patterns.matching import matches
from worker.formats.grammar.lark import Lark
from worker.formats.grammar.values import all_of, as_schema

_BITS = 64
"""A parametric rule has one 64-bit value, in which we mark the keys that have been written."""


@dataclass(frozen=True)
class Members:
    """An object that is no more than listed properties and, perhaps, any others."""

    properties: JsonObject
    required: list[str]
    others: JsonObject | None
    patterns: JsonObject
    any_order: bool
    least: int = 0
    most: int | None = None

    @classmethod
    def of(cls, branch: JsonObject, barred: str, *, any_order: bool) -> "Members | None":
        """`barred` are the characters that a key cannot hold in the syntax at hand."""
        if branch.get("type") != "object":
            return None
        patterns = branch.get("patternProperties", {})
        if patterns and not (any_order and branch.get("properties") and all(map(_whole_key, patterns))):
            return None
        required = list(dict.fromkeys(branch.get("required", [])))
        others = branch.get("additionalProperties", True)
        listed = branch.get("properties", {})
        properties = {key: _schema_of(key, branch) for key in [*listed, *required]}
        if barred and any(not key or set(key) & set(barred) for key in properties):
            return None
        any_order = any_order and len(required) <= _BITS
        least, most = branch.get("minProperties", 0), branch.get("maxProperties")
        if least > len(required) or most is not None:
            # Only the listed keys can be counted.
            fits = properties and max(least, len(required)) <= min(
                len(properties), _BITS if most is None else most
            )
            if not (any_order and fits and len(properties) <= _BITS):
                return None
        if most is not None:
            others, patterns = False, {}
        unlisted = None if others is False else as_schema(others)
        return cls(properties, required, unlisted, patterns, any_order, least, most)

    def unlisted(self, quote: str) -> list[tuple[str, JsonObject]]:
        """Each kind of unlisted key: what a terminal for it must also match, and the value's schema.

        A key that several patterns match is left out.
        """
        keys = {pattern: f"/{quote}(?:{_whole_key(pattern)}){quote}/" for pattern in self.patterns}
        return [
            ("".join(f" & {'' if other == pattern else '~'}{key}" for other, key in keys.items()), schema)
            for pattern, schema in [*self.patterns.items(), (None, self.others)]
            if schema is not None
        ]


def _schema_of(key: str, branch: JsonObject) -> JsonObject:
    parts = [part for pattern, part in branch.get("patternProperties", {}).items() if matches(pattern, key)]
    if key in branch.get("properties", {}):
        parts.append(branch["properties"][key])
    return all_of(*parts or [branch.get("additionalProperties", True)])


def _whole_key(pattern: str) -> str | None:
    """A pattern for whole keys, from one that may match anywhere in a key. None if anchors are unclear."""
    inner = pattern.removeprefix("^")
    has_end = inner.endswith("$") and not inner.endswith("\\$")
    inner = inner.removesuffix("$") if has_end else inner
    outside_classes = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", "", inner)
    if re.search("[$^]", outside_classes) or "|" in re.sub(r"\([^()]*\)", "", outside_classes):
        return None
    return ("" if pattern.startswith("^") else ".*") + regex_to_lark(inner, "dw") + ("" if has_end else ".*")


def members_rule(
    lark: Lark, members: Members, pairs: dict[str, str], other: str | None, separator: str
) -> str | None:
    """The rule for all members, or None if no object is possible.

    `pairs` has the grammar of each listed key that can have a value, and `other` that of any other key.
    """
    if not pairs.keys() >= set(members.required) or len(pairs) < members.least:
        return None
    order = _any_order if members.any_order and pairs else _given_order
    return order(lark, members, pairs, other, separator)


def _given_order(
    lark: Lark, members: Members, pairs: dict[str, str], other: str | None, separator: str
) -> str:
    """Built from the last key back. `first` matches the remaining pairs, `later` those after a separator."""
    later = lark.rule(f"({separator} {other})*" if other else "")
    first = lark.rule(f"{other} {later}", "") if other else later
    for key in reversed(pairs):
        pair = f"{pairs[key]} {later}"
        if key in members.required:
            first, later = lark.rule(pair), lark.rule(f"{separator} {pair}")
        else:
            first, later = lark.rule(pair, first), lark.rule(f"{separator} {pair}", later)
    return first


def _any_order(lark: Lark, members: Members, pairs: dict[str, str], other: str | None, separator: str) -> str:
    """The required keys take the lowest bits. Keys with no bit can come twice, which `UniqueKeys` undoes."""
    keys = sorted(pairs, key=lambda key: key not in members.required)
    marked = [pairs[key] for key in keys[:_BITS]]
    unmarked = [pairs[key] for key in keys[_BITS:]] + ([other] if other else [])
    required = len(members.required)
    rest = lark.reserve()
    openers = marked[:required] if members.most == required else marked
    firsts = [f"{pair} {rest}::{1 << bit:#x}" for bit, pair in enumerate(openers)]
    filler = ""
    if unmarked:
        one = lark.rule(*unmarked)
        firsts.append(f"{one} {rest}::0x0")
        filler = lark.rule(f"({separator} {one})*")
    complete = [f"is_ones([0:{required}])"] if required else []
    if members.least > required:
        complete.append(f"bit_count_ge(_, {members.least})")
    ways = [(filler or '""') + _when(complete)]
    for bit, pair in enumerate(marked):
        free = [f"bit_clear({bit})"]
        if members.most is not None and bit >= required:
            free.append(f"bit_count_lt([{required}:{_BITS}], {members.most - required})")
        ways.append(f"{filler} {separator} {pair} {rest}::set_bit({bit}){_when(free)}")
    lark.rule(*ways, name=f"{rest}::_")
    return lark.rule(*firsts, *([] if complete else [""]))


def _when(conditions: list[str]) -> str:
    if len(conditions) == 2:
        return f" %if and({', '.join(conditions)})"
    return "".join(f" %if {condition}" for condition in conditions)
