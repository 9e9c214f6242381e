"""Which JSON schemas can be enforced. The API and the worker ask the same code, so they agree."""

import json
from hashlib import sha256
from typing import Any

from shared.errors import RelayError
from shared.limits import sandbox
from shared.limits.budget import OverBudget, budgeted, charge
from shared.limits.sized_cache import SizedCache
from shared.schemas.compiler import grammar_error
from shared.schemas.keywords import JsonObject
from shared.schemas.rewrite import Rewritten, rewrite

MAX_SCHEMA_CHARS = 256 * 1024
# A worker holds a request's schemas as objects and as a grammar, so their size counts like time.
_COST_S_PER_CHAR = 0.3e-6
_GRAMMAR_BYTES_PER_CHAR = 20
_GRAMMAR_BYTES_PER_S = 100e6

_rewritten: SizedCache[sandbox.Done[Rewritten]] = SizedCache(16 * 2**20)


def check_schema(schema: Any, *, param: str, strict: bool) -> None:
    """Refuse what cannot be enforced. A schema that is not `strict` only has to fit the limits."""
    _rewrite(schema, param, strict)


def enforceable(schema: Any, *, param: str, strict: bool) -> JsonObject:
    """The schema in the form that we compile.

    It is draft 2020-12, and its references all point into its own `$defs`. If `strict`, each value that
    it allows satisfies `schema`.
    """
    rewritten: JsonObject = json.loads(_rewrite(schema, param, strict))
    return rewritten


def try_grammar(grammar: str, parts: int = 1) -> int:
    """Refuse a grammar that is too costly to compile in this process. Returns about the bytes it takes."""
    with budgeted():
        cpu_s = sandbox.call(grammar_error, grammar, parts).cpu_s
        charge(cpu_s)
    return int(len(grammar) * _GRAMMAR_BYTES_PER_CHAR + cpu_s * _GRAMMAR_BYTES_PER_S)


def _rewrite(schema: Any, param: str, strict: bool) -> str:
    text = _as_text(schema, param)

    def make() -> tuple[sandbox.Done[Rewritten], int]:
        done = sandbox.call(rewrite, text, strict)
        return done, sum(map(len, done.result))

    try:
        with budgeted():
            result, cpu_s = _rewritten.get((sha256(text.encode()).digest(), strict), make)
            # A cached schema costs what it did at first. Otherwise any request would pass if sent often.
            charge(max(cpu_s, len(result.schema) * _COST_S_PER_CHAR))
    except OverBudget as error:
        error.param = param
        raise
    if result.refusal:
        raise RelayError(400, f"The schema in {param} cannot be enforced: {result.refusal}.", param=param)
    return result.schema


def _as_text(schema: Any, param: str) -> str:
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
        text.encode()
    except (ValueError, RecursionError) as error:
        raise RelayError(400, f"The schema in {param} is not valid JSON.", param=param) from error
    if len(text) > MAX_SCHEMA_CHARS:
        message = f"The schema in {param} has {len(text)} characters. The limit is {MAX_SCHEMA_CHARS}."
        raise RelayError(400, message, param=param)
    return text
