"""The one incremental parser: decides what is reasoning, text or a call, and holds back the undecided.

It reads bytes, so its result does not depend on how they are cut into tokens. While it has `active_grammars`,
the token mask guarantees that the bytes are valid, so the parser does not check them.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from worker.formats.families import Elements, Quotes, Tags
from worker.formats.grammar.elements import has_elements
from worker.formats.output.element_scanner import ElementScanner
from worker.formats.output.scanners import JsonScanner
from worker.formats.output.tag_scanner import TagScanner, tags_scanner
from worker.formats.reply_format import Phase, ReplyFormat

Scanner = JsonScanner | TagScanner | ElementScanner

# Stripped before text: blank lines and SentencePiece's leading space, but not the indentation of code.
_BEFORE_TEXT = re.compile(rb"\s*\n| (?! )|")


class Kind(Enum):
    REASONING = auto()
    TEXT = auto()
    ANSWER = auto()
    NAME = auto()
    ARGUMENTS = auto()
    STRAY = auto()
    """A delimiter out of place. The token mask bans tokens that would yield one, and the reader drops it."""


class Segment(NamedTuple):
    kind: Kind
    data: bytes
    offset: int
    """Where text or an answer begins among all the bytes fed."""


class Parser:
    def __init__(self, reply_format: ReplyFormat) -> None:
        self.phase = reply_format.start
        self.may_think = reply_format.may_think
        self.may_call = bool(reply_format.tools)
        self.has_text = reply_format.start is Phase.TEXT
        """Whether the answer has more than whitespace, and so may be closed."""
        self.held = b""
        self.active_grammars: tuple[Phase, ...] = ()
        """The phases of whose grammars the output must satisfy one. Empty in free text."""
        self.grammar_prefix: bytes | None = None
        """If the last `feed` activated grammars: the bytes already read that they must match first."""
        self.scanner: Scanner | None = None
        self._reply_format = reply_format
        self._fed = 0
        self._segments: list[Segment] = []
        self._must_call = reply_format.required
        self._at_start = reply_format.start is Phase.REASONING
        self._called = False
        if self.phase is Phase.GAP:
            channels = reply_format.family.channels
            self.held = channels.start.encode() if channels else b""  # The prompt ends with this header.
            self._enter_gap()
        elif self.phase is Phase.ANSWER:
            self._constrain((Phase.ANSWER,))

    def resume(self, phase: Phase, *, may_think: bool, may_call: bool, has_text: bool) -> None:
        """Put a scratch parser into free text, to find out what a candidate token would do there."""
        self._unconstrain(phase)
        self.held = b""
        self.may_think = may_think
        self.may_call = may_call
        self.has_text = has_text

    def feed(self, data: bytes) -> list[Segment]:
        self.held += data
        self._fed += len(data)
        self.grammar_prefix = None
        self._segments = []
        while self.held and self._step():
            pass
        return self._segments

    def finish(self, *, may_be_answer: bool = True) -> list[Segment]:
        """Release the held bytes. `may_be_answer` is False if the answer's grammar has rejected them."""
        self._segments = []
        if self.phase is Phase.GAP:
            if not self.active_grammars:
                self._begin_text(Phase.TEXT)
            elif (
                may_be_answer
                and Phase.ANSWER in self.active_grammars
                and not self._reply_format.family.channels
            ):
                self._begin_text(Phase.ANSWER)
        if self.phase in (Phase.TEXT, Phase.PREAMBLE):
            self._emit(Kind.TEXT, len(self.held))
        elif self.phase is Phase.ANSWER:
            self._emit(Kind.ANSWER, len(self.held))
        elif self.phase is Phase.REASONING:
            self._emit(Kind.REASONING, len(self.held.rstrip()))
        return self._segments

    def _step(self) -> bool:
        """Parse some of the held bytes. Returns False if the rest needs more input."""
        phase = self.phase
        if phase is Phase.ANSWER:
            self._emit(Kind.ANSWER, len(self.held))
            return False
        if phase is Phase.CALLS:
            return self._arguments(self.scanner) if self.scanner else self._call_head()
        return self._gap() if phase is Phase.GAP else self._free_text()

    def _emit(self, kind: Kind, size: int) -> None:
        if size:
            self.has_text = self.has_text or (kind is Kind.TEXT and bool(self.held[:size].strip()))
            self._segments.append(Segment(kind, self.held[:size], self._fed - len(self.held)))
            self.held = self.held[size:]

    def _next_phases(self) -> tuple[Phase, ...]:
        """The phases that may follow a gap."""
        phases = []
        if self.may_think:
            phases.append(Phase.REASONING)
        if self.may_call:
            phases.append(Phase.CALLS)
        if self._must_call:
            return tuple(phases)
        if self._reply_format.has_answer:
            return (*phases, Phase.ANSWER)
        channels = self._reply_format.family.channels
        if self.may_call and channels and channels.preamble:
            phases.append(Phase.PREAMBLE)
        return (*phases, Phase.TEXT)

    def _constrain(self, phases: tuple[Phase, ...]) -> None:
        if not self.active_grammars:
            self.grammar_prefix = self.held
        self.active_grammars = phases

    def _unconstrain(self, phase: Phase) -> None:
        self.phase = phase
        self.active_grammars = ()
        self.grammar_prefix = None

    def _enter_gap(self) -> None:
        self._unconstrain(Phase.GAP)
        if self._reply_format.constrains_gaps:
            self._constrain(self._next_phases())

    def _gap(self) -> bool:
        start = self.held.lstrip()
        if not start:
            return False
        undecided: list[Phase] = []
        for phase in self._next_phases():
            opener = self._reply_format.openers.get(phase)
            if opener and (found := opener.match(start, partial=True)):
                # Calls may begin as an answer does, and only free text can turn into calls later.
                if not found.partial and not (undecided and phase is Phase.ANSWER):
                    self._open(phase, start, found.end())
                    return True
                undecided.append(phase)
        if not undecided:
            self._begin_text(Phase.ANSWER if self._reply_format.has_answer else Phase.TEXT)
        elif not self.active_grammars and self._reply_format.text_delimiters.match(start):
            # A header that has begun with a delimiter cannot turn back into text.
            self.held = start
            self._constrain(tuple(undecided))
        return not undecided

    def _open(self, phase: Phase, start: bytes, header: int) -> None:
        self.may_think = False
        if phase is Phase.CALLS:
            self.held = start
            self._begin_calls()
            return
        self.held = start[header:]
        if phase is Phase.ANSWER:
            self._begin_text(phase)
        else:
            self._unconstrain(phase)
            self._at_start = True

    def _begin_text(self, phase: Phase) -> None:
        self.may_think = False
        if phase is Phase.ANSWER:
            self.phase = phase
            self.active_grammars = (phase,)
            if not self._reply_format.answer_keeps_space:
                self.held = self.held.lstrip()
        else:
            self._unconstrain(phase)
            self._at_start = True
            self._skip_framing()

    def _skip_framing(self) -> None:
        if self._at_start and self.held.strip():
            framing = _BEFORE_TEXT.match(self.held)
            thinking = self.phase is Phase.REASONING
            self.held = self.held.lstrip() if thinking or not framing else self.held[framing.end() :]
            self._at_start = False

    def _free_text(self) -> bool:
        if self._at_start:
            self._skip_framing()
            if self._at_start:
                return False
        thinking = self.phase is Phase.REASONING
        delimiters = (
            self._reply_format.reasoning_delimiters if thinking else self._reply_format.text_delimiters
        )
        found = delimiters.search(self.held, partial=True)
        size = found.start() if found else len(self.held)
        delimiter = found[0] if found and not found.partial else b""
        has_text = self.has_text or bool(self.held[:size].strip())
        ends = bool(delimiter) and delimiter == self._closer(has_text=has_text)
        if (ends or not delimiter) and (thinking or self.may_call or self._reply_format.family.closing):
            size = len(self.held[:size].rstrip())  # Whitespace before a delimiter is framing.
        self._emit(Kind.REASONING if thinking else Kind.TEXT, size)
        if ends:
            self.held = self.held.lstrip()
            self._close(delimiter)
        elif delimiter:
            self._emit(Kind.STRAY, len(delimiter))
        return bool(delimiter)

    def _closer(self, *, has_text: bool) -> bytes:
        family = self._reply_format.family
        if self.phase is Phase.REASONING and family.thinking:
            return family.thinking.close.encode()
        if self.phase is Phase.PREAMBLE and family.channels:
            return family.channels.end.encode()
        if family.closing:
            return family.closing.delimiter.encode() if self._after_text(has_text=has_text) else b""
        return family.calls.trigger.encode() if self.may_call else b""

    def _after_text(self, *, has_text: bool) -> tuple[Phase, ...]:
        """The grammars that can follow free text."""
        closing = self._reply_format.family.closing
        if closing is None:
            return (Phase.CALLS,)
        calls = (Phase.LATE_CALLS,) if self.may_call and closing.calls_open is not None else ()
        return (Phase.CLOSING, *calls) if closing.end and has_text else calls

    def _close(self, delimiter: bytes) -> None:
        if self.phase is Phase.TEXT:
            self.phase = Phase.CALLS
            self._constrain(self._after_text(has_text=self.has_text))
            return
        if self.phase is Phase.PREAMBLE:
            self._must_call = True
        self.held = self.held[len(delimiter) :]
        self._enter_gap()

    def _begin_calls(self) -> None:
        self.phase = Phase.CALLS
        self._constrain((Phase.CALLS,))

    def _call_head(self) -> bool:
        syntax = self._reply_format.family.calls
        if syntax.may_be_empty and not self._called:
            empty = (syntax.open + syntax.close).encode()
            if self.held.startswith(empty):
                self.held = self.held[len(empty) :]
                self.may_call = False
                self._unconstrain(Phase.TEXT)
                self._at_start = True
                return True
        head = self._reply_format.any_head.search(self.held)
        if not head:
            return False
        self._segments.append(Segment(Kind.NAME, head["name"], 0))
        self.held = self.held[head.end() :]
        self._called = True
        self.scanner = self._scanner_for(head["name"].decode())
        return True

    def _scanner_for(self, name: str) -> Scanner:
        schema, any_order = self._reply_format.tools[name], name in self._reply_format.any_order
        match self._reply_format.family.calls.arguments:
            case Tags() as tags:
                return tags_scanner(tags, schema, any_order=any_order)
            case Elements() as elements if has_elements(schema, any_order=any_order):
                return ElementScanner(elements, schema)
            case Quotes(quote):
                return JsonScanner(quote)
        return JsonScanner()

    def _arguments(self, scanner: Scanner) -> bool:
        before = len(self.held)
        piece, self.held = scanner.step(self.held)
        if piece:
            self._segments.append(Segment(Kind.ARGUMENTS, piece, 0))
        if scanner.done:
            self.scanner = None
        return bool(piece) or len(self.held) < before
