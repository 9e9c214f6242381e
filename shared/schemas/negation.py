"""The ways to break a schema. Any one will do, so those that no grammar can follow are left out."""

from collections.abc import Iterator
from typing import Any

from shared.limits.budget import checkpoint
from shared.schemas.branch import ARRAY, NUMBERS, OBJECT, STRING, Branch
from shared.schemas.keywords import DEPENDENCIES
from shared.schemas.node import ALL_TYPES, Node, Outline, member_outline, outline_of

Keywords = dict[str, Any]

_OPPOSITE_BOUNDS = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
    "multipleOf": "notMultipleOf",
}
_COUNTED = {"Length": STRING, "Items": ARRAY, "Properties": OBJECT}


def always_breaks(branch: Branch, node: Node) -> bool:
    """A quick proof that no value of the branch satisfies the node: by type, by value or by a tag."""
    values = None if branch.values is None else frozenset(branch.values)
    common = Outline(branch.types, values) & node.outline
    if not common:
        return True
    return common.types == OBJECT and any(
        not outline_of(branch.member(name)) & member_outline(node, name) for name in branch.required
    )


def ways_to_break(node: Node, branch: Branch) -> Iterator[Node]:
    """Nodes whose values all break `node`. Those that ask least of the branch come first."""
    for kind in (_by_absence, _by_value, _by_logic, _by_member, _by_item):
        for part in node.certain_parts:
            for keywords in kind(part, branch):
                checkpoint()
                if keywords.get("type", ALL_TYPES) & branch.types:
                    yield Node(part.path, keywords)


def _by_absence(node: Node, _branch: Branch) -> Iterator[Keywords]:
    for name in node.certain.get("required", ()):
        yield {"type": OBJECT, "absent": [name]}


def _by_value(node: Node, branch: Branch) -> Iterator[Keywords]:
    own = node.certain
    if "values" in own:
        yield {"excluded": own["values"]}
    elif "type" in own:
        yield {"type": ALL_TYPES - own["type"]}
    for key, opposite in _OPPOSITE_BOUNDS.items():
        if key in own:
            yield {"type": NUMBERS, opposite: own[key]}
    for what, types in _COUNTED.items():
        if own.get(f"min{what}"):
            yield {"type": types, f"max{what}": own[f"min{what}"] - 1}
        # Repeated items and keys do not count, so there a greater count is not sure to be reached.
        may_repeat = types == OBJECT or (types == ARRAY and branch.unique_at)
        if f"max{what}" in own and not (may_repeat and own[f"max{what}"]):
            yield {"type": types, f"min{what}": own[f"max{what}"] + 1}
    for pattern in own.get("matches", ()):
        yield {"type": STRING, "avoids": [pattern]}
    for pattern in own.get("avoids", ()):
        yield {"type": STRING, "matches": [pattern]}


def _by_logic(node: Node, _branch: Branch) -> Iterator[Keywords]:
    own = node.certain
    if "not" in own:
        yield {"allOf": [own["not"]]}
    for key in ("anyOf", "oneOf"):
        if key in own:
            yield {"allOf": [option.negation for option in own[key]]}
    if "if" in own and "then" in own:
        yield {"allOf": [own["if"], own["then"].negation]}
    if "if" in own and "else" in own:
        yield {"allOf": [own["if"].negation, own["else"].negation]}
    for key in DEPENDENCIES:
        for name, consequence in own.get(key, {}).items():
            yield {"type": OBJECT, "required": [name], "not": consequence}


def _by_member(node: Node, branch: Branch) -> Iterator[Keywords]:
    if "properties" in node.doubtful or "object" not in branch.types:
        return
    listed = node.certain.get("properties", ())
    for name in dict.fromkeys([*branch.required, *branch.names, *listed]):
        checkpoint()
        for member in node.member(name):
            if member.keywords:
                yield {"type": OBJECT, "required": [name], "breaks": {name: member.negation}}


def _by_item(node: Node, _branch: Branch) -> Iterator[Keywords]:
    own = node.certain
    anything = Node(node.path, {})
    prefix = node.keywords.get("prefixItems", [])
    items = [*prefix, own["items"]] if "items" in own else prefix
    if "prefixItems" not in node.doubtful or not prefix:
        for index, item in enumerate(items):
            yield {"type": ARRAY, "minItems": index + 1, "prefixItems": [anything] * index + [item.negation]}
    if "contains" in own and node.keywords.get("minContains", 1):
        yield {"type": ARRAY, "items": own["contains"].negation}
