"""Writes the branches of a schema in the keywords that llguidance compiles."""

import json
from collections.abc import Iterator
from math import inf
from typing import Any

from shared.limits.budget import checkpoint
from shared.schemas.branch import Branch
from shared.schemas.compiler import LONG_KEYWORD, OWN_KEYWORD, Unenforceable
from shared.schemas.expansion import Expander
from shared.schemas.keywords import JsonObject, type_of
from shared.schemas.measuring import Value, Values, most_forced, refuse_count
from shared.schemas.node import Conjunction, scalar
from shared.schemas.objects import Keys, selections

MAX_SHORTEST_ANSWER_CHARS = 256 * 1024
_MAX_FORCED_CHARS = 65_536
_MAX_INLINE_DEPTH = 16
_MAX_INLINE_CHARS = 200
_MAX_SPELLED_ARRAYS = 400
NOTHING: JsonObject = {"allOf": [False]}


class Unsatisfiable(Unenforceable):
    """No value was found that satisfies the schema."""


def write(root: Conjunction, *, strict: bool) -> JsonObject:
    values = Values(root, Expander(strict=strict))
    if not values.has(root):
        raise Unsatisfiable(values.why_none(root))
    if strict and values[root].shortest > MAX_SHORTEST_ANSWER_CHARS:
        why = f"makes the shortest answer longer than the limit of {MAX_SHORTEST_ANSWER_CHARS} characters"
        raise Unenforceable(f"{values.why_longer(root, MAX_SHORTEST_ANSWER_CHARS)} {why}. Ask for less")
    writer = _Writer(values, strict)
    schema = writer.body(values[root], 0)
    definitions = {}
    for value, name in writer.defined:
        definitions[name] = writer.body(value, 0)
    if writer.most_forced > _MAX_FORCED_CHARS:
        schema = schema | {LONG_KEYWORD: True}
    return schema | {"$defs": definitions} if definitions else schema


class _Writer:
    def __init__(self, values: Values, strict: bool) -> None:
        self.values = values
        self.strict = strict
        self.uses = values.uses.copy()
        self.names: dict[Value, str] = {}
        self.defined: list[tuple[Value, str]] = []
        self.written = 0
        self.most_forced = 0.0

    def schema(self, nodes: Conjunction, depth: int) -> JsonObject:
        """A value's schema in place, or a reference if it is shared, recursive or deep."""
        value = self.values[nodes]
        self.written += 1
        refuse_count(self.written, value)
        if value.shortest == inf:
            return NOTHING
        if value not in self.names:
            is_shared = self.uses[frozenset(nodes)] > 1 or depth > _MAX_INLINE_DEPTH
            is_small = not value.arrays and not value.objects and len(str(value.scalars)) < _MAX_INLINE_CHARS
            if is_small or not is_shared:
                return self.body(value, depth)
            self.define(value)
        return {"$ref": f"#/$defs/{self.names[value]}"}

    def define(self, value: Value) -> None:
        self.names[value] = f"d{len(self.names)}"
        self.defined.append((value, self.names[value]))

    def body(self, value: Value, depth: int) -> JsonObject:
        sizes: list[float] = [*map(most_forced, value.scalars)]
        options: list[JsonObject] = []
        for branch, keys in value.objects:
            if (size := self.values.object_size(branch, keys)) < inf:
                sizes.append(size)
                options += self.objects(branch, keys, depth + 1)
        for branch, items in value.arrays:
            if (size := self.values.array_size(branch, items)) < inf:
                sizes.append(size)
                options.append(self.array(branch, items, depth + 1))
        self.most_forced = max(self.most_forced, *sizes)
        return _union(value.scalars + options)

    def objects(self, branch: Branch, keys: Keys, depth: int) -> Iterator[JsonObject]:
        names = [name for name, member in keys.listed.items() if self.values.has(member)]
        has_free_keys = any(map(self.values.has, keys.free))
        chosen = selections(branch, names, has_free_keys=has_free_keys)
        if len(chosen) > 1:
            self.uses.update(frozenset(member) for member in [*keys.listed.values(), *keys.free])
        for selection in chosen:
            properties = {name: self.schema(keys.listed[name], depth) for name in selection.names}
            schema: JsonObject = {"type": "object", "properties": properties, "required": selection.required}
            if not selection.has_free_keys:
                schema["additionalProperties"] = False
            else:
                properties |= {n: NOTHING for n in [*keys.listed, *keys.barred] if n not in properties}
                schema |= self.free_keys(keys, depth)
            if selection.is_counted:
                schema |= _counts("Properties", branch.min_properties, branch.max_properties)
            is_closed = schema.get("additionalProperties") is False
            yield {key: part for key, part in schema.items() if part != [] and (part != {} or is_closed)}

    def free_keys(self, keys: Keys, depth: int) -> JsonObject:
        schema: JsonObject = {}
        if keys.patterns:
            schema["patternProperties"] = {p: self.schema(part, depth) for p, part in keys.patterns.items()}
        if keys.others is None or not self.values.has(keys.others):
            return schema | {"additionalProperties": False}
        return schema | {"additionalProperties": self.schema(keys.others, depth)}

    def array(self, branch: Branch, items: list[Conjunction], depth: int) -> JsonObject:
        most = min([branch.max_items, *(i for i, item in enumerate(items) if not self.values.has(item))])
        schema: JsonObject = {"type": "array"}
        if branch.unique_at and most > 1:
            choices = [self.fixed_values(item) for item in items]
            if all(choices):
                most = min(most, len({scalar(value) for each in choices for value in each}))
            # The worker leaves out repeats, which would make a longer array fall short, or shift its items.
            if branch.min_items < 2 and len(items) <= 2:
                schema[OWN_KEYWORD] = {"uniqueItems": True}
            elif spelled := _unique_arrays(choices, branch.min_items, most):
                return {"type": "array", "enum": spelled}
            elif self.strict:
                why = "needs a short enum of items when it comes with minItems above 1 or prefixItems"
                raise Unenforceable(f"'uniqueItems' at {branch.unique_at} {why}. Remove one of the two")
        *prefix, rest = items
        if prefix := prefix[: int(min(most, len(prefix)))]:
            schema["prefixItems"] = [self.schema(item, depth) for item in prefix]
        if rest and most > len(prefix):
            schema["items"] = self.schema(rest, depth)
        return schema | _counts("Items", branch.min_items, most)

    def fixed_values(self, nodes: Conjunction) -> list[Any]:
        """All that the nodes allow, if that is a few scalars. Otherwise nothing."""
        value = self.values[nodes]
        spelled: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
        lists = [each.get("enum") or spelled.get(each.get("type", ""), []) for each in value.scalars]
        is_fixed = all(lists) and not value.arrays and not value.objects
        return [each for _, each in dict.fromkeys(scalar(v) for vs in lists for v in vs)] if is_fixed else []


