"""Parses a pattern, and respells it so that llguidance and `regex` read it as JavaScript does."""

import re
from collections.abc import Callable
from dataclasses import dataclass

MAX_NESTING = 64


class PatternError(Exception):
    """A pattern cannot be used. The message says why."""


@dataclass(frozen=True, eq=False)
class Token:
    """One character or class of them, an anchor, or a group of flags."""

    text: str


@dataclass(frozen=True, eq=False)
class Group:
    opening: str
    options: list[list["Part"]]


@dataclass(frozen=True, eq=False)
class Repeat:
    part: "Part"
    least: int
    most: int | None


Part = Token | Group | Repeat

LOOKAHEADS = ("(?=", "(?!")
_ESCAPE = (
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\[ux]\{[0-9a-fA-F]{1,6}\}"
    r"|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\[pP]\{[\w=:&^ -]{1,64}\}|\\[pP][A-Z]|\\c[A-Za-z]|\\."
)
_TOKEN = re.compile(
    r"(?P<flags>\(\?[ims-]+\))|(?P<open>\((?:\?(?:<?[=!]|P?<\w+>|[ims-]*:))?)"
    r"|(?P<repeat>(?:[*+?]|\{(?P<least>[0-9]+)(?P<comma>,?)(?P<most>[0-9]*)\})\??)"
    rf"|(?P<set>\[(?:\[:[a-z]{{4,6}}:\]|\\.|[^\]\\])*+\])|{_ESCAPE}|.",
    re.DOTALL,
)
_MEMBER = re.compile(rf"\[:[a-z]{{4,6}}:\]|{_ESCAPE}|.", re.DOTALL)
_CLASS_ESCAPE = re.compile(r"\\[dDsSwWpP]|\[:")
_SHORT_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v", "0": "\0"}
_ANCHORS = {"^": "^", "$": "$", r"\A": "^", r"\Z": "$", r"\z": "$"}
ANY_CHARACTER = r"[\s\S]"


def parse(pattern: str) -> Group:
    """The whole pattern, as a group with no opening."""
    groups = [Group("", [[]])]
    for token in _TOKEN.finditer(pattern):
        text, sequence = token[0], groups[-1].options[-1]
        if token["open"]:
            is_named = text.endswith(">")
            groups.append(Group("(" if is_named else text, [[]]))
            sequence.append(groups[-1])
            if len(groups) > MAX_NESTING:
                raise PatternError(f"its groups nest deeper than the limit of {MAX_NESTING}")
        elif text == ")":
            if len(groups) == 1:
                raise PatternError("it has a ) with no (")
            groups.pop()
        elif text == "|":
            groups[-1].options.append([])
        elif token["repeat"]:
            if not sequence or isinstance(sequence[-1], Repeat):
                raise PatternError(f"its {text} has nothing to repeat")
            sequence.append(Repeat(sequence.pop(), *_counts(token)))
        elif token["set"]:
            sequence.append(Token(_character_set(text)))
        else:
            sequence.append(Token(text if token["flags"] else _single(text)))
    if len(groups) > 1:
        raise PatternError("it has a ( with no )")
    return groups[0]


def _counts(token: re.Match[str]) -> tuple[int, int | None]:
    if not token["least"]:
        return _SHORT_REPEATS[token[0][0]]
    if max(len(token["least"]), len(token["most"])) > 9:
        raise PatternError("its repeats are over the limit on compile time")
    if token["most"]:
        return int(token["least"]), int(token["most"])
    return int(token["least"]), None if token["comma"] else int(token["least"])


def _single(text: str) -> str:
    if text in ("[", "\\"):
        raise PatternError(f"its {text} is not closed")
    if re.fullmatch(r"\\[bBk1-9]", text):
        raise PatternError(f"{text} is a word boundary or a backreference")
    if text in _ANCHORS:
        return _ANCHORS[text]
    return text if text == "." else _member(text)


