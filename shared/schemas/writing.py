"""Writes the branches of a schema in the keywords that llguidance compiles."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from shared.budget import checkpoint
from shared.schemas.branch import Branch
from shared.schemas.compiler import OWN_KEYWORD, Unenforceable
from shared.schemas.expansion import Expander
from shared.schemas.keywords import JsonObject, type_of
from shared.schemas.node import Conjunction, Node, scalar
from shared.schemas.objects import Keys, keys_of, selections
from shared.schemas.patterns.syntax import parse, shortest_match

MAX_SHORTEST_VALUE_CHARS = 65_536
"""The engine computes all text that a grammar forces in one go."""
MAX_SUBSCHEMAS = 100_000
_MAX_INLINE_DEPTH = 16
_MAX_INLINE_CHARS = 200
_MAX_SPELLED_ARRAYS = 400
NOTHING: JsonObject = {"allOf": [False]}


class Unsatisfiable(Unenforceable):
    """No value was found that satisfies the schema."""


@dataclass(eq=False)
class _Value:
    """What a conjunction allows, type by type."""

    nodes: Conjunction
    scalars: list[JsonObject]
    arrays: list[tuple[Branch, list[Conjunction]]]
    """With the items' descriptions. The last is for all further items."""
    objects: list[tuple[Branch, Keys]]
    shortest: float = inf
    """About the characters of its shortest JSON. Infinite if there is none."""

    @property
    def path(self) -> str:
        return self.nodes[0].path if self.nodes else "#"

    def children(self) -> Iterator[Conjunction]:
        for _, items in self.arrays:
            yield from items
        for _, keys in self.objects:
            yield from [*keys.listed.values(), *keys.free]


def write(root: Conjunction, *, strict: bool) -> JsonObject:
    writer = _Writer(strict)
    writer.explore(root)
    writer.measure()
    if not writer.has_value(root):
        raise Unsatisfiable(writer.cause(root))
    schema = writer.body(writer.value(root), 0)
    definitions = {}
    for value, name in writer.defined:
        definitions[name] = writer.body(value, 0)
    return schema | {"$defs": definitions} if definitions else schema


