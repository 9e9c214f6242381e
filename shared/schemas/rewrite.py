"""From a user's schema to one that llguidance compiles: read it, expand it, and write it out."""

import json
from typing import Any, NamedTuple

from shared.schemas.compiler import LONG_KEYWORD, Unenforceable, compile_afresh, compile_error
from shared.schemas.keywords import SHAPES, JsonObject, draft_of
from shared.schemas.node import conjunction
from shared.schemas.patterns.syntax import PatternError
from shared.schemas.reading import read
from shared.schemas.writing import NOTHING, Unsatisfiable, write

MAX_REWRITTEN_CHARS = 2 * 1024 * 1024


class Rewritten(NamedTuple):
    """One of the two. The schema is JSON text, which takes a tenth of the memory of its objects."""

    schema: str = ""
    refusal: str = ""


def rewrite(text: str, strict: bool) -> Rewritten:
    try:
        rewritten = json.dumps(_strictly(json.loads(text)) if strict else _loosely(json.loads(text)))
    except (Unenforceable, PatternError) as error:
        return Rewritten(refusal=str(error))
    except RecursionError:
        return Rewritten(refusal="its unions and references nest too deeply. Flatten it")
    except TimeoutError:
        return Rewritten(refusal="a 'pattern' is too slow on the schema's own names or values. Simplify it")
    if len(rewritten) > MAX_REWRITTEN_CHARS:
        why = f"it expands to more than the limit of {MAX_REWRITTEN_CHARS} characters"
        return Rewritten(refusal=f"{why}. Combine fewer unions and conditions")
    return Rewritten(rewritten)


def _rewrite(schema: Any, *, strict: bool, as_meant: bool = False) -> JsonObject:
    return write(conjunction([read(schema, strict=strict, as_meant=as_meant)]), strict=strict)


def _strictly(schema: Any) -> JsonObject:
    try:
        rewritten = _rewrite(schema, strict=True)
    except Unsatisfiable as refusal:
        # If the draft ignores a union's tags, every value fits all its branches. No author means that.
        if not (str(refusal).startswith("'oneOf'") and (draft_of(schema) or 2020) <= 7):
            raise
        rewritten = _rewrite(schema, strict=True, as_meant=True)
    if error := compile_afresh(rewritten):
        raise Unenforceable(f"{error}. Use fewer or simpler subschemas")
    return rewritten


def _loosely(schema: Any) -> JsonObject:
    try:
        rewritten = _rewrite(schema, strict=False)
    except Unsatisfiable:
        rewritten = _without_contradictions(schema)
    return _salvage(rewritten) if compile_afresh(rewritten) else rewritten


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
    root = {key: schema[key] for key in ("$defs", LONG_KEYWORD) if key in schema}
    if len(properties) <= 32:
        kept = {name: part for name, part in properties.items() if not compile_error(part | root)}
        candidate = names | {"properties": free | kept} | root
        if not compile_error(candidate):
            return candidate
    candidate = names | {"properties": free}
    return {"type": "object"} if compile_error(candidate) else candidate
