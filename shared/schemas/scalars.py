"""The strings, numbers, booleans and null of a branch, as schemas that llguidance compiles."""

from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from math import ceil, floor, inf
from typing import Any

from shared.limits.budget import checkpoint
from shared.schemas import formats
from shared.schemas.branch import NUMBERS, Bound, Branch
from shared.schemas.compiler import allows_nothing, strings_within
from shared.schemas.keywords import JsonObject
from shared.schemas.node import Scalar
from shared.schemas.patterns.complement import combine, other_than
from shared.schemas.patterns.matching import check_pattern, matches, may_match
from shared.schemas.patterns.syntax import PatternError

_MAX_LISTED_NUMBERS = 1024
_CONSTANTS: tuple[Scalar, ...] = (("boolean", True), ("boolean", False), ("null", None))


class Scalars:
    """Remembers its answers for one schema, whose branches mostly differ in other things."""

    def __init__(self) -> None:
        self._written: dict[Branch, list[JsonObject]] = {}
        self._complements: dict[str, str | None] = {}

    def schemas(self, branch: Branch) -> list[JsonObject]:
        """Alternatives that each have one `type` or an `enum`, and some value."""
        if branch.types <= {"object", "array"}:
            return []
        key = replace(branch, objects=(), arrays=(), required=(), absent=())
        if key not in self._written:
            self._written[key] = self._schemas(branch)
        return self._written[key]

    def conflict(self, branch: Branch, path: str) -> str | None:
        """Why no scalar fits, or nothing. None if the branch is not about scalars."""
        if branch.types <= {"object", "array"}:
            return None
        if self.schemas(branch):
            return ""
        if branch.values is not None:
            keyword = "enum"
        elif "string" in branch.types:
            keyword = "pattern" if branch.patterns else "maxLength" if branch.formats else "minLength"
        else:
            keyword = "multipleOf" if branch.steps else "exclusiveMinimum" if branch.low[1] else "minimum"
        return f"'{keyword}' at {path} and the keywords beside it allow no value. Remove the contradiction"

    def _schemas(self, branch: Branch) -> list[JsonObject]:
        if branch.values is not None:
            return _listed(branch, branch.values)
        found = self._strings(branch) if "string" in branch.types else []
        found += _numbers(branch) if "integer" in branch.types else []
        constants = [value for value in _CONSTANTS if value[0] in branch.types]
        if set(constants).isdisjoint(branch.excluded):
            return found + [{"type": kind} for kind in ("boolean", "null") if kind in branch.types]
        return found + _listed(branch, tuple(constants))

    def _strings(self, branch: Branch) -> list[JsonObject]:
        if branch.min_length > branch.max_length:
            return []
        patterns = [*branch.patterns, *_format_patterns(branch)]
        for avoided in branch.avoided_patterns:
            if allows_nothing(_string(branch, [*patterns, avoided])):
                continue
            if avoided not in self._complements:
                self._complements[avoided] = combine([], [avoided])
            if (complement := self._complements[avoided]) is None:
                return []
            patterns.append(complement)
        if words := [value for kind, value in branch.excluded if kind == "string" and _fits(branch, value)]:
            patterns.append(other_than(words))
            try:
                check_pattern(patterns[-1])
            except PatternError:
                return []
        schema = _string(branch, patterns)
        has_length = branch.min_length > 0 or branch.max_length < inf
        may_conflict = len(patterns) + len(branch.formats) + has_length > 1 or branch.patterns
        return [] if may_conflict and allows_nothing(schema) else [schema]


def _format_patterns(branch: Branch) -> list[str]:
    """What the formats ask beyond llguidance's own grammars for them."""
    patterns = []
    for name in branch.formats:
        if name not in formats.COMPILED:
            patterns.append(formats.PATTERNS[name])
        elif name in formats.CALENDAR_PATTERNS and not branch.patterns:
            patterns.append(formats.CALENDAR_PATTERNS[name])
    return patterns


def _string(branch: Branch, patterns: list[str]) -> JsonObject:
    schema: JsonObject = {"type": "string"}
    if branch.min_length:
        schema["minLength"] = branch.min_length
    if branch.max_length < inf:
        schema["maxLength"] = branch.max_length
    _add_each(schema, "format", [name for name in branch.formats if name in formats.COMPILED])
    _add_each(schema, "pattern", patterns)
    return schema


def _add_each(schema: JsonObject, keyword: str, values: list[Any]) -> None:
    if values:
        schema[keyword] = values[0]
    if values[1:]:
        schema["allOf"] = schema.get("allOf", []) + [{keyword: value} for value in values[1:]]


def _numbers(branch: Branch) -> list[JsonObject]:
    """No keyword says "not an integer", so a branch with only the other numbers gets none."""
    kind = "number" if branch.types >= NUMBERS else "integer"
    if branch.avoided_steps:
        least, most = branch.low[0], branch.high[0]
        if most - least > _MAX_LISTED_NUMBERS:
            return []
        return _listed(branch, tuple(("integer", value) for value in range(floor(least), ceil(most) + 1)))
    holes = [v for k, v in branch.excluded if k in NUMBERS and branch.low <= (v, 0) <= branch.high]
    found = []
    for below, above in pairwise([-inf, *sorted(holes), inf]):
        checkpoint()
        low = max(branch.low, (below, 1)) if below > -inf else branch.low
        high = min(branch.high, (above, -1)) if above < inf else branch.high
        if not _has_number(kind, low, high):
            continue
        schema: JsonObject = {"type": kind}
        if low[0] > -inf:
            schema["exclusiveMinimum" if low[1] else "minimum"] = low[0]
        if high[0] < inf:
            schema["exclusiveMaximum" if high[1] else "maximum"] = high[0]
        _add_each(schema, "multipleOf", list(branch.steps))
        if not (branch.steps and allows_nothing(schema)):
            found.append(schema)
    return found


def _has_number(kind: str, low: Bound, high: Bound) -> bool:
    if kind == "integer" and low[0] > -inf:
        low = (floor(low[0]) + 1 if low[1] else ceil(low[0]), 0)
    return low <= high


def _listed(branch: Branch, values: tuple[Scalar, ...]) -> list[JsonObject]:
    excluded = set(branch.excluded)
    kept = [v for k, v in values if k in branch.types and (k, v) not in excluded and _fits(branch, v)]
    if branch.formats and (texts := [value for value in kept if isinstance(value, str)]):
        of_format = Branch(formats=branch.formats)
        fitting = strings_within(_string(of_format, _format_patterns(of_format)), texts)
        kept = [value for value in kept if not isinstance(value, str) or value in fitting]
    return [{"enum": kept}] if kept else []


def _fits(branch: Branch, value: Any) -> bool:
    """Whether a fixed value meets the branch's bounds and patterns."""
    checkpoint()
    if isinstance(value, str):
        return (
            branch.min_length <= len(value) <= branch.max_length
            and all(matches(pattern, value) for pattern in branch.patterns)
            and not any(may_match(pattern, value) for pattern in branch.avoided_patterns)
        )
    if isinstance(value, bool) or value is None:
        return True
    return (
        branch.low <= (value, 0) <= branch.high
        and all(_is_multiple(value, step) for step in branch.steps)
        and not any(_is_multiple(value, step) for step in branch.avoided_steps)
    )


def _is_multiple(value: float, step: float) -> bool:
    """In binary floating point, 0.07 is no multiple of 0.01."""
    return not Fraction(str(value)) % Fraction(str(step))
