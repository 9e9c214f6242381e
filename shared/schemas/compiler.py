"""Hands a rewritten schema to llguidance."""

import json
import re

from llguidance import LLMatcher, LLParserLimits

from shared.protocol.job import JsonObject

OWN_KEYWORD = "x-llamarelay"
"""Holds what llguidance cannot enforce, and the worker does: `{"uniqueItems": true}`."""

# Fixed separators leave the model no choice between values, so jump-forward can skip all of it.
_FIXED = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_SPACED = {"whitespace_pattern": r"[ \t\n]{1,40}"}


class Unenforceable(Exception):
    """A schema cannot be enforced. The message names the keyword or the limit."""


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
    return explain(LLMatcher.validate_grammar(f"start: {json_rule(schema)}", limits=limits()))


def explain(error: str) -> str:
    """llguidance's message without its quotation of the grammar, or advice on its own options."""
    error = re.split(r"\n +\d+ \| |\. Enable '", error)[0]
    error = " ".join(error.rpartition("failed to compile JSON schema: ")[2].split())[:300]
    if re.search("fuel|too (big|large|many|complex)", error):
        return f"it is over the limit on compile time ({error})"
    return error
