"""Which JSON schemas can be enforced. The API and the worker ask the same code, so they agree."""

import json
from hashlib import sha256
from typing import Any

from shared.budget import budgeted
from shared.errors import RelayError
from shared.protocol.job import JsonObject
from shared.schemas.cache import SizedCache
from shared.schemas.compiler import Unenforceable, compile_error
from shared.schemas.keywords import SHAPES
from shared.schemas.node import conjunction
from shared.schemas.patterns.syntax import PatternError
from shared.schemas.reading import read
from shared.schemas.writing import NOTHING, Unsatisfiable, write

MAX_SCHEMA_CHARS = 256 * 1024
_OBJECT_BYTES_PER_CHAR = 12

_rewritten: SizedCache[JsonObject] = SizedCache(24 * 2**20)


def check_schema(schema: Any, *, param: str, strict: bool) -> None:
    """Refuse what cannot be enforced. A schema that is not `strict` only has to fit the limits."""
    enforceable(schema, param=param, strict=strict)


def enforceable(schema: Any, *, param: str, strict: bool) -> JsonObject:
    """The schema in the form that we compile. The result is shared between callers: do not change it.

    It is draft 2020-12, and its references all point into its own `$defs`. If `strict`, each value that
    it allows satisfies `schema`.
    """
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
        text.encode()
    except (ValueError, RecursionError) as error:
        raise RelayError(400, f"The schema in {param} is not valid JSON.", param=param) from error
    if len(text) > MAX_SCHEMA_CHARS:
        message = f"The schema in {param} has {len(text)} characters. The limit is {MAX_SCHEMA_CHARS}."
        raise RelayError(400, message, param=param)

    def make() -> tuple[JsonObject, int]:
        rewritten = _strictly(json.loads(text)) if strict else _loosely(json.loads(text))
        return rewritten, len(json.dumps(rewritten)) * _OBJECT_BYTES_PER_CHAR

    try:
        with budgeted():
            return _rewritten.get((sha256(text.encode()).digest(), strict), make)
    except (Unenforceable, PatternError) as error:
        why = str(error)
    except RecursionError:
        why = "its unions and references nest too deeply. Flatten it"
    except TimeoutError:
        why = "a 'pattern' takes too long to match the schema's own names or values. Simplify it"
    raise RelayError(400, f"The schema in {param} cannot be enforced: {why}.", param=param)


def _rewrite(schema: Any, *, strict: bool) -> JsonObject:
    return write(conjunction([read(schema, strict=strict)]), strict=strict)


def _strictly(schema: Any) -> JsonObject:
    rewritten = _rewrite(schema, strict=True)
    if error := compile_error(rewritten):
        raise Unenforceable(f"{error}. Use fewer or simpler subschemas")
    return rewritten


def _loosely(schema: Any) -> JsonObject:
    try:
        rewritten = _rewrite(schema, strict=False)
    except Unsatisfiable:
        rewritten = _without_contradictions(schema)
    return _salvage(rewritten) if compile_error(rewritten) else rewritten


def _without_contradictions(schema: Any) -> JsonObject:
    """Let each required top-level property that allows no value take any."""
    required = schema.get("required") if isinstance(schema, dict) else None
    if not required or not SHAPES["required"].fits(required):
        return {"type": "object"}
    try:
        rewritten = _rewrite(schema | {"required": []}, strict=False)
    except Unsatisfiable:
        return {"type": "object"}
    if "properties" not in rewritten:
        return {"type": "object"}
    properties = {name: part for name, part in rewritten["properties"].items() if part != NOTHING}
    properties |= {name: {} for name in required if name not in properties}
    return rewritten | {"properties": properties, "required": required}


def _salvage(schema: JsonObject) -> JsonObject:
    """Keep each top-level property that compiles by itself, or else only the names."""
    properties = schema.get("properties")
    if not properties:
        return {"type": "object"}
    names = {"type": "object", "required": schema.get("required", []), "additionalProperties": False}
    free: JsonObject = {name: {} for name in [*properties, *names["required"]]}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    if len(properties) <= 32:
        kept = {name: part for name, part in properties.items() if not compile_error(part | definitions)}
        candidate = names | {"properties": free | kept} | definitions
        if not compile_error(candidate):
            return candidate
    candidate = names | {"properties": free}
    return {"type": "object"} if compile_error(candidate) else candidate
