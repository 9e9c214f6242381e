"""Finds what a `$ref` points to inside the schema: by JSON pointer, by `$id` or by anchor."""

from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from shared.limits.budget import checkpoint

Found = tuple[Any, str]
"""A subschema, and its path from the root."""

_DATA = ("enum", "const", "default", "examples")
_NAMED_SCHEMAS = (
    "properties",
    "patternProperties",
    "definitions",
    "$defs",
    "dependencies",
    "dependentSchemas",
)
_ROOT_URI = "https://schema.invalid/"
_MAX_URI_CHARS = 2048


def below(path: str, *steps: str | int) -> str:
    """A JSON pointer. It is only for messages, so a long name is cut."""
    return path + "".join("/" + str(step)[:128].replace("~", "~0").replace("/", "~1") for step in steps)


class References:
    def __init__(self, root: Any, id_keyword: str) -> None:
        self._root = root
        self._id_keyword = id_keyword
        self._bases: dict[int, str] = {}
        self._named: dict[str, Found] = {_ROOT_URI: (root, "#")}

    def find(self, schema: dict[str, Any]) -> Found | None:
        """The target of this schema's `$ref`."""
        if not self._bases:
            self._index(self._root, "#", _ROOT_URI)
        # Generators give every subschema an id, and still mean the root by "#".
        bases = (self._bases.get(id(schema), _ROOT_URI), self._bases[id(self._root)])
        return next(filter(None, (self._find(_join(base, schema["$ref"])) for base in bases)), None)

    def _find(self, uri: str) -> Found | None:
        document, _, fragment = uri.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._named.get(uri)
        found, path = self._named.get(document, (None, ""))
        for escaped in unquote(fragment).split("/")[1:]:
            step = escaped.replace("~1", "/").replace("~0", "~")
            if isinstance(found, list) and step.isdecimal() and len(step) < 9 and int(step) < len(found):
                found = found[int(step)]
            else:
                found = found.get(step) if isinstance(found, dict) else None
            if found is None:
                return None
            path = below(path, step)
        return None if found is None else (found, path)

    def _index(self, schema: Any, path: str, base: str) -> None:
        if isinstance(schema, list):
            for index, item in enumerate(schema):
                self._index(item, below(path, index), base)
        if not isinstance(schema, dict):
            return
        checkpoint()
        if isinstance(name := schema.get(self._id_keyword), str) and len(name) < _MAX_URI_CHARS:
            uri = _join(base, name)
            base = uri.partition("#")[0]
            self._named.setdefault(uri.removesuffix("#"), (schema, path))
        if isinstance(anchor := schema.get("$anchor"), str):
            self._named.setdefault(f"{base}#{anchor}", (schema, path))
        self._bases[id(schema)] = base
        for key, value in schema.items():
            if key in _NAMED_SCHEMAS and isinstance(value, dict):
                for name, part in value.items():
                    self._index(part, below(path, key, name), base)
            elif key not in _DATA and isinstance(value, dict | list):
                self._index(value, below(path, key), base)


def _join(base: str, reference: str) -> str:
    if reference.startswith("#"):
        return base + reference  # urljoin drops a base that is a URN.
    try:
        return urljoin(urldefrag(base).url, reference)
    except ValueError:
        return reference
