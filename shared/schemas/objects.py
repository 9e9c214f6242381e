"""Which keys an object of a branch may have, and what describes the value of each."""

from dataclasses import dataclass
from itertools import combinations
from math import inf

from shared.schemas import formats
from shared.schemas.branch import STRING, Branch
from shared.schemas.compiler import compile_error
from shared.schemas.expansion import MAX_COMBINATIONS, Expander
from shared.schemas.node import Conjunction, Node, conjunction, outline_of
from shared.schemas.patterns.complement import combine
from shared.schemas.patterns.matching import check_pattern, matches, may_match
from shared.schemas.patterns.syntax import ANY_CHARACTER, escape


@dataclass(frozen=True)
class Keys:
    listed: dict[str, Conjunction]
    barred: list[str]
    patterns: dict[str, Conjunction]
    """No key matches two of these, as llguidance demands."""
    others: Conjunction | None

    @property
    def free(self) -> list[Conjunction]:
        return [*self.patterns.values(), *([] if self.others is None else [self.others])]


def keys_of(branch: Branch, expander: Expander) -> Keys:
    names = list(branch.names)
    patterns = list(dict.fromkeys(p for n in branch.objects for p in n.keywords.get("patternProperties", ())))
    has_others = not branch.is_closed or (not patterns and branch.min_properties > len(names))
    if branch.name_rules and (has_others or patterns):
        fixed, name_patterns = _allowed_names(branch, expander)
        names += [name for name in fixed if has_others or any(matches(p, name) for p in patterns)]
    else:
        name_patterns = [[]]
    listed = {name: branch.member(name) for name in names if expander.allows_name(branch, name)}
    barred = [name for name in dict.fromkeys([*names, *branch.absent]) if name not in listed]

    regions = {pattern: _described(branch, [pattern]) for pattern in patterns}
    others = _described(branch, []) if has_others else None
    if not patterns and others is not None and [len(each) for each in name_patterns] == [1]:
        regions, others = {name_patterns[0][0]: others}, None
        is_plain = True
    else:
        is_plain = name_patterns == [[]] and _are_disjoint(patterns)
    if is_plain and not any(_shadowed(listed, *region) for region in regions.items()):
        return Keys(listed, barred, regions, others)
    sizes = ([0] if has_others else []) + ([1, 2] if len(patterns) <= 4 else [1])
    regions = _split(branch, listed, patterns, sizes, name_patterns[0]) if name_patterns else {}
    return Keys(listed, barred, regions, None)


def _shadowed(listed: dict[str, Conjunction], pattern: str, region: Conjunction) -> list[str]:
    """The listed properties that must not match the pattern, since llguidance would apply both schemas.

    That is harmless only for scalars: two objects are each closed to the other's keys.
    """
    may_nest = outline_of(region).types & {"object", "array"}
    clashing = [name for name, member in listed.items() if may_nest or not {*region} <= {*member}]
    return [name for name in clashing if region and may_match(pattern, name)]


def _described(branch: Branch, matched: list[str]) -> Conjunction:
    """What describes the value of an unlisted key that matches just these patterns."""
    found = []
    for node in branch.objects:
        own = node.keywords
        parts = [part for pattern, part in own.get("patternProperties", {}).items() if pattern in matched]
        found += parts or ([own["additionalProperties"]] if "additionalProperties" in own else [])
    return conjunction(found)


def _are_disjoint(patterns: list[str]) -> bool:
    schema = {"type": "object", "patternProperties": {pattern: {"type": "null"} for pattern in patterns}}
    return len(patterns) < 2 or not compile_error(schema)


def _split(
    branch: Branch, listed: dict[str, Conjunction], patterns: list[str], sizes: list[int], always: list[str]
) -> dict[str, Conjunction]:
    """New patterns, one for the keys that match each set of `sizes` patterns and no other."""
    regions = {}
    for matched in (list(each) for size in sizes for each in combinations(patterns, size)):
        region = _described(branch, matched)
        unmatched = [pattern for pattern in patterns if pattern not in matched]
        pattern = combine(matched + always, unmatched)
        if pattern and (names := _shadowed(listed, pattern, region)):
            pattern = combine(matched + always, [*unmatched, f"^({'|'.join(map(escape, names))})$"])
        if pattern:
            regions[pattern] = region
    return regions


def _allowed_names(branch: Branch, expander: Expander) -> tuple[list[str], list[list[str]]]:
    """What `propertyNames` allows: fixed names, and alternatives that each match some patterns."""
    fixed, alternatives = [], []
    for names in expander.expand((Node("#", {"type": STRING}), *branch.name_rules)):
        for schema in expander.scalars.schemas(names):
            if "enum" in schema:
                fixed += schema["enum"]
                continue
            parts = [schema, *schema.get("allOf", [])]
            patterns = [part["pattern"] for part in parts if "pattern" in part]
            patterns += [formats.PATTERNS[part["format"]] for part in parts if "format" in part]
            if schema.keys() & {"minLength", "maxLength"}:
                patterns.append(f"^{ANY_CHARACTER}{{{names.min_length},{schema.get('maxLength', '')}}}$")
                check_pattern(patterns[-1])
            alternatives.append(patterns)
    return fixed, alternatives


@dataclass(frozen=True)
class Selection:
    """Listed properties of which any number within the branch's bounds may be written."""

    names: list[str]
    required: list[str]
    is_counted: bool = False
    """Whether llguidance has free keys to count. It can only if all listed properties are required."""
    has_free_keys: bool = False


def selections(branch: Branch, names: list[str], *, has_free_keys: bool) -> list[Selection]:
    """Meet `minProperties` and `maxProperties` with runs of the optional properties, one from each."""
    required = list(branch.required)
    optional = [name for name in names if name not in set(required)] if required else names
    need = max(branch.min_properties - len(required), 0)
    room = branch.max_properties - len(required)
    if not need and (room == inf or (room >= len(optional) and not has_free_keys)):
        return [Selection(names, required, has_free_keys=has_free_keys)]
    found = []
    if optional and need <= len(optional):
        is_one_run = not room or need == len(optional) or (not need and room >= len(optional))
        for start in range(1 if is_one_run else min(len(optional), MAX_COMBINATIONS)):
            run = (optional[start:] + optional[:start])[: int(min(room, len(optional)))]
            kept = {*required, *run}
            selected = [name for name in names if name in kept]
            found.append(
                Selection(selected, required + run[:need], has_free_keys=has_free_keys and room == inf)
            )
    if has_free_keys:
        # A model may repeat a free key, which then counts once. So at most one is relied on, if possible.
        filled = {*required, *optional[: max(need - 1, 0)]}
        selected = [name for name in names if name in filled]
        found.append(Selection(selected, selected, is_counted=True, has_free_keys=True))
    return found
