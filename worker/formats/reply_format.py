"""What a reply may be made of. Grammar and parser both follow the one ReplyFormat."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import regex

from shared.protocol.job import JsonObject
from worker.formats.families import ID, INDEX, NAME, Elements, Family, Keywords, Tags

_BLANK_LINE = r"[ \n]{0,2}"


class Phase(Enum):
    GAP = auto()
    """Between phases, while it is not yet known which comes next."""
    REASONING = auto()
    TEXT = auto()
    PREAMBLE = auto()
    """Text that a call must follow."""
    ANSWER = auto()
    """Text under a schema or a grammar."""
    CALLS = auto()
    CLOSING = auto()
    """What a family's `closing` puts between text and the end token. Parsed as CALLS, with no call."""
    LATE_CALLS = auto()
    """Calls after text, as a family's `closing` opens them. Parsed as CALLS."""


def literal(text: str) -> str:
    """A pattern for `text` that both Python and llguidance read."""
    escaped = re.sub(r"[\\.+*?()|\[\]{}^$/]", r"\\\g<0>", text)
    return re.sub(r"[\x00-\x1f\x7f]", lambda control: f"\\x{ord(control[0]):02x}", escaped)


def with_placeholders(text: str) -> str:
    """A pattern for part of a call, in which NAME is still to be replaced."""
    return literal(text).replace(ID, "[0-9A-Za-z_.:-]{1,64}").replace(INDEX, "[0-9]{1,4}")


@dataclass(frozen=True, eq=False)
class ReplyFormat:
    family: Family
    tools: dict[str, JsonObject]
    """The enforceable schema of each tool that may be called."""
    answer: JsonObject | None = None
    required: bool = False
    parallel: bool = True
    start: Phase = Phase.GAP
    may_think: bool = False
    spaced: bool = True
    any_order: frozenset[str] = frozenset()
    """The tools whose arguments may come in any order."""
    input_grammars: dict[str, str] = field(default_factory=dict)
    """For each custom tool that has a grammar, that grammar in Lark."""
    answer_grammar: str | None = None
    """A grammar in Lark, in place of the schema in `answer`."""
    answer_keeps_space: bool = False
    """The answer's grammar can begin with whitespace, so none before the answer is framing."""

    @property
    def has_answer(self) -> bool:
        return self.answer is not None or self.answer_grammar is not None

    @cached_property
    def lead(self) -> str:
        """The pattern for what comes between two phases."""
        if channels := self.family.channels:
            return literal(channels.start) or _BLANK_LINE
        thinks = self.may_think or self.start is Phase.REASONING
        return _BLANK_LINE if thinks or (self.family.thinking and not self.spaced) else ""

    @cached_property
    def constrains_gaps(self) -> bool:
        """Whether a grammar applies in gaps, because the reply may not simply start with free text."""
        return self.required or self.has_answer or self.family.channels is not None

    def head(self, name_pattern: str) -> str:
        calls = self.family.calls
        return (calls.head_pattern or with_placeholders(calls.head)).replace(NAME, name_pattern)

    @cached_property
    def any_head(self) -> regex.Pattern[bytes]:
        """Finds a call's head, and captures the tool's name."""
        names = "|".join(map(literal, sorted(self.tools, key=len, reverse=True))) or "(?!)"
        # A name at the very end of a head could still grow into a longer one.
        ahead = f"(?=[{literal(self._after_head)}])" if self.family.calls.head.endswith(NAME) else ""
        return regex.compile((self.head(f"(?P<name>{names})") + ahead).encode())

    @property
    def _after_head(self) -> str:
        """The characters that can follow a head."""
        calls = self.family.calls
        if isinstance(calls.arguments, Tags):
            return "{" + calls.arguments.key_open[0] + calls.tail[:1]
        if isinstance(calls.arguments, Elements):
            return "{" + calls.arguments.open[0] + calls.tail[:1]
        return "(" if isinstance(calls.arguments, Keywords) else "{"

    @cached_property
    def bare_start(self) -> regex.Pattern[bytes]:
        """Matches the start of calls that have no trigger."""
        return regex.compile(literal(self.family.calls.open).encode() + self.any_head.pattern)

    @cached_property
    def openers(self) -> dict[Phase, regex.Pattern[bytes]]:
        """How each phase begins, at the start of a gap."""
        family, calls = self.family, self.family.calls
        ways = [literal(calls.trigger)] if calls.trigger else []
        if calls.bare:
            ways.append(self.bare_start.pattern.decode())
        patterns = {Phase.CALLS: "|".join(ways)}
        if family.thinking:
            patterns[Phase.REASONING] = literal(family.thinking.open)
        if channels := family.channels:
            patterns[Phase.PREAMBLE] = literal(channels.preamble) or "(?!)"
            patterns[Phase.TEXT] = patterns[Phase.ANSWER] = channels.answer_pattern
        lead = literal(channels.start.lstrip()) if channels else ""
        return {phase: regex.compile(f"{lead}(?:{pattern})".encode()) for phase, pattern in patterns.items()}

    @cached_property
    def text_delimiters(self) -> regex.Pattern[bytes]:
        return _any_of(delimiters_of(self.family))

    @cached_property
    def reasoning_delimiters(self) -> regex.Pattern[bytes]:
        """Reasoning may quote a call, so only the reasoning's own delimiters count inside it."""
        thinking, delimiters = self.family.thinking, delimiters_of(self.family)
        frame = thinking.open + thinking.close if thinking else ""
        return _any_of([delimiter for delimiter in delimiters if self.family.channels or delimiter in frame])


def delimiters_of(family: Family) -> list[str]:
    delimiters = list(family.delimiters)
    if thinking := family.thinking:
        # An opener that holds a listed delimiter is a header, not a delimiter of its own.
        delimiters += [
            m for m in (thinking.open, thinking.close) if not any(known in m for known in delimiters)
        ]
    return delimiters


def _any_of(delimiters: list[str]) -> regex.Pattern[bytes]:
    return regex.compile(("|".join(map(literal, delimiters)) or "(?!)").encode())
