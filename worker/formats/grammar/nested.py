"""The grammars of values that nest in brackets: JSON and Gemma's dialect of it. `JsonScanner` reads them.

llguidance's own JSON writes keys in the schema's order, so a model that skips a key can never come back
to it. Here objects and arrays are rules of ours, and only what they cannot say is left to llguidance.
"""

import json

from shared.protocol.job import JsonObject
from worker.formats.families import SPACE
from worker.formats.grammar.lark import Lark, other_key, raw_string
from worker.formats.grammar.members import Members, members_rule
from worker.formats.grammar.values import as_schema, branches, is_impossible, is_plain_string
from worker.formats.prompt.instructions import dump, write_quoted
from worker.formats.reply_format import literal

_MAX_COUNTED_ITEMS = 1000
_MAX_DEPTH = 64
_NO_TEXT = "/a/ & /b/"


class JsonGrammar:
    barred_in_keys = ""
    _key_quote = '"'

    def __init__(
        self, lark: Lark, definitions: JsonObject, *, any_order: bool, any_spacing: bool = False
    ) -> None:
        self._lark = lark
        self._definitions = definitions
        self._any_order = any_order
        self._any_spacing = any_spacing
        self._rules: dict[str, str | None] = {}
        self._depth = 0

    def value(self, schema: JsonObject) -> str | None:
        """The rule for the schema's values, or None if it has none."""
        key = json.dumps(schema)
        if self._is_left_to_llguidance(key) or self._depth > _MAX_DEPTH:
            return self._whole(schema)
        if key not in self._rules:
            name = self._rules[key] = self._lark.reserve()
            self._depth += 1
            ways = [way for way in self._ways(schema) if way]
            self._depth -= 1
            # A recursive schema has used the name already, so it is defined even if there is no value.
            self._lark.rule(*ways or [self._lark.terminal(_NO_TEXT)], name=name)
            self._rules[key] = name if ways else None
        return self._rules[key]

    def _is_left_to_llguidance(self, schema_text: str) -> bool:
        names_keys = any(f'"{keyword}"' in schema_text for keyword in ("properties", "required", "$ref"))
        return not self._any_order or not (names_keys or self._any_spacing)

    def _whole(self, schema: JsonObject) -> str | None:
        if is_impossible(schema):
            return None
        return self._lark.json(schema, self._definitions, any_spacing=self._any_spacing)

    def _ways(self, schema: JsonObject) -> list[str | None]:
        options = branches(schema, self._definitions)
        if options is None or not all(map(self._is_natural, options)):
            return [self._whole(schema)]
        objects = [self._object(option) for option in options if option.get("type") == "object"]
        arrays = [self._array(option) for option in options if option.get("type") == "array"]
        rest = [option for option in options if option.get("type") not in ("object", "array")]
        return [*objects, *arrays, *self._scalars([s for s in rest if "const" in s or not is_impossible(s)])]

    def _is_natural(self, branch: JsonObject) -> bool:
        """Whether rules of ours can hold the branch to all that it asks."""
        match branch.get("type"):
            case "object":
                return Members.of(branch, self.barred_in_keys, any_order=self._any_order) is not None
            case "array":
                count: int = max(branch.get("minItems", 0), branch.get("maxItems", 0))
                return count <= _MAX_COUNTED_ITEMS
        return True

    def _scalars(self, options: list[JsonObject]) -> list[str]:
        return [self._lark.json({"anyOf": options})] if options else []

    def _mark(self, mark: str) -> str:
        """The pattern of a bracket, comma or colon."""
        if self._any_spacing:
            return ("" if mark in "[{" else SPACE) + literal(mark) + ("" if mark in "]}" else SPACE)
        return literal(mark) + (" " if mark in ",:" else "")

    def _key(self, key: str) -> str:
        return literal(dump(key))

    def _other_key(self, taken: list[str]) -> str:
        """An unlisted key may have no escapes, since those could spell a key that is taken."""
        key = r'/"[^"\\\x00-\x1f\x7f]*"/'
        return f"({key} & ~/{'|'.join(map(self._key, taken))}/)" if taken else key

    def _in_order(self, keys: list[str]) -> list[str]:
        return keys

    def _enclosed(self, brackets: str, body: str) -> str:
        opening, closing = (self._lark.pattern(self._mark(bracket)) for bracket in brackets)
        return f"{opening} {body} {closing}"

    def _array(self, array: JsonObject) -> str | None:
        least, most = array.get("minItems", 0), array.get("maxItems")
        if most is not None and most < least:
            return None
        comma = self._lark.pattern(self._mark(","))
        prefix = array.get("prefixItems", [])[:most]
        # Built from the last item back. `rest` matches the items from `index` on, and None says no way does.
        index = len(prefix)
        item = None if most == index else self.value(as_schema(array.get("items", True)))
        rest = None
        if item:
            count = f"{{{max(least - index - 1, 0)},{'' if most is None else most - index - 1}}}"
            rest = item if most == index + 1 else f"{item} ({comma} {item}){count}"
        for schema in reversed(prefix):
            item, may_end = self.value(schema), index >= least
            more = f"({comma} {rest}){'?' if may_end else ''}" if rest else ""
            rest = self._lark.rule(f"{item} {more}") if item and (rest or may_end) else None
            index -= 1
        if rest is None:
            return None if least else self._enclosed("[]", "")
        return self._enclosed("[]", rest if least else f"({rest})?")

    def _object(self, branch: JsonObject) -> str | None:
        lark, colon = self._lark, self._mark(":")
        members = Members.of(branch, self.barred_in_keys, any_order=self._any_order)
        if members is None:
            return None
        keys = self._in_order(list(members.properties))
        pairs = {
            key: f"{lark.pattern(self._key(key) + colon)} {value}"
            for key in keys
            if (value := self.value(members.properties[key]))
        }
        others = [
            f"{lark.terminal(f'({self._other_key(keys)}{condition}) /{colon}/')} {value}"
            for condition, schema in members.unlisted(self._key_quote)
            if (value := self.value(schema))
        ]
        other = lark.rule(*others) if others else None
        body = members_rule(lark, members, pairs, other, lark.pattern(self._mark(",")))
        return body and self._enclosed("{}", body)


