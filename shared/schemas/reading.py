"""Reads a user's schema into nodes, and refuses the keywords that cannot be enforced anywhere."""

from typing import Any

from shared.limits.budget import checkpoint
from shared.schemas import formats
from shared.schemas.compiler import LARGEST_EXACT, Unenforceable, is_written_exactly
from shared.schemas.keywords import (
    BOUNDS,
    CONDITIONS,
    COUNTS,
    DEPENDENCIES,
    SHAPES,
    UNSUPPORTED,
    JsonObject,
    draft_of,
    modernize,
    unknown_to,
)
from shared.schemas.node import ALL_TYPES, Node, conjuncts, scalar
from shared.schemas.patterns.matching import check_pattern
from shared.schemas.patterns.syntax import PatternError, parse, spell, split_lookaheads
from shared.schemas.references import References, below

MAX_DEPTH = 64
_LARGEST_COUNT = 2**31 - 1
_ONE_SCHEMA = (
    *("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_LISTS = ("prefixItems", "allOf", "anyOf", "oneOf")


def read(schema: Any, *, strict: bool, as_meant: bool = False) -> Node:
    """Unless `strict`, what would be refused is skipped, and so are the keywords that need narrowing.

    With `as_meant`, `const` and whatever stands beside a `$ref` count in every draft.
    """
    reader = _Reader(schema, strict, as_meant)
    root = reader.node(schema, "#", 0)
    while reader.waiting:
        node, target, path = reader.waiting.pop()
        node.keywords["$ref"] = reader.node(target, path, 0)
    checked: set[Node] = set()
    for node in reader.nodes.values():
        _refuse_loops(node, 0, checked)
    return root


class _Reader:
    def __init__(self, root: Any, strict: bool, as_meant: bool) -> None:
        self.strict = strict
        self.as_meant = as_meant
        self.draft = draft_of(root)
        self.references = References(root, "id" if self.draft and self.draft <= 4 else "$id")
        self.nodes: dict[int, Node] = {}
        self.waiting: list[tuple[Node, Any, str]] = []

    def drop(self, node: Node, keyword: str, why: str) -> None:
        if self.strict:
            raise Unenforceable(f"'{keyword}' at {node.path} {why}")
        node.keywords.pop(keyword, None)

    def node(self, schema: Any, path: str, depth: int) -> Node:
        _refuse_depth(path, depth)
        if not isinstance(schema, dict):
            if self.strict and not isinstance(schema, bool):
                raise Unenforceable(
                    f'the value at {path} is not a schema. Write one, as {{"type": "string"}}'
                )
            return Node(path, {"type": frozenset()} if schema is False else {})
        if schema.get("not") in ({}, True) and "$ref" not in schema:  # zod's way to write "never"
            return Node(path, {"type": frozenset()})
        if id(schema) not in self.nodes:
            node = self.nodes[id(schema)] = Node(path, {})
            self.known_keywords(node, schema)
            self.fixed_values(node, depth)
            self.bounds(node)
            self.pattern(node)
            self.subschemas(node, schema, depth + 1)
            self.newer_spellings(node, schema)
            self.reference(node, schema)
        return self.nodes[id(schema)]

    def known_keywords(self, node: Node, schema: JsonObject) -> None:
        # A schema that names its draft is no OpenAPI schema, and its validator would refuse the null.
        modern = modernize(schema, self.draft, nullable=not (self.strict and self.draft))
        own = node.keywords
        own |= {key: value for key, value in modern.items() if key in SHAPES}
        for keyword in sorted(UNSUPPORTED.keys() & modern.keys()):
            self.drop(node, keyword, f"is not supported. {UNSUPPORTED[keyword]}")
        for keyword in [key for key, value in own.items() if not SHAPES[key].fits(value)]:
            self.drop(node, keyword, f"has an invalid value. Make it {SHAPES[keyword].name}")
        own |= {key: min(int(own[key]), _LARGEST_COUNT) for key in COUNTS if key in own}
        if "type" in own:
            names = {own["type"]} if isinstance(own["type"], str) else set(own["type"])
            own["type"] = frozenset(names | {"integer"} if "number" in names else names)
        node.doubtful = unknown_to(self.draft) - ({"const"} if self.as_meant else set())
        if own.get("required") != schema.get("required"):
            node.doubtful |= {"required"}
        if self.strict:
            return
        for keyword in CONDITIONS:
            own.pop(keyword, None)
        if own.get("properties") == {} and node.path != "#":  # How agents declare a map of free keys.
            del own["properties"]
            own.setdefault("type", frozenset({"object"}))

    def fixed_values(self, node: Node, depth: int) -> None:
        for key in ("const", "enum"):
            if not is_written_exactly(node.keywords.get(key)):
                self.drop(node, key, "holds an integer with more digits than a double keeps. Use a string")
            if key in node.keywords:
                values = node.keywords[key] if key == "enum" else [node.keywords[key]]
                node.keywords[key] = _one_of_values(values, node.path, depth)

    def bounds(self, node: Node) -> None:
        """llguidance counts in doubles, so clamp bounds to the integers that a double holds exactly."""
        for key in BOUNDS:
            bound = node.keywords.get(key, 0)
            if abs(bound) <= LARGEST_EXACT:
                continue
            if (bound > 0) == (key in ("maximum", "exclusiveMaximum")):
                node.keywords[key] = LARGEST_EXACT if bound > 0 else -LARGEST_EXACT
                node.doubtful |= {key}
            else:
                self.drop(node, key, f"leaves no number within ±{LARGEST_EXACT}. Use a string")

    def pattern(self, node: Node) -> None:
        own = node.keywords
        name = own.pop("format", "")
        if name in formats.COMPILED or (name in formats.PATTERNS and "pattern" not in own):
            own["format"] = name  # zod spells its own formats out in a pattern beside the name.
        if "pattern" not in own:
            return
        pattern = own.pop("pattern")
        if formats.is_spelled_by(name, pattern):
            own["matches"] = [formats.PATTERNS[name]]
            node.doubtful |= {"matches"}
        try:
            wanted, unwanted = split_lookaheads(pattern)
            for part in wanted + unwanted:
                check_pattern(part)
        except PatternError as error:
            if "matches" not in own:
                self.drop(node, "pattern", f"does not compile: {error}. Simplify it, or check it yourself")
        else:  # A pattern that looks like zod's may still forbid more than its format does.
            own |= {"matches": own.get("matches", []) + wanted, "avoids": unwanted if self.strict else []}

    def subschemas(self, node: Node, schema: JsonObject, depth: int) -> None:
        own, path = node.keywords, node.path
        spelled = (
            {"prefixItems": "items", "items": "additionalItems"} if type(schema.get("items")) is list else {}
        )
        for key in _ONE_SCHEMA:
            if key in own:
                own[key] = self.node(own[key], below(path, spelled.get(key, key)), depth)
        for key in _LISTS:
            if key in own:
                skipped = _decimal_texts(own[key]) if key == "anyOf" else set()
                own[key] = [
                    _unwritten_string(path)
                    if index in skipped
                    else self.node(part, below(path, spelled.get(key, key), index), depth)
                    for index, part in enumerate(own[key])
                ]
        for key in ("properties", "patternProperties", *DEPENDENCIES):
            if key in own:
                parts_by_name = own[key].items()
                own[key] = {k: self.member(key, v, below(path, key, k), depth) for k, v in parts_by_name}
        if "patternProperties" in own:
            self.name_patterns(node)

    def member(self, keyword: str, schema: Any, path: str, depth: int) -> Node:
        if keyword in DEPENDENCIES and isinstance(schema, list | str):
            return Node(path, {"required": [schema] if isinstance(schema, str) else schema})
        return self.node(schema, path, depth)

    def name_patterns(self, node: Node) -> None:
        parts: dict[str, Node] = {}
        for given, part in node.keywords["patternProperties"].items():
            try:
                pattern = spell(parse(given))
                check_pattern(pattern)
            except PatternError as error:
                why = f"has {given[:128]!r}, which does not compile: {error}. Simplify it"
                self.drop(node, "patternProperties", why)
                node.keywords["additionalProperties"] = Node(node.path, {})
                return
            parts[pattern] = Node(part.path, {"allOf": [parts[pattern], part]}) if pattern in parts else part
        node.keywords["patternProperties"] = parts

    def newer_spellings(self, node: Node, schema: JsonObject) -> None:
        """An older draft knows these keywords' meanings, but not under these spellings."""
        own = node.keywords
        if self.draft and self.draft <= 4:
            exclusive = ("exclusiveMinimum", "exclusiveMaximum")
            node.doubtful |= {key for key in exclusive if not isinstance(schema.get(key), bool)}
        if self.strict and self.draft and self.draft < 2020 and "prefixItems" in own.keys() & schema.keys():
            node.doubtful |= {"prefixItems"}
            if "items" in own:  # To that draft it describes every item.
                both = [{"allOf": [item, own["items"]]} for item in own["prefixItems"]]
                own["prefixItems"] = [Node(node.path, keywords) for keywords in both]

    def reference(self, node: Node, schema: JsonObject) -> None:
        if "$ref" not in node.keywords:
            return
        if not (found := self.references.find(schema)):
            self.drop(node, "$ref", "does not point into the schema. Copy its target into $defs")
            return
        self.waiting.append((node, *found))
        # These drafts ignore whatever stands beside a reference.
        if self.draft and self.draft <= 7 and not self.as_meant:
            node.doubtful = frozenset(node.keywords.keys() - {"$ref"} | {"properties"})


def _one_of_values(values: list[Any], path: str, depth: int) -> Node:
    """An object or an array is spelled out as the schema that only it satisfies."""
    _refuse_depth(path, depth)
    scalars = tuple(dict.fromkeys(scalar(value) for value in values if not isinstance(value, dict | list)))
    types = ALL_TYPES & {kind for kind, _ in scalars}
    options = [Node(path, {"type": types, "values": scalars})] if scalars else []
    for value in values:
        if isinstance(value, dict):
            members = {name: _one_of_values([part], path, depth + 1) for name, part in value.items()}
            own = {"properties": members, "required": list(value), "maxProperties": len(value)}
            closed = {"additionalProperties": Node(path, {"type": frozenset()})}
            options.append(Node(path, {"type": frozenset({"object"})} | own | closed, evaluates=False))
        elif isinstance(value, list):
            items = [_one_of_values([part], path, depth + 1) for part in value]
            own = {"prefixItems": items, "minItems": len(value), "maxItems": len(value)}
            options.append(Node(path, {"type": frozenset({"array"})} | own, evaluates=False))
    return options[0] if len(options) == 1 else Node(path, {"anyOf": options})


def _decimal_texts(options: list[Any]) -> set[int]:
    """pydantic's Decimal is a number, or a string whose pattern looks ahead. The number will do."""
    schemas = [option if isinstance(option, dict) else {} for option in options]
    has_number = any(schema.get("type") == "number" and "pattern" not in schema for schema in schemas)
    return {
        index
        for index, schema in enumerate(schemas)
        if has_number and schema.get("type") == "string" and str(schema.get("pattern")).startswith("^(?!")
    }


def _unwritten_string(path: str) -> Node:
    """No answer takes this option. Any string may satisfy it, so none counts as breaking it."""
    return Node(path, {"type": frozenset({"string"}), "values": ()}, doubtful=frozenset({"values"}))


def _refuse_depth(path: str, depth: int) -> None:
    checkpoint()
    if depth > MAX_DEPTH:
        raise Unenforceable(f"it nests deeper than the limit of {MAX_DEPTH} at {path[:200]}. Flatten it")


def _refuse_loops(node: Node, depth: int, checked: set[Node]) -> None:
    """A reference that leads back to itself with no object or array between describes no value."""
    if node in checked:
        return
    if depth > MAX_DEPTH:
        why = f"loops, or chains deeper than the limit of {MAX_DEPTH}. Recur only in a property or an item"
        raise Unenforceable(f"'$ref' at {node.path} {why}")
    own = node.keywords
    parts = conjuncts(own) + own.get("anyOf", []) + own.get("oneOf", [])
    parts += [own[key] for key in ("not", "if", "then", "else") if key in own]
    parts += [part for key in DEPENDENCIES for part in own.get(key, {}).values()]
    for part in parts:
        _refuse_loops(part, depth + 1, checked)
    checked.add(node)
