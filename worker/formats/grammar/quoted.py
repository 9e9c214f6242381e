"""The grammar of Gemma 4's arguments. `JsonScanner` reads them."""

import json

from shared.protocol.job import JsonObject
from worker.formats.grammar.lark import Lark, other_key, raw_string
from worker.formats.grammar.values import Members, branches, is_impossible, is_plain_string
from worker.formats.prompt.instructions import write_quoted
from worker.formats.reply_format import literal

_BARRED_IN_KEYS = ':",<{}[] \t\r\n\f\v'
_MAX_COUNTED_ITEMS = 1000


class QuotedGrammar:
    def __init__(self, lark: Lark, quote: str, definitions: JsonObject) -> None:
        self._lark = lark
        self._quote = quote
        self._definitions = definitions
        self._rules: dict[str, str] = {}

    def value(self, schema: JsonObject) -> str:
        key = json.dumps(schema)
        if key not in self._rules:
            self._rules[key] = self._lark.reserve()
            options = branches(schema, self._definitions)
            if options and len(options) > 1:
                options = [option for option in options if "const" in option or not is_impossible(option)]
            if options and all(map(self._is_natural, options)):
                ways = [self._branch(option) for option in options]
            else:
                ways = [self._lark.json(schema, self._definitions)]
            self._lark.rule(*ways, name=self._rules[key])
        return self._rules[key]

    def _is_natural(self, branch: JsonObject) -> bool:
        match branch.get("type"):
            case "string":
                return is_plain_string(branch)
            case "object":
                return Members.of(branch, _BARRED_IN_KEYS) is not None
            case "array":
                short = max(branch.get("minItems", 0), branch.get("maxItems", 0)) <= _MAX_COUNTED_ITEMS
                items = branch.get("items", True)
                has_items = items if isinstance(items, bool) else not is_impossible(items)
                return short and has_items and "prefixItems" not in branch
            case None:
                value = branch["const"]
                return not isinstance(value, dict | list) and self._quote[:-1] not in str(value)
        return True

    def _branch(self, branch: JsonObject) -> str:
        lark = self._lark
        if "const" in branch:
            return lark.text(write_quoted(self._quote, branch["const"]))
        if branch["type"] == "string":
            return lark.terminal(f"/{literal(self._quote)}/ {raw_string(branch, self._quote)}")
        if branch["type"] == "array":
            return f"{lark.text('[')} {self._items(branch)} {lark.text(']')}"
        if members := Members.of(branch, _BARRED_IN_KEYS):
            return f"{lark.text('{')} {self._members(members)} {lark.text('}')}"
        return lark.json(branch)

    def _items(self, array: JsonObject) -> str:
        least, most = array.get("minItems", 0), array.get("maxItems")
        if most == 0:
            return ""
        item = self.value(array["items"] if isinstance(array.get("items"), dict) else {})
        count = f"{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"
        more = "" if most == 1 else f"({self._lark.text(',')} {item}){count}"
        return f"({item} {more})" + ("" if least else "?")

    def _members(self, members: Members) -> str:
        """Built from the last key back. `first` matches the remaining pairs, `later` those after a comma."""
        lark, comma = self._lark, self._lark.text(",")
        first = later = ""
        if members.others is not None:
            other = lark.terminal(f"{other_key(_BARRED_IN_KEYS, members.properties)} /:/")
            pair = f"{other} {self.value(members.others)}"
            later = lark.rule(f"({comma} {pair})*")
            first = lark.rule(f"{pair} {later}", "")
        for key in sorted(members.properties, key=str.lower, reverse=True):
            optional = key not in members.required
            if optional and is_impossible(members.properties[key]):
                continue
            pair = f"{lark.text(key + ':')} {self.value(members.properties[key])} {later}"
            if optional:
                first = lark.rule(pair, first)
                later = lark.rule(f"{comma} {pair}", later)
            else:
                first = lark.rule(pair)
                later = lark.rule(f"{comma} {pair}")
        return first
