"""One way to satisfy a schema: plain constraints, with no union, condition or negation left in them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any

from shared.limits.budget import checkpoint
from shared.schemas.node import ALL_TYPES, Conjunction, Node, Scalar, conjunction

Bound = tuple[float, int]
"""A number, with 1 for "just above it", -1 for "just below it", and 0 for itself."""

OBJECT, ARRAY, STRING = frozenset({"object"}), frozenset({"array"}), frozenset({"string"})
NUMBERS = frozenset({"integer", "number"})


@dataclass(frozen=True)
class Branch:
    """As in JSON Schema, a constraint on one type says nothing about the others."""

    types: frozenset[str] = ALL_TYPES
    implied_types: frozenset[str] = ALL_TYPES
    """What the schema's author must have meant, if no `type` says."""
    values: tuple[Scalar, ...] | None = None
    excluded: tuple[Scalar, ...] = ()

    low: Bound = (-inf, 0)
    high: Bound = (inf, 0)
    steps: tuple[float, ...] = ()
    avoided_steps: tuple[float, ...] = ()

    min_length: int = 0
    max_length: float = inf
    formats: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    avoided_patterns: tuple[str, ...] = ()

    min_items: int = 0
    max_items: float = inf
    unique_at: str = ""
    """The path of the `uniqueItems` that holds, if one does."""
    arrays: tuple[Node, ...] = ()
    """The nodes that describe items."""

    min_properties: int = 0
    max_properties: float = inf
    required: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    name_rules: tuple[Node, ...] = ()
    objects: tuple[Node, ...] = ()
    """The nodes that describe properties."""

    evaluators: tuple[Node, ...] = field(default=(), compare=False)
    """The nodes whose properties and items count as evaluated, for `unevaluatedProperties`."""

    def restricted(self, node: Node) -> "Branch":
        """With the node's own keywords, but not its unions, conditions and references."""
        checkpoint()
        own = node.keywords
        changes: dict[str, Any] = {}
        for key, value in own.items():
            if key in _TIGHTENED:
                name, tighter, convert = _TIGHTENED[key]
                changes[name] = tighter(changes.get(name, getattr(self, name)), convert(value))
        if "values" in own:
            allowed = set(own["values"])
            kept = own["values"] if self.values is None else (v for v in self.values if v in allowed)
            changes["values"] = tuple(kept)
        if own.get("uniqueItems"):
            changes["unique_at"] = node.path
        if own.keys() & {"items", "prefixItems"}:
            changes |= {"arrays": _joined(self.arrays, (node,)), "implied_types": ARRAY}
        if own.keys() & {"properties", "patternProperties", "additionalProperties", "breaks"}:
            changes["objects"] = _joined(self.objects, (node,))
        if own.keys() & {"properties", "required"}:
            changes["implied_types"] = OBJECT
        if node.evaluates and changes.keys() & {"arrays", "objects"}:
            changes["evaluators"] = (*self.evaluators, node)
        return replace(self, **changes) if changes else self

    def of_types(self, types: frozenset[str]) -> "Branch":
        return self if self.types <= types else replace(self, types=self.types & types)

    def as_implied(self) -> "Branch":
        return self.of_types(self.implied_types) if self.types == ALL_TYPES else self

    def member(self, name: str) -> Conjunction:
        checkpoint()
        return conjunction(part for node in self.objects for part in node.member(name))

    def item(self, index: int) -> Conjunction:
        checkpoint()
        return conjunction(part for node in self.arrays for part in node.item(index))

    @cached_property
    def prefix_length(self) -> int:
        return max((len(node.keywords.get("prefixItems", ())) for node in self.arrays), default=0)

    @cached_property
    def names(self) -> dict[str, None]:
        """The properties that are listed or required, in the schema's order."""
        listed = [name for node in self.objects for name in node.keywords.get("properties", ())]
        return dict.fromkeys([*listed, *self.required])

    @cached_property
    def is_closed(self) -> bool:
        """Whether to forbid unlisted keys. A weak model that may invent keys never stops doing so."""
        keys = {key for node in self.objects for key in node.keywords}
        return bool(keys & {"properties", "patternProperties"}) and "additionalProperties" not in keys

    def never_has(self, name: str) -> bool:
        """Whether it costs nothing to forbid the property."""
        if name in self.names:
            return name in self.absent
        has_patterns = any("patternProperties" in node.keywords for node in self.objects)
        is_barred = any(not part.outline for part in self.member(name))
        return name in self.absent or is_barred or (self.is_closed and not has_patterns)


def _joined(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(first + second))


def _alone(value: Any) -> tuple[Any, ...]:
    return (value,)


_TIGHTENED: dict[str, tuple[str, Any, Any]] = {
    "type": ("types", frozenset.intersection, frozenset),
    "excluded": ("excluded", _joined, tuple),
    "minimum": ("low", max, lambda bound: (bound, 0)),
    "exclusiveMinimum": ("low", max, lambda bound: (bound, 1)),
    "maximum": ("high", min, lambda bound: (bound, 0)),
    "exclusiveMaximum": ("high", min, lambda bound: (bound, -1)),
    "multipleOf": ("steps", _joined, _alone),
    "notMultipleOf": ("avoided_steps", _joined, _alone),
    "minLength": ("min_length", max, int),
    "maxLength": ("max_length", min, int),
    "format": ("formats", _joined, _alone),
    "matches": ("patterns", _joined, tuple),
    "avoids": ("avoided_patterns", _joined, tuple),
    "minItems": ("min_items", max, int),
    "maxItems": ("max_items", min, int),
    "minProperties": ("min_properties", max, int),
    "maxProperties": ("max_properties", min, int),
    "required": ("required", _joined, tuple),
    "absent": ("absent", _joined, tuple),
    "propertyNames": ("name_rules", _joined, _alone),
}
"""For each keyword: the field that it tightens, how two values of that combine, and its own as one."""