class _Writer:
    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.expander = Expander(strict=strict)
        self.values: dict[frozenset[Node], _Value] = {}
        self.uses: Counter[frozenset[Node]] = Counter()
        self.names: dict[_Value, str] = {}
        self.defined: list[tuple[_Value, str]] = []
        self.written = 0

    def value(self, nodes: Conjunction) -> _Value:
        return self.values[frozenset(nodes)]

    def has_value(self, nodes: Conjunction) -> bool:
        return self.value(nodes).shortest < inf

    def explore(self, root: Conjunction) -> None:
        self.values[frozenset()] = _Value((), [{}], [], [])
        waiting = [root]
        for nodes in waiting:
            self.uses[frozenset(nodes)] += 1
            if frozenset(nodes) in self.values:
                continue
            value = self.values[frozenset(nodes)] = _Value(nodes, [], [], [])
            for branch in self.expander.expand(nodes):
                value.scalars += self.expander.scalars.schemas(branch)
                if "array" in branch.types:
                    value.arrays.append((branch, [branch.item(i) for i in range(branch.prefix_length + 1)]))
                if "object" in branch.types:
                    value.objects.append((branch, keys_of(branch, self.expander)))
            waiting += value.children()
            self.refuse_size(len(waiting), value)

    def refuse_size(self, count: int, value: _Value) -> None:
        checkpoint()
        if count > MAX_SUBSCHEMAS:
            why = f"it expands to more than the limit of {MAX_SUBSCHEMAS} subschemas at {value.path}"
            raise Unenforceable(f"{why}. Combine fewer unions and conditions")

    def measure(self) -> None:
        """Find the values that can be finished. A recursive one can only once its way out is known."""
        for value in self.values.values():
            value.shortest = min(map(_shortest_scalar, value.scalars), default=inf)
        changed = True
        while changed:
            changed = False
            for value in reversed(self.values.values()):
                sizes = [self.array_size(*array) for array in value.arrays]
                sizes += [self.object_size(*each) for each in value.objects]
                if (shortest := min(sizes, default=inf)) < value.shortest:
                    value.shortest, changed = shortest, True

    def array_size(self, branch: Branch, items: list[Conjunction]) -> float:
        checkpoint()
        *prefix, rest = [self.value(item).shortest + 2 for item in items]
        further = branch.min_items - len(prefix)
        size = 2 + sum(prefix[: branch.min_items]) + (further * rest if further > 0 else 0)
        return _capped(size) if branch.min_items <= branch.max_items else inf

    def object_size(self, branch: Branch, keys: Keys) -> float:
        checkpoint()
        sizes = {name: len(name) + 6 + self.value(member).shortest for name, member in keys.listed.items()}
        size = 2 + sum(sizes.pop(name, inf) for name in branch.required)
        need = max(branch.min_properties - len(branch.required), 0)
        free = min((self.value(member).shortest + 6 for member in keys.free), default=inf)
        cheaper = sorted(each for each in sizes.values() if each < free)[:need]
        size += sum(cheaper) + ((need - len(cheaper)) * free if need > len(cheaper) else 0)
        return (
            _capped(size)
            if max(len(branch.required), branch.min_properties) <= branch.max_properties
            else inf
        )

    def cause(self, nodes: Conjunction) -> str:
        """Follow what is required down to the keyword at fault."""
        seen = set()
        while (value := self.value(nodes)) not in seen:
            seen.add(value)
            if cause := self.expander.cause(nodes):
                return cause
            needed = [keys.listed.get(name, ()) for branch, keys in value.objects for name in branch.required]
            needed += [item for branch, items in value.arrays for item in items[: branch.min_items]]
            if not (missing := [each for each in needed if not self.has_value(each)]):
                return f"'minProperties' at {value.path} asks for more properties than are allowed. Lower it"
            nodes = missing[0]
        return f"'$ref' to {value.path} is required within itself, so no value ends. Make it optional"

    def schema(self, nodes: Conjunction, depth: int) -> JsonObject:
        """A value's schema in place, or a reference if it is shared, recursive or deep."""
        value = self.value(nodes)
        self.written += 1
        self.refuse_size(self.written, value)
        if value.shortest == inf:
            return NOTHING
        if value not in self.names:
            is_shared = self.uses[frozenset(nodes)] > 1 or depth > _MAX_INLINE_DEPTH
            is_small = not value.arrays and not value.objects and len(str(value.scalars)) < _MAX_INLINE_CHARS
            if is_small or not is_shared:
                return self.body(value, depth)
            self.define(value)
        return {"$ref": f"#/$defs/{self.names[value]}"}

    def define(self, value: _Value) -> None:
        self.names[value] = f"d{len(self.names)}"
        self.defined.append((value, self.names[value]))

    def body(self, value: _Value, depth: int) -> JsonObject:
        for schema in value.scalars:
            _refuse_length(_longest_forced(schema), "minLength" if "minLength" in schema else "const", value)
        options: list[JsonObject] = []
        for branch, keys in value.objects:
            if (size := self.object_size(branch, keys)) < inf:
                _refuse_length(size, "minProperties" if branch.min_properties else "required", value)
                options += self.objects(branch, keys, depth + 1)
        for branch, items in value.arrays:
            if (size := self.array_size(branch, items)) < inf:
                _refuse_length(size, "minItems", value)
                options.append(self.array(branch, items, depth + 1))
        return _union(value.scalars + options)

    def objects(self, branch: Branch, keys: Keys, depth: int) -> Iterator[JsonObject]:
        names = [name for name, member in keys.listed.items() if self.has_value(member)]
        has_free_keys = any(map(self.has_value, keys.free))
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
        if keys.others is None or not self.has_value(keys.others):
            return schema | {"additionalProperties": False}
        return schema | {"additionalProperties": self.schema(keys.others, depth)}

    def array(self, branch: Branch, items: list[Conjunction], depth: int) -> JsonObject:
        most = min([branch.max_items, *(i for i, item in enumerate(items) if not self.has_value(item))])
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
        value = self.value(nodes)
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


def _capped(size: float) -> float:
    """Nested counts multiply, and must not overflow into "no value"."""
    return size if size == inf else min(size, 1e18)


def _shortest_scalar(schema: JsonObject) -> int:
    checkpoint()
    if "enum" in schema:
        return min(len(str(value)) for value in schema["enum"])
    patterns = [part["pattern"] for part in [schema, *schema.get("allOf", [])] if "pattern" in part]
    return int(max(1, schema.get("minLength", 0), *(shortest_match(parse(each)) for each in patterns)))


def _longest_forced(schema: JsonObject) -> int:
    return (
        max(len(str(value)) for value in schema["enum"]) if "enum" in schema else schema.get("minLength", 0)
    )


def _refuse_length(size: float, keyword: str, value: _Value) -> None:
    if size > MAX_SHORTEST_VALUE_CHARS:
        why = f"makes the shortest value longer than the limit of {MAX_SHORTEST_VALUE_CHARS} characters"
        raise Unenforceable(f"'{keyword}' at {value.path} {why}. Ask for less")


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
