"""Checks a finished value against its schema, so that a fault in a grammar is an error, not an answer."""

import json
import math
from collections.abc import Iterator
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from shared.errors import RelayError
from shared.limits.budget import checkpoint
from shared.limits.cpu_clock import cpu_time
from shared.protocol.job import JsonObject
from shared.schemas.compiler import OWN_KEYWORD
from shared.schemas.patterns.matching import may_match

Errors = Iterator[ValidationError]


TIME_LIMIT_S = 2.0
_deadline: ContextVar[float] = ContextVar("deadline")


def _reference(validator: Any, reference: str, value: Any, schema: JsonObject) -> Errors:
    """Only references can make the work grow exponentially, so this is where the clock is read."""
    checkpoint()
    if cpu_time() > _deadline.get():
        raise TimeoutError
    yield from Draft202012Validator.VALIDATORS["$ref"](validator, reference, value, schema)


def _any_of(validator: Any, branches: list[JsonObject], value: Any, _schema: JsonObject) -> Errors:
    """Stops at a branch's first error. Listing them all is exponential in a recursive union."""
    checkpoint()
    if all(next(validator.descend(value, branch), None) for branch in branches):
        yield ValidationError("no branch fits")


def _pattern(_validator: Any, pattern: str, value: Any, _schema: JsonObject) -> Errors:
    if isinstance(value, str) and not may_match(pattern, value):
        yield ValidationError("no match")


def _other_properties(validator: Any, _keyword: Any, value: Any, schema: JsonObject) -> Errors:
    """jsonschema would match the keys with `re`, which has no time limit."""
    patterns = schema.get("patternProperties", {})
    for key, item in value.items() if isinstance(value, dict) else ():
        parts = [part for pattern, part in patterns.items() if may_match(pattern, key)]
        if not parts and key not in schema.get("properties", {}):
            parts = [schema.get("additionalProperties", True)]
        for part in parts:
            yield from validator.descend(item, part, path=key)


def _multiple_of(validator: Any, step: float, value: Any, _schema: JsonObject) -> Errors:
    if validator.is_type(value, "number") and not _is_multiple(value, Fraction(str(step))):
        yield ValidationError("not a multiple")


def _is_multiple(value: float, step: Fraction) -> bool:
    """A double may have lost the last digits that were written. It only has to be a multiple's nearest."""
    if isinstance(value, int):
        return not value % step
    return math.isfinite(value) and float(round(Fraction(value) / step) * step) == value


def _own_keyword(validator: Any, keywords: JsonObject, value: Any, _schema: JsonObject) -> Errors:
    yield from validator.descend(value, keywords)


_Validator: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "$ref": _reference,
        "anyOf": _any_of,
        "pattern": _pattern,
        "patternProperties": _other_properties,
        "additionalProperties": _other_properties,
        "multipleOf": _multiple_of,
        OWN_KEYWORD: _own_keyword,
    },
)


def _first_error(value: Any, schema: JsonObject) -> ValidationError | None:
    _deadline.set(cpu_time() + TIME_LIMIT_S)
    return next(_Validator(schema).iter_errors(value), None)


def fits(value: Any, schema: JsonObject) -> bool:
    try:
        return _first_error(value, schema) is None
    except (ValueError, OverflowError, RecursionError, TimeoutError):
        return False


def validate(text: str, schema: JsonObject, what: str) -> None:
    """`schema` is a rewritten one, so it has no remote reference. The message quotes none of `text`."""
    try:
        error = _first_error(json.loads(text), schema)
    except (ValueError, OverflowError, RecursionError, TimeoutError) as failure:
        raise RelayError(500, f"{what} could not be checked against its schema.") from failure
    if error:
        raise RelayError(500, f"{what} does not satisfy '{error.validator}' in its schema.")
