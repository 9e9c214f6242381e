"""Tests a string against a pattern, in bounded time and memory."""

import regex

from shared.budget import checkpoint, remaining_s
from shared.schemas.cache import SizedCache
from shared.schemas.compiler import compile_error
from shared.schemas.patterns.syntax import PatternError, parse, unrolled_size

MATCH_TIMEOUT_S = 0.5
MAX_UNROLLED_SIZE = 20_000
# `regex` writes out counted repeats when it compiles, at up to this many bytes for each character.
_BYTES_PER_CHARACTER = 300

_compiled: SizedCache[regex.Pattern[str]] = SizedCache(16 * 2**20)


def matches(pattern: str, text: str) -> bool:
    """JSON Schema's `\\w` and `\\d` are ASCII, but its `\\s` is not, so either reading counts."""
    return any(matches_as(pattern, text, reading) for reading in (regex.ASCII, regex.UNICODE))


def matches_as(pattern: str, text: str, reading: int) -> bool:
    compiled = _compile(pattern, reading)
    try:
        return bool(compiled.search(text, timeout=min(MATCH_TIMEOUT_S, max(remaining_s(), 0) + 0.01)))
    finally:
        checkpoint()


def _compile(pattern: str, reading: int) -> regex.Pattern[str]:
    def make() -> tuple[regex.Pattern[str], int]:
        checkpoint()
        size = unrolled_size(parse(pattern))
        if size > MAX_UNROLLED_SIZE:
            raise PatternError(f"with its repeats written out it is over the limit of {MAX_UNROLLED_SIZE}")
        try:
            compiled = regex.compile(pattern, reading, cache_pattern=False)
        except (regex.error, RecursionError) as error:
            raise PatternError(str(error)) from None
        finally:
            regex.purge()  # It remembers the text of every pattern, cached or not.
        return compiled, size * _BYTES_PER_CHARACTER + len(pattern) + 2000

    return _compiled.get((pattern, reading), make)


def check_pattern(pattern: str) -> None:
    """Raise PatternError unless strings of this pattern can be both generated and checked."""
    _compile(pattern, regex.ASCII)
    error = compile_error({"type": ["string", "null"], "pattern": pattern})
    if error:
        raise PatternError("it has a lookaround that is not right after the ^" if "look-" in error else error)
