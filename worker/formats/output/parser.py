"""The one incremental parser: decides what is reasoning, text or a call, and holds back the undecided.

It reads bytes, so its result does not depend on how they are cut into tokens. Wherever it is `bound`,
a grammar vouches for those bytes, and the parser only has to find its way through them.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from worker.formats.families import Quotes, Tags
from worker.formats.grammar.tags import TagScanner, tags_scanner
from worker.formats.output.scanners import JsonScanner
from worker.formats.reply_format import Phase, Plan

# Blank lines and SentencePiece's space, but not the indentation of code.
_BEFORE_TEXT = re.compile(rb"\s*\n| (?! )|")


class Kind(Enum):
    REASONING = auto()
    TEXT = auto()
    ANSWER = auto()
    NAME = auto()
    ARGUMENTS = auto()
    STRAY = auto()
    """A marker out of place. It is dropped, and the token mask sees to it that none comes."""


class Part(NamedTuple):
    kind: Kind
    data: bytes
    offset: int
    """Where text or an answer begins among all the bytes fed."""


class Parser:
    def __init__(self, plan: Plan) -> None:
        self.phase = plan.start
        self.may_think = plan.may_think
        self.may_call = bool(plan.tools)
        self.held = b""
        self.bound: tuple[Phase, ...] = ()
        """The grammars of which one must hold. None does in free text."""
        self.entry: bytes | None = None
        """When `bound` has just begun: the bytes that its grammars have to start with."""
        self.scanner: JsonScanner | TagScanner | None = None
        self._plan = plan
        self._fed = 0
        self._parts: list[Part] = []
        self._must_call = plan.required
        self._fresh = plan.start is Phase.REASONING
        self._called = False
        if self.phase is Phase.GAP:
            channels = plan.family.channels
            self.held = channels.start.encode() if channels else b""  # The prompt ends with it.
            self._enter_gap()

    def resume(self, phase: Phase, *, may_think: bool, may_call: bool) -> None:
        """Stand in free text, to try out what a token would do there."""
        self._free(phase)
        self.held, self.may_think, self.may_call = b"", may_think, may_call

    def feed(self, data: bytes) -> list[Part]:
        self.held += data
        self._fed += len(data)
        self.entry = None
        self._parts = []
        while self.held and self._step():
            pass
        return self._parts

    def finish(self) -> list[Part]:
        """What was held back and turns out to be text, now that nothing follows."""
        self._parts = []
        if self.phase is Phase.GAP and not self.bound:
            self._begin_text(Phase.TEXT)
        elif self.phase is Phase.GAP and Phase.ANSWER in self.bound and not self._plan.family.channels:
            self._begin_text(Phase.ANSWER)
        if self.phase in (Phase.TEXT, Phase.PREAMBLE):
            self._emit(Kind.TEXT, len(self.held))
        elif self.phase is Phase.ANSWER:
            self._emit(Kind.ANSWER, len(self.held))
        elif self.phase is Phase.REASONING:
            self._emit(Kind.REASONING, len(self.held.rstrip()))
        return self._parts

    def _step(self) -> bool:
        """Settle some of what is held. False when the rest must wait."""
        phase = self.phase
        if phase is Phase.ANSWER:
            self._emit(Kind.ANSWER, len(self.held))
            return False
        if phase is Phase.CALLS:
            return self._arguments(self.scanner) if self.scanner else self._call_head()
        return self._gap() if phase is Phase.GAP else self._free_text()

    def _emit(self, kind: Kind, size: int) -> None:
        if size:
            self._parts.append(Part(kind, self.held[:size], self._fed - len(self.held)))
            self.held = self.held[size:]

    def _ways(self) -> tuple[Phase, ...]:
        """The parts that may follow a gap."""
        plan = self._plan
        ways = [Phase.REASONING] * self.may_think + [Phase.CALLS] * self.may_call
        if self._must_call:
            return tuple(ways)
        if plan.answer is not None:
            return (*ways, Phase.ANSWER)
        return (*ways, *[Phase.PREAMBLE] * bool(self.may_call and plan.family.channels), Phase.TEXT)

    def _bind(self, ways: tuple[Phase, ...]) -> None:
        if not self.bound:
            self.entry = self.held
        self.bound = ways

    def _free(self, phase: Phase) -> None:
        self.phase, self.bound, self.entry = phase, (), None

    def _enter_gap(self) -> None:
        self._free(Phase.GAP)
        if self._plan.binds_gaps:
            self._bind(self._ways())

    def _gap(self) -> bool:
        start = self.held.lstrip()
        if not start:
            return False
        undecided = []
        for way in self._ways():
            opener = self._plan.openers.get(way)
            if opener and (found := opener.match(start, partial=True)):
                if not found.partial:
                    self._open(way, start, found.end())
                    return True
                undecided.append(way)
        if not undecided:
            self._begin_text(Phase.TEXT if self._plan.answer is None else Phase.ANSWER)
        elif not self.bound and self._plan.text_markers.match(start):
            # A header that has begun with a marker cannot turn back into text.
            self.held = start
            self._bind(tuple(undecided))
        return not undecided

    def _open(self, way: Phase, start: bytes, header: int) -> None:
        self.may_think = False
        if way is Phase.CALLS:
            self.held = start
            self._begin_calls()
            return
        self.held = start[header:]
        if way is Phase.ANSWER:
            self._begin_text(way)
        else:
            self._free(way)
            self._fresh = True

    def _begin_text(self, phase: Phase) -> None:
        self.may_think = False
        if phase is Phase.ANSWER:
            self.phase, self.bound, self.held = phase, (phase,), self.held.lstrip()
        else:
            self._free(phase)
            self._fresh = True
            self._skip_framing()

    def _skip_framing(self) -> None:
        if self._fresh and self.held.strip():
            framing = _BEFORE_TEXT.match(self.held)
            thinking = self.phase is Phase.REASONING
            self.held = self.held.lstrip() if thinking or not framing else self.held[framing.end() :]
            self._fresh = False

    def _free_text(self) -> bool:
        if self._fresh:
            self._skip_framing()
            if self._fresh:
                return False
        thinking = self.phase is Phase.REASONING
        markers = self._plan.reasoning_markers if thinking else self._plan.text_markers
        found = markers.search(self.held, partial=True)
        size = found.start() if found else len(self.held)
        marker = found[0] if found and not found.partial else b""
        ends = bool(marker) and marker == self._closer()
        if (ends or not marker) and (thinking or self.may_call):
            size = len(self.held[:size].rstrip())  # Whitespace before a marker is framing.
        self._emit(Kind.REASONING if thinking else Kind.TEXT, size)
        if ends:
            self.held = self.held.lstrip()
            self._close(marker)
        elif marker:
            self._emit(Kind.STRAY, len(marker))
        return bool(marker)

    def _closer(self) -> bytes:
        family = self._plan.family
        if self.phase is Phase.REASONING and family.thinking:
            return family.thinking.close.encode()
        if self.phase is Phase.PREAMBLE and family.channels:
            return family.channels.end.encode()
        return family.calls.trigger.encode() if self.may_call else b""

    def _close(self, marker: bytes) -> None:
        if self.phase is Phase.TEXT:
            self._begin_calls()
            return
        self._must_call |= self.phase is Phase.PREAMBLE
        self.held = self.held[len(marker) :]
        self._enter_gap()

    def _begin_calls(self) -> None:
        self.phase = Phase.CALLS
        self._bind((Phase.CALLS,))

    def _call_head(self) -> bool:
        syntax = self._plan.family.calls
        if syntax.may_be_empty and not self._called:
            empty = (syntax.open + syntax.close).encode()
            if self.held.startswith(empty):
                self.held, self.may_call = self.held[len(empty) :], False
                self._free(Phase.TEXT)
                self._fresh = True
                return True
        head = self._plan.any_head.search(self.held)
        if not head:
            return False
        self._parts.append(Part(Kind.NAME, head["name"], 0))
        self.held, self._called = self.held[head.end() :], True
        if isinstance(syntax.arguments, Tags):
            self.scanner = tags_scanner(syntax.arguments, self._plan.tools[head["name"].decode()])
        else:
            self.scanner = JsonScanner(syntax.arguments.quote if isinstance(syntax.arguments, Quotes) else "")
        return True

    def _arguments(self, scanner: JsonScanner | TagScanner) -> bool:
        before = len(self.held)
        piece, self.held = scanner.step(self.held)
        if piece:
            self._parts.append(Part(Kind.ARGUMENTS, piece, 0))
        if scanner.done:
            self.scanner = None
        return bool(piece) or len(self.held) < before
