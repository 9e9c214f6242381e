"""Finds every value that a schema describes, and how short each can be. One that cannot end has no length."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from shared.limits.budget import checkpoint
from shared.schemas.branch import Branch
from shared.schemas.compiler import Unenforceable
from shared.schemas.expansion import Expander
from shared.schemas.keywords import JsonObject
from shared.schemas.node import Conjunction, Node
from shared.schemas.objects import Keys, keys_of
from shared.schemas.patterns.syntax import parse, shortest_match

MAX_SUBSCHEMAS = 100_000


@dataclass(eq=False)
class Value:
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

    def required_children(self) -> list[Conjunction]:
        members = [keys.listed.get(name, ()) for branch, keys in self.objects for name in branch.required]
        return members + [item for branch, items in self.arrays for item in items[: branch.min_items]]


class Values:
    """All that can occur in a value of the root, measured."""

    def __init__(self, root: Conjunction, expander: Expander) -> None:
        self.uses: Counter[frozenset[Node]] = Counter()
        self._expander = expander
        self._values: dict[frozenset[Node], Value] = {frozenset(): Value((), [{}], [], [])}
        self._explore(root)
        self._measure()

    def __getitem__(self, nodes: Conjunction) -> Value:
        return self._values[frozenset(nodes)]

    def has(self, nodes: Conjunction) -> bool:
        return self[nodes].shortest < inf

    def array_size(self, branch: Branch, items: list[Conjunction]) -> float:
        checkpoint()
        *prefix, rest = [self[item].shortest + 2 for item in items]
        further = branch.min_items - len(prefix)
        size = 2 + sum(prefix[: branch.min_items]) + (further * rest if further > 0 else 0)
        return _capped(size) if branch.min_items <= branch.max_items else inf

    def object_size(self, branch: Branch, keys: Keys) -> float:
        checkpoint()
        if max(len(branch.required), branch.min_properties) > branch.max_properties:
            return inf
        sizes = {name: len(name) + 6 + self[member].shortest for name, member in keys.listed.items()}
        size = 2 + sum(sizes.pop(name, inf) for name in branch.required)
        need = max(branch.min_properties - len(branch.required), 0)
        free = min((self[member].shortest + 6 for member in keys.free), default=inf)
        cheaper = sorted(each for each in sizes.values() if each < free)[:need]
        return _capped(size + sum(cheaper) + ((need - len(cheaper)) * free if need > len(cheaper) else 0))

    def why_none(self, nodes: Conjunction) -> str:
        """Follow what is required down to the keyword at fault."""
        seen = set()
        while (value := self[nodes]) not in seen:
            seen.add(value)
            if cause := self._expander.cause(nodes):
                return cause
            if not (missing := [each for each in value.required_children() if not self.has(each)]):
                return f"'minProperties' at {value.path} asks for more properties than are allowed. Lower it"
            nodes = missing[0]
        return f"'$ref' to {value.path} is required within itself, so no value ends. Make it optional"

    def why_longer(self, nodes: Conjunction, limit: int) -> str:
        """The keyword and path of the innermost value that is required, and too long by itself."""
        value, seen = self[nodes], {self[nodes]}
        while longer := [
            child
            for child in map(self.__getitem__, value.required_children())
            if limit < child.shortest < inf and child not in seen
        ]:
            value = longer[0]
            seen.add(value)
        if value.scalars:
            keyword = "minLength" if value.scalars[0].get("minLength", 0) > limit else "pattern"
        elif value.arrays:
            keyword = "minItems"
        else:
            branch, _ = value.objects[0]
            keyword = "minProperties" if branch.min_properties > len(branch.required) else "required"
        return f"'{keyword}' at {value.path}"

    def _explore(self, root: Conjunction) -> None:
        waiting = [root]
        for nodes in waiting:
            self.uses[frozenset(nodes)] += 1
            if frozenset(nodes) in self._values:
                continue
            value = self._values[frozenset(nodes)] = Value(nodes, [], [], [])
            for branch in self._expander.expand(nodes):
                value.scalars += self._expander.scalars.schemas(branch)
                if "array" in branch.types:
                    value.arrays.append((branch, [branch.item(i) for i in range(branch.prefix_length + 1)]))
                if "object" in branch.types:
                    value.objects.append((branch, keys_of(branch, self._expander)))
            waiting += value.children()
            refuse_count(len(waiting), value)

    def _measure(self) -> None:
        """A recursive value can be finished only once its way out is known."""
        for value in self._values.values():
            value.shortest = min(map(_shortest_scalar, value.scalars), default=inf)
        changed = True
        while changed:
            changed = False
            for value in reversed(self._values.values()):
                sizes = [self.array_size(*array) for array in value.arrays]
                sizes += [self.object_size(*each) for each in value.objects]
                if (shortest := min(sizes, default=inf)) < value.shortest:
                    value.shortest, changed = shortest, True


def refuse_count(subschemas: int, value: Value) -> None:
    checkpoint()
    if subschemas > MAX_SUBSCHEMAS:
        why = f"it expands to more than the limit of {MAX_SUBSCHEMAS} subschemas at {value.path}"
        raise Unenforceable(f"{why}. Combine fewer unions and conditions")


def most_forced(scalar: JsonObject) -> int:
    """A bound on the characters of a scalar that follow each other with no choice between them."""
    return max(len(str(value)) for value in scalar["enum"]) if "enum" in scalar else _shortest_scalar(scalar)


def _shortest_scalar(schema: JsonObject) -> int:
    checkpoint()
    if "enum" in schema:
        return min(len(str(value)) for value in schema["enum"])
    patterns = [part["pattern"] for part in [schema, *schema.get("allOf", [])] if "pattern" in part]
    return int(max(1, schema.get("minLength", 0), *(shortest_match(parse(each)) for each in patterns)))


def _capped(size: float) -> float:
    """Nested counts multiply, and must not overflow into "no value"."""
    return size if size == inf else min(size, 1e18)
