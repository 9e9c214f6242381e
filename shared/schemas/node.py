"""A schema as a graph: references are resolved, and every draft is spelled alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shared.limits.budget import checkpoint
from shared.schemas.keywords import TYPES, type_of
from shared.schemas.patterns.matching import matches

ALL_TYPES = frozenset(TYPES)
"""In a set of types, "number" stands only for the numbers that are not integers."""

Scalar = tuple[str, Any]
"""A type and a value. Unlike Python, JSON does not take true for 1."""


def scalar(value: Any) -> Scalar:
    return type_of(value), value


@dataclass(eq=False)
class Node:
    """Subschemas in `keywords` are nodes, `type` is a set, and `enum` and `const` are nodes too.

    Some keywords are our own: `values` and `excluded` hold scalars, `matches` and `avoids` patterns,
    `absent` names of properties, and `notMultipleOf` a number. `breaks` is like `properties`, but says
    nothing about which keys the author had in mind.
    """

    path: str
    keywords: dict[str, Any]
    doubtful: frozenset[str] = frozenset()
    """Keywords that some validators ignore. Answers obey them, and never count on breaking them."""
    evaluates: bool = True
    """Whether its properties and items count for `unevaluatedProperties`. Those of a `const` do not."""

    @cached_property
    def negation(self) -> "Node":
        return Node(self.path, {"not": self})

    @cached_property
    def certain(self) -> dict[str, Any]:
        return {key: value for key, value in self.keywords.items() if key not in self.doubtful}

    @cached_property
    def certain_parts(self) -> list["Node"]:
        """The node, and all others that its values are sure to satisfy."""
        parts = dict.fromkeys([self])
        for part in conjuncts(self.certain):
            checkpoint()
            parts |= dict.fromkeys(part.certain_parts)
        return list(parts)

    @cached_property
    def outline(self) -> "Outline":
        own = self.certain
        values = frozenset(own["values"]) if "values" in own else None
        outline = Outline(own.get("type", ALL_TYPES), values) & outline_of(conjuncts(own))
        for key in ("anyOf", "oneOf"):
            if key in own:
                outline &= Outline.union([option.outline for option in own[key]])
        return outline

    def member(self, name: str) -> list["Node"]:
        """What the node's own keywords ask of the property of this name."""
        own = self.keywords
        found = [own[key][name] for key in ("properties", "breaks") if name in own.get(key, ())]
        for pattern, part in own.get("patternProperties", {}).items():
            checkpoint()
            if matches(pattern, name):
                found.append(part)
        return found or ([own["additionalProperties"]] if "additionalProperties" in own else [])

    def item(self, index: int) -> list["Node"]:
        prefix = self.keywords.get("prefixItems", ())
        if index < len(prefix):
            return [prefix[index]]
        return [self.keywords["items"]] if "items" in self.keywords else []


Conjunction = tuple[Node, ...]
"""The nodes that one value must all satisfy."""


def conjunction(nodes: Iterable[Node]) -> Conjunction:
    """Without what adds nothing, so that values which are described alike share a grammar rule."""
    found = []
    for node in nodes:
        target = node
        while len(target.keywords) == 1 and "$ref" in target.keywords:
            target = target.keywords["$ref"]
        if target.keywords:
            found.append(target)
    return tuple(dict.fromkeys(found))


def conjuncts(keywords: dict[str, Any]) -> list[Node]:
    """The subschemas that describe the same value, whatever it is."""
    single = [keywords[key] for key in ("$ref", "const", "enum") if key in keywords]
    return [*single, *keywords.get("allOf", ())]


@dataclass(frozen=True)
class Outline:
    """No valid value lies outside its node's outline, so nodes whose outlines do not meet share none."""

    types: frozenset[str] = ALL_TYPES
    values: frozenset[Scalar] | None = None

    def __and__(self, other: "Outline") -> "Outline":
        types = self.types & other.types
        if self.values is None or other.values is None:
            return Outline(types, other.values if self.values is None else self.values)
        return Outline(types, self.values & other.values)

    def __bool__(self) -> bool:
        return bool(self.types) if self.values is None else any(kind in self.types for kind, _ in self.values)

    @staticmethod
    def union(outlines: list["Outline"]) -> "Outline":
        checkpoint()
        types = frozenset(kind for outline in outlines for kind in outline.types)
        if any(outline.values is None for outline in outlines):
            return Outline(types)
        return Outline(types, frozenset(value for outline in outlines for value in outline.values or ()))


def outline_of(nodes: Iterable[Node]) -> Outline:
    checkpoint()
    outline = Outline()
    for node in nodes:
        outline &= node.outline
    return outline


def member_outline(node: Node, name: str) -> Outline:
    parts = [part for part in node.certain_parts if "properties" not in part.doubtful]
    return outline_of(member for part in parts for member in part.member(name))
