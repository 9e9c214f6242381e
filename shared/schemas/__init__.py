"""Which JSON schemas can be enforced. The API and the worker ask the same code, so they agree."""

import json
from functools import lru_cache
from typing import Any

from shared.errors import RelayError
from shared.protocol.job import JsonObject
from shared.schemas.compiler import Unenforceable, compile_error
from shared.schemas.rewrite import rewrite

MAX_SCHEMA_CHARS = 256 * 1024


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
    try:
        return _enforceable(text, strict)
    except Unenforceable as error:
        raise RelayError(400, f"The schema in {param} cannot be enforced: {error}.", param=param) from None


@lru_cache(maxsize=512)
def _enforceable(text: str, strict: bool) -> JsonObject:
    schema = rewrite(json.loads(text), strict=strict)
    error = compile_error(schema)
    if error and strict:
        raise Unenforceable(error)
    return _salvage(schema) if error else schema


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
