"""Hands a rewritten schema to llguidance."""

import json
import re
from decimal import Decimal
from hashlib import sha256
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from shared.limits.budget import checkpoint
from shared.limits.sized_cache import SizedCache
from shared.schemas.keywords import JsonObject

LARGEST_EXACT = 2**53 - 1

OWN_KEYWORD = "x-llamarelay"
"""Holds what llguidance cannot enforce, and the worker does: `{"uniqueItems": true}`."""
LONG_KEYWORD = "x-llamarelay-long"
"""Marks, at the root, a schema that may force more text than llguidance should compute in one go."""

# Fixed separators leave the model no choice between values, so jump-forward can skip all of it.
_FIXED = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_SPACED = {"whitespace_pattern": r"[ \t\n]{1,40}"}

_errors: SizedCache[str] = SizedCache(2 * 2**20)


class Unenforceable(Exception):
    """A schema cannot be enforced. The message names the keyword, its path and what to change."""


def json_rule(schema: JsonObject, *, any_spacing: bool = False) -> str:
    """The body of a Lark rule that matches the schema's values."""
    options = (_SPACED if any_spacing else _FIXED) | {"json_allow_general_unicode_escapes": True}
    return "%json " + json.dumps(schema | {"x-guidance": options})


def limits(parts: int = 1) -> LLParserLimits:
    """Bounds on the work of compiling, for a grammar that joins `parts` schemas."""
    return LLParserLimits(
        initial_lexer_fuel=1_000_000 * parts,
        max_grammar_size=500_000 * parts,
        max_items_in_row=20_000,
        step_max_items=500_000,
        step_lexer_fuel=2_000_000,
        verbose_errors=False,
    )


def compile_error(schema: JsonObject) -> str:
    """Why the schema does not compile, or nothing."""

    def make() -> tuple[str, int]:
        error = compile_afresh(schema)
        return error, len(error)

    return _errors.get(sha256(json.dumps(schema).encode()).digest(), make)


def compile_afresh(schema: JsonObject) -> str:
    """Like `compile_error`, but it takes the time that a worker's compiling will."""
    return grammar_error(f"start: {json_rule(schema)}")


def grammar_error(grammar: str, parts: int = 1) -> str:
    checkpoint()
    return explain(LLMatcher.validate_grammar(grammar, limits=limits(parts)))


def allows_nothing(schema: JsonObject) -> bool:
    """Whether llguidance can prove that no value satisfies the schema."""
    return compile_error(schema).startswith("Unsatisfiable")


def strings_within(schema: JsonObject, texts: list[str]) -> set[str]:
    """Those of the texts that the schema's grammar could write."""
    matcher = LLMatcher(LLTokenizer("byte"), f"start: {json_rule(schema)}", log_level=0, limits=limits())
    found = set()
    for text in texts:
        checkpoint()
        written = list(json.dumps(text, ensure_ascii=False).encode())
        if matcher.validate_tokens(written) == len(written):
            found.add(text)
    return found


def is_written_exactly(value: Any) -> bool:
    """llguidance reads a fixed integer as a double. It writes that as an int64, or else as Python would."""
    if isinstance(value, dict | list):
        return all(map(is_written_exactly, value.values() if isinstance(value, dict) else value))
    if not isinstance(value, int):
        return True
    double = float(Decimal(value))
    return value == (double if abs(value) < 2**63 else Decimal(repr(double)))


def is_over_limit(error: str) -> bool:
    """Whether llguidance gave up, rather than found a fault."""
    return bool(re.search(r"fuel|too (big|large|many|complex)|max is \d", error, re.IGNORECASE))


def explain(error: str) -> str:
    """llguidance's message without its quotation of the grammar, or advice on its own options."""
    error = re.split(r"\n +\d+ \| |\. Enable '", error)[0]
    error = " ".join(error.rpartition("failed to compile JSON schema: ")[2].split())[:300]
    if is_over_limit(error):
        return f"it is over the limit on compile time ({error})"
    return error