def _unique_arrays(choices: list[list[Any]], least: int, most: float) -> list[list[Any]]:
    """All arrays of distinct items, up to the length at which they become too many."""
    found: list[list[Any]] = []
    arrays: list[list[Any]] = [[]]
    while arrays and len(arrays[0]) <= most:
        checkpoint()
        length = len(arrays[0])
        found += arrays if length >= least else []
        values = choices[min(length, len(choices) - 1)]
        if len(arrays) * (len(values) - length) > _MAX_SPELLED_ARRAYS:
            return found if length >= most else []
        if not values and length < most:
            return []
        arrays = [[*array, v] for array in arrays for v in values if scalar(v) not in map(scalar, array)]
    return found


def _counts(what: str, least: int, most: float) -> JsonObject:
    return ({f"min{what}": least} if least else {}) | ({f"max{what}": most} if most < inf else {})


def _union(options: list[JsonObject]) -> JsonObject:
    """The options as one schema: fixed values in one `enum`, and distinct types in one `type`."""
    listed = [option for option in options if option.keys() == {"enum"}]
    rest = [option for option in options if option.keys() != {"enum"}]
    if len(rest) > 1:
        rest = list({json.dumps(option): option for option in rest}.values())
    if {} in rest:
        return {}
    types = [option["type"] for option in rest]
    kinds = {"number" if kind == "integer" else kind for kind in types}
    if len(kinds) == len(rest) > 1 and not any(option.keys() & {"enum", "allOf"} for option in rest):
        merged = {key: part for option in rest for key, part in option.items()} | {"type": types}
        is_anything = len(types) == 6 and "number" in types
        rest = [{key: part for key, part in merged.items() if key != "type" or not is_anything}]
    if values := [value for _, value in dict.fromkeys(scalar(v) for each in listed for v in each["enum"])]:
        fixed: JsonObject = {"const": values[0]} if len(values) == 1 else {"enum": values}
        value_types = set(map(type_of, values))
        # Beside the type integer, llguidance would cut a large value down to an int64.
        is_typed = len(value_types) == 1 and not (
            value_types == {"integer"} and max(map(abs, values)) >= 2**63
        )
        rest.append({"type": value_types.pop()} | fixed if is_typed else fixed)
    return rest[0] if len(rest) == 1 else {"anyOf": rest}
