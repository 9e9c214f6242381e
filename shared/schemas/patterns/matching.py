"""Tests a string against a pattern, in bounded time and memory."""

import regex

from shared.limits.budget import checkpoint, remaining_s
from shared.limits.sized_cache import SizedCache
from shared.schemas.compiler import compile_error
from shared.schemas.patterns.syntax import (
    Group,
    Part,
    PatternError,
    Repeat,
    Token,
    parse,
    spell,
    transformed,
    unrolled_size,
)

MATCH_TIMEOUT_S = 0.5
MAX_UNROLLED_SIZE = 400_000
# `regex` writes out counted repeats when it compiles, at about this many bytes for each character.
_BYTES_PER_CHARACTER = 300

_AS_JAVASCRIPT = regex.UNICODE | regex.VERSION1  # Version 1 takes a set within a set.
_SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_JAVASCRIPT_CLASSES = {r"\d": "[0-9]", r"\w": "[A-Za-z0-9_]", r"\s": f"[{_SPACES}]"}
_JAVASCRIPT_CLASSES |= {name.upper(): f"[^{members[1:]}" for name, members in _JAVASCRIPT_CLASSES.items()}
_JAVASCRIPT_LINES = {".": r"[^\n\r\u2028\u2029]", "$": r"\Z"}
_LINE_FLAGS = regex.compile(r"\(\?i?[ms]")

_compiled: SizedCache[regex.Pattern[str]] = SizedCache(16 * 2**20)


def matches(pattern: str, text: str) -> bool:
    """As JavaScript reads the pattern, which is what JSON Schema asks for."""
    return matches_as(pattern, text, _AS_JAVASCRIPT)


def may_match(pattern: str, text: str) -> bool:
    """In any reading. JavaScript, Python and llguidance differ on line breaks, and beyond ASCII."""
    return any(matches_as(pattern, text, reading) for reading in (_AS_JAVASCRIPT, regex.ASCII, regex.UNICODE))


def matches_as(pattern: str, text: str, reading: int) -> bool:
    compiled = _compile(pattern, reading)
    try:
        return bool(compiled.search(text, timeout=min(MATCH_TIMEOUT_S, max(remaining_s(), 0) + 0.01)))
    finally:
        checkpoint()


def check_pattern(pattern: str) -> None:
    """Raise PatternError unless strings of this pattern can be both generated and checked."""
    whole = parse(pattern)
    _checked_size(whole)
    # A fault does not depend on the counts, and writing them out can take a hundred megabytes.
    _compile(spell(transformed(whole, _uncounted)), regex.ASCII)
    error = compile_error({"type": ["string", "null"], "pattern": pattern})
    if error:
        raise PatternError("it has a lookaround that is not right after the ^" if "look-" in error else error)


def _compile(pattern: str, reading: int) -> regex.Pattern[str]:
    def make() -> tuple[regex.Pattern[str], int]:
        checkpoint()
        whole = parse(pattern)
        size = _checked_size(whole)
        source = _as_javascript(whole, pattern) if reading == _AS_JAVASCRIPT else pattern
        try:
            compiled = regex.compile(source, reading, cache_pattern=False)
        except (regex.error, RecursionError) as error:
            raise PatternError(str(error)) from None
        finally:
            regex.purge()  # It remembers the text of every pattern, cached or not.
        return compiled, size * _BYTES_PER_CHARACTER + len(pattern) + 2000

    return _compiled.get((pattern, reading), make)


def _checked_size(whole: Group) -> int:
    if (size := unrolled_size(whole)) > MAX_UNROLLED_SIZE:
        raise PatternError(f"with its repeats written out it is over the limit of {MAX_UNROLLED_SIZE}")
    return size


def _uncounted(part: Part) -> Part:
    return Repeat(part.part, 0, None) if isinstance(part, Repeat) else part


def _as_javascript(whole: Group, pattern: str) -> str:
    lines = {} if _LINE_FLAGS.search(pattern) else _JAVASCRIPT_LINES

    def respell(part: Part) -> Part:
        if not isinstance(part, Token):
            return part
        text = regex.sub(r"\\.", lambda found: _JAVASCRIPT_CLASSES.get(found[0], found[0]), part.text)
        return Token(lines.get(text, text))

    return spell(transformed(whole, respell))