def _member(text: str) -> str:
    return text if _CLASS_ESCAPE.match(text) else escape(_character(text))


def _character(text: str) -> str:
    if len(text) == 1:
        return text
    if len(text) == 2:
        return _CONTROLS.get(text[1], text[1])
    if text[1] == "c":
        return chr(ord(text[2]) % 32)
    codes = [int(digits, 16) for digits in re.findall("[0-9a-fA-F]+", text)]
    code = codes[0] if len(codes) == 1 else 0x10000 + (codes[0] - 0xD800) * 0x400 + codes[1] - 0xDC00
    if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        raise PatternError(f"{text} is not a character")
    return chr(code)


def _character_set(text: str) -> str:
    opening = "[^" if text.startswith("[^") else "["
    members = ["\b" if member == r"\b" else member for member in _MEMBER.findall(text[len(opening) : -1])]
    if not members:
        return ANY_CHARACTER if opening == "[^" else r"[^\s\S]"
    written, index = [], 0
    while index < len(members):
        three = members[index : index + 3]
        is_range = len(three) == 3 and three[1] == "-" and not any(map(_CLASS_ESCAPE.match, three))
        written.append(f"{_member(three[0])}-{_member(three[2])}" if is_range else _member(three[0]))
        index += 3 if is_range else 1
    return f"{opening}{''.join(written)}]"


def escape(text: str) -> str:
    """A pattern for exactly this text, inside a character set or outside."""
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character in r"\.+*?()|[]{}^$&~-":
        return f"\\{character}"
    return character if character.isprintable() or ord(character) > 0xFFFF else f"\\u{ord(character):04x}"


def spell(part: Part) -> str:
    match part:
        case Token(text):
            return text
        case Group(opening, options):
            body = "|".join("".join(map(spell, option)) for option in options)
            return f"{opening}{body})" if opening else body
        case Repeat(inner, least, most):
            short = [text for text, counts in _SHORT_REPEATS.items() if counts == (least, most)]
            counts = f"{least}" if least == most else f"{least},{'' if most is None else most}"
            return spell(inner) + (short[0] if short else f"{{{counts}}}")


def transformed(part: Part, change: Callable[[Part], Part]) -> Part:
    """With `change` applied to every part, the innermost first."""
    match part:
        case Group(opening, options):
            part = Group(opening, [[transformed(inner, change) for inner in option] for option in options])
        case Repeat(inner, least, most):
            part = Repeat(transformed(inner, change), least, most)
    return change(part)


def unrolled_size(part: Part) -> int:
    """The characters of the pattern, once the repeats that must be there are written out."""
    match part:
        case Token(text):
            return 1 + len(text) // 8
        case Group(_, options):
            return 1 + sum(unrolled_size(inner) for option in options for inner in option)
        case Repeat(inner, least, most):
            return unrolled_size(inner) * max(1, least + (least != most))


def shortest_match(part: Part) -> int:
    match part:
        case Token(text):
            return int(text not in _ANCHORS)
        case Group(_, options):
            return min(sum(map(shortest_match, option)) for option in options)
        case Repeat(inner, least, _):
            return shortest_match(inner) * least


def split_lookaheads(pattern: str) -> tuple[list[str], list[str]]:
    """Patterns that a string must match, and others that it must not, to match this one.

    A lookahead right after the `^` is a second pattern for the same string.
    """
    whole = parse(pattern)
    first, *others = whole.options
    if others or not first or spell(first[0]) != "^":
        return [spell(whole)], []
    found: dict[str, list[str]] = {opening: [] for opening in LOOKAHEADS}
    rest = first[1:]
    while rest and isinstance(ahead := rest[0], Group) and ahead.opening in LOOKAHEADS:
        found[ahead.opening].append("^" + spell(Group("(", ahead.options)))
        rest = rest[1:]
    return ["^" + spell(Group("", [rest])), *found["(?="]], found["(?!"]