class QuotedGrammar(JsonGrammar):
    """Bare keys, no spaces, and raw strings between two quotes. Where keys have an order, it is sorted."""

    barred_in_keys = ':",<{}[] \t\r\n\f\v'
    _key_quote = ""

    def __init__(self, lark: Lark, definitions: JsonObject, quote: str, *, any_order: bool) -> None:
        super().__init__(lark, definitions, any_order=any_order)
        self._quote = quote

    def _is_left_to_llguidance(self, schema_text: str) -> bool:
        return False

    def _whole(self, schema: JsonObject) -> str | None:
        """What the dialect cannot say is written as JSON."""
        return JsonGrammar(self._lark, self._definitions, any_order=self._any_order).value(schema)

    def _is_natural(self, branch: JsonObject) -> bool:
        if "const" in branch:
            value = branch["const"]
            return not isinstance(value, dict | list) and self._quote[:-1] not in str(value)
        return is_plain_string(branch) if branch["type"] == "string" else super()._is_natural(branch)

    def _scalars(self, options: list[JsonObject]) -> list[str]:
        return [self._scalar(option) for option in options]

    def _scalar(self, branch: JsonObject) -> str:
        if "const" in branch:
            return self._lark.text(write_quoted(self._quote, branch["const"]))
        if branch["type"] == "string":
            return self._lark.terminal(f"/{literal(self._quote)}/ {raw_string(branch, self._quote)}")
        return self._lark.json(branch)

    def _mark(self, mark: str) -> str:
        return literal(mark)

    def _key(self, key: str) -> str:
        return literal(key)

    def _other_key(self, taken: list[str]) -> str:
        return other_key(self.barred_in_keys, taken)

    def _in_order(self, keys: list[str]) -> list[str]:
        return sorted(keys, key=str.lower)
