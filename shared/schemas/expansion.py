"""Expands unions, conditions and negations into plain branches.

Every value of every branch satisfies the schema. The reverse need not hold, which is what makes
this possible: a `oneOf` is each option with the others broken, and one way to break each is enough.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from shared.limits.budget import checkpoint
from shared.schemas.branch import ARRAY, OBJECT, STRING, Branch
from shared.schemas.compiler import Unenforceable
from shared.schemas.keywords import DEPENDENCIES, JsonObject
from shared.schemas.negation import always_breaks, ways_to_break
from shared.schemas.node import (
    ALL_TYPES,
    Conjunction,
    Node,
    Outline,
    conjunction,
    conjuncts,
    member_outline,
    scalar,
)
from shared.schemas.scalars import Scalars

MAX_COMBINATIONS = 32
MAX_CONTAINED = 64
_MAX_WAYS = 6
_MAX_LOOKAHEAD = 8
_UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})

_Step = Callable[[Branch], list[Branch]]

_ADVICE = {
    "anyOf": "has no branch that fits the rest of the schema. Remove the contradiction",
    "oneOf": "has no branch that can be told from the others. Use anyOf, or give each a const property",
    "not": "leaves no value that can be generated. Say what is allowed instead",
    "if": "leaves no value that can be generated. Write its cases as an anyOf",
    "contains": "leaves no array that can be generated. Use prefixItems",
}


class Expander:
    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.scalars = Scalars()
        self._branches: dict[frozenset[Node], list[Branch]] = {}
        self._causes: dict[frozenset[Node], str] = {}
        self._cause = ""
        """Why the latest branch was given up."""
        self._open: set[frozenset[Node]] = set()

    def expand(self, nodes: Conjunction) -> list[Branch]:
        key = frozenset(nodes)
        if key not in self._branches:
            self._open.add(key)
            branches = [branch.as_implied() for branch in self._apply(nodes, Branch())]
            self._open.remove(key)
            self._branches[key] = list(dict.fromkeys(branches))
            self._causes[key] = "" if branches else self._cause
        return self._branches[key]

    def cause(self, nodes: Conjunction) -> str:
        """Why the nodes have no branch. Nothing if they have one, or if it is too early to tell."""
        key = frozenset(nodes)
        if key not in self._branches and (key in self._open or len(self._open) > _MAX_LOOKAHEAD):
            return ""
        self.expand(nodes)
        return self._causes[key]

    def allows_name(self, branch: Branch, name: str) -> bool:
        if name in branch.absent:
            return False
        fixed = Node("#", {"type": STRING, "values": (scalar(name),)})
        return not branch.name_rules or bool(self._apply((fixed, *branch.name_rules), Branch()))

    def _apply(self, nodes: Iterable[Node], branch: Branch) -> list[Branch]:
        """Plain keywords go first, so that each choice is made with all of them in view."""
        steps: list[_Step] = []
        waiting, seen, path = list(nodes)[::-1], set(), "#"
        while waiting:
            node = waiting.pop()
            if node in seen:
                continue
            seen.add(node)
            path = node.path if len(seen) == 1 else path
            if node.keywords.keys() & _UNEVALUATED:
                steps.append(partial(self._sealed, node))
                continue
            branch = branch.restricted(node)
            waiting += reversed(conjuncts(node.keywords))
            steps += self._choices(node)
        branches = [branch] if self._is_viable(branch, path) else []
        for step in steps:
            branches = _combined([step(branch) for branch in branches])
        return branches

    def _choices(self, node: Node) -> Iterator[_Step]:
        own = node.keywords
        steps = {"anyOf": self._any_of, "oneOf": self._one_of, "if": self._if, "contains": self._contains}
        for keyword, choose in (steps | {"not": self._not}).items():
            if keyword in own:
                yield partial(self._blamed, keyword, node, choose)
        for keyword in DEPENDENCIES:
            for name, consequence in own.get(keyword, {}).items():
                step = partial(self._dependency, name, consequence)
                yield partial(_unevaluated, step) if keyword in node.doubtful else step

    def _blamed(
        self, keyword: str, node: Node, step: Callable[[Node, Branch], list[Branch]], branch: Branch
    ) -> list[Branch]:
        branches = step(node, branch)
        if not branches:
            self._cause = f"'{keyword}' at {node.path} {_ADVICE[keyword]}"
        return branches

    def _any_of(self, node: Node, branch: Branch) -> list[Branch]:
        return [found for option in node.keywords["anyOf"] for found in self._apply([option], branch)]

    def _one_of(self, node: Node, branch: Branch) -> list[Branch]:
        options: list[Node] = node.keywords["oneOf"]
        tag = _tag_of(options, branch)
        if tag is not None:
            # A tag with a default is optional, and a value without it would fit several options.
            branch = branch.restricted(Node(node.path, {"type": OBJECT, "required": [tag]}))
        is_plain = tag is not None or not self.strict or _are_apart([option.outline for option in options])
        found = []
        for index, option in enumerate(options):
            branches = self._apply([option], branch)
            for rival in [] if is_plain else options[:index] + options[index + 1 :]:
                branches = _combined([self._break(rival, each) for each in branches])
            found += branches
        return found

    def _if(self, node: Node, branch: Branch) -> list[Branch]:
        own = node.keywords
        if not own.keys() & {"then", "else"}:
            return [branch]
        then, otherwise = ([own[key]] if key in own else [] for key in ("then", "else"))
        held = [] if always_breaks(branch, own["if"]) else self._apply([own["if"], *then], branch)
        broken = _combined([self._break(own["if"], each) for each in self._apply(otherwise, branch)])
        return broken + held

    def _dependency(self, name: str, consequence: Node, branch: Branch) -> list[Branch]:
        own = consequence.keywords
        if own.keys() == {"required"} and set(own["required"]) <= set(branch.required):
            return [branch]
        without = self._apply([Node(consequence.path, {"absent": [name]})], branch)
        if branch.never_has(name):
            return without
        present = Node(consequence.path, {"type": OBJECT, "required": [name]})
        return without + self._apply([present, consequence], branch)

    def _contains(self, node: Node, branch: Branch) -> list[Branch]:
        """The items that must be there come as early as they can."""
        own = node.keywords
        wanted, count, most = own["contains"], own.get("minContains", 1), own.get("maxContains")
        if count > MAX_CONTAINED:
            raise Unenforceable(
                f"'minContains' at {node.path} is over the limit of {MAX_CONTAINED}. Use items"
            )
        count = max(count, 1) if "minContains" in node.doubtful else count
        others = self._apply([Node(node.path, {"type": ALL_TYPES - ARRAY})], branch)
        if branch.types == ALL_TYPES:
            others = []
        filler = Node(node.path, {}) if most is None else wanted.negation
        for start in range(branch.prefix_length + 1) if most is None or count <= most else ():
            prefix = [filler] * start + [wanted] * count
            placed = {"type": ARRAY, "prefixItems": prefix, "items": filler, "minItems": len(prefix)}
            if found := self._apply([Node(node.path, placed)], branch):
                return [replace(each, evaluators=branch.evaluators) for each in found] + others
        return others

    def _not(self, node: Node, branch: Branch) -> list[Branch]:
        return self._break(node.keywords["not"], branch)

    def _break(self, node: Node, branch: Branch) -> list[Branch]:
        """The branch, narrowed until none of its values satisfies the node."""
        branch = branch.as_implied()
        if always_breaks(branch, node):
            return [branch]
        outside, inside = branch.of_types(ALL_TYPES - node.outline.types), branch.of_types(node.outline.types)
        found = [outside] if self._is_viable(outside, node.path) else []
        ways = list(ways_to_break(node, inside))
        for way in ways:
            if self._is_free(way, inside) and (kept := self._apply([way], inside)):
                found += kept
                break
        else:
            results = filter(None, (self._apply([way], inside) for way in ways))
            found += [each for result in islice(results, _MAX_WAYS) for each in result]
        return [replace(each, evaluators=branch.evaluators) for each in found]

    def _is_free(self, way: Node, branch: Branch) -> bool:
        """Whether the way seems to take no value from the branch, so that no other way is needed."""
        own = way.keywords
        if not branch.types <= own.get("type", ALL_TYPES):
            return False
        if "absent" in own:
            return branch.never_has(own["absent"][0])
        if "breaks" in own:
            ((name, negation),) = own["breaks"].items()
            both = conjunction([*branch.member(name), negation.keywords["not"]])
            return name in branch.required and bool(self.cause(both))
        return not own.keys() & {"allOf", "not"} and branch.restricted(way) == branch

    def _sealed(self, node: Node, branch: Branch) -> list[Branch]:
        """`unevaluatedProperties` is `additionalProperties` for all that the node and its parts list."""
        inner = replace(node, keywords={k: v for k, v in node.keywords.items() if k not in _UNEVALUATED})
        found = []
        for each in self._apply([inner], branch):
            seal = _seal(node, each.evaluators[len(branch.evaluators) :])
            found += self._apply([seal], each)
        return found

    def _is_viable(self, branch: Branch, path: str) -> bool:
        """Whether some value may fit. Only a branch that surely has none is given up here."""
        checkpoint()
        causes = []
        for find in (self._object_conflict, self._array_conflict, self.scalars.conflict):
            cause = find(branch, path)
            if cause == "":
                return True
            causes += [cause] if cause else []
        why = "allows no value. Remove the contradiction, or do not require the value"
        self._cause = causes[0] if causes else f"'type' at {path} {why}"
        return False

    def _object_conflict(self, branch: Branch, path: str) -> str | None:
        """Why no object fits, or nothing. None if the branch is not about objects."""
        if "object" not in branch.types:
            return None
        if max(branch.min_properties, len(branch.required)) > branch.max_properties:
            return f"'maxProperties' at {path} is below what is required. Raise it"
        for name in branch.required:
            member = branch.member(name)
            listed = [node.keywords.get("properties", {}).get(name) for node in branch.objects]
            if empty := next((part for part in listed if part and not part.outline.types), None):
                why = f"but {empty.path} allows no value. Remove the contradiction, or do not require it"
                return f"'required' at {path} names {name[:128]!r}, {why}"
            if not self.allows_name(branch, name) or not all(part.outline.types for part in member):
                why = "which is not allowed there. List it in properties"
                return f"'required' at {path} names {name[:128]!r}, {why}"
            if cause := self.cause(member):
                return cause
        return ""

    def _array_conflict(self, branch: Branch, path: str) -> str | None:
        if "array" not in branch.types:
            return None
        if branch.min_items > branch.max_items:
            return f"'minItems' at {path} is above maxItems. Lower it"
        needed = range(min(branch.min_items, branch.prefix_length + 1))
        return next(filter(None, (self.cause(branch.item(index)) for index in needed)), "")


def _combined(results: list[list[Branch]]) -> list[Branch]:
    """Join what one choice made of each branch. Independent choices multiply, so there is a limit.

    Past it, one branch keeps all its outcomes, and the others only the first, which asks least.
    """
    checkpoint()
    if len(results) == 1 and len(results[0]) == 1:
        return results[0]
    widest = max(results, key=len, default=[])
    if sum(map(len, results)) > max(MAX_COMBINATIONS, len(results) + len(widest)):
        results = [each if each is widest else each[:1] for each in results]
    return list(dict.fromkeys(branch for each in results for branch in each))


def _unevaluated(step: _Step, branch: Branch) -> list[Branch]:
    """For a keyword that the draft ignores: it is obeyed, but evaluates no property."""
    return [replace(each, evaluators=branch.evaluators) for each in step(branch)]


def _are_apart(outlines: list[Outline]) -> bool:
    """Whether each outline has fixed values of its own."""
    values = [value for outline in outlines for value in outline.values or ()]
    return all(outline.values is not None for outline in outlines) and len(set(values)) == len(values)


def _tag_of(options: list[Node], branch: Branch) -> str | None:
    """The property whose value tells the objects of a discriminated union apart."""
    if len(options) < 2 or any(o.outline.types & branch.types not in (OBJECT, ALL_TYPES) for o in options):
        return None
    for part in options[0].certain_parts:
        for name in part.certain.get("properties", ()):
            outlines = (member_outline(option, name) for option in options)
            if member_outline(options[0], name).values and _are_apart(list(outlines)):
                return str(name)
    return None


def _seal(node: Node, parts: tuple[Node, ...]) -> Node:
    own, anything = node.keywords, Node(node.path, {})
    evaluators = [part.keywords for part in parts]
    seal: JsonObject = {}
    if "unevaluatedProperties" in own and not any("additionalProperties" in each for each in evaluators):
        for key in ("properties", "patternProperties"):
            if names := [name for each in evaluators for name in each.get(key, ())]:
                seal[key] = dict.fromkeys(names, anything)
        seal["additionalProperties"] = own["unevaluatedProperties"]
    if "unevaluatedItems" in own and not any("items" in each for each in evaluators):
        length = max((len(part.certain.get("prefixItems", ())) for part in parts), default=0)
        seal |= {"prefixItems": [anything] * length, "items": own["unevaluatedItems"]}
    return Node(node.path, seal)
