"""Steers and reads one choice of a chat."""

import codecs
import hashlib
from dataclasses import dataclass, field

import numpy as np

from shared.errors import RelayError
from shared.protocol.events import CallDelta, Delta, Finish, Logprob
from shared.protocol.job import Job, JsonObject
from worker.formats.grammar.validation import validate
from worker.formats.output.detokenizer import Text
from worker.formats.output.masks import Matchers, Rules
from worker.formats.output.parser import Kind, Parser, Part
from worker.formats.output.scanners import before_marker
from worker.formats.output.token_table import Mask
from worker.formats.output.unique import UniqueItems
from worker.formats.reply_format import Phase

_MAX_OPENING_WHITESPACE = 24
_Utf8 = codecs.getincrementaldecoder("utf-8")


@dataclass
class _Value:
    """JSON under a schema: the answer, or a call's arguments."""

    what: str
    schema: JsonObject
    unique: UniqueItems | None
    data: bytearray = field(default_factory=bytearray)

    def add(self, part: Part) -> list[tuple[int, bytes]]:
        """What to pass on of `part`, as pieces with their offsets."""
        pieces = [(part.offset, part.data)]
        if self.unique:
            pieces = [(offset, bytes([byte])) for offset, byte in self.unique.feed(part.data, part.offset)]
        for _, data in pieces:
            self.data += data
        return pieces


class ChatReader:
    def __init__(self, rules: Rules, job: Job, choice: int) -> None:
        self.reasoning_tokens = 0
        self._rules = rules
        self._lexicon = rules.lexicon
        self._id_seed = f"{job.id}/{choice}"
        self._budget = job.chat.reasoning_budget
        self._min_tokens = job.sampling.min_tokens
        self._ignore_eos = job.sampling.ignore_eos
        self._said = 0
        self._parser = Parser(rules.plan)
        self._text = Text([stop.encode() for stop in job.sampling.stop if stop])
        self._decoder = _Utf8("ignore")
        self._values: list[_Value] = []
        self._calls = 0
        self._matchers: Matchers | None = None
        self._follow_parser()

    def allowed(self) -> Mask:
        parser = self._parser
        if self._matchers:
            return self._matchers.mask(self._closer())
        if closing := self._closing():
            mask = np.zeros(len(self._lexicon.pieces), dtype=np.bool_)
            mask[closing] = True
            return mask
        held = parser.held.lstrip()
        # A model that may not end yet would often go on with blank lines up to the token limit.
        may_pause = self._text.visible or len(parser.held) - len(held) < _MAX_OPENING_WHITESPACE
        state = (parser.phase, parser.may_think, parser.may_call, held)
        return self._rules.free_mask(*state, self._may_end(), may_pause or parser.phase is Phase.REASONING)

    def forced(self) -> list[int]:
        return self._matchers.forced(self._closer()) if self._matchers else self._closing()

    def accept(self, token: int, logprob: Logprob | None, delta: Delta) -> None:
        if token in self._lexicon.end_tokens:
            self._end(delta)
            return
        parser, piece = self._parser, self._lexicon.pieces[token]
        if self._matchers:
            self._matchers.consume(token)
        if logprob:
            self._text.note(len(piece), logprob)
        before = parser.phase
        parts = parser.feed(piece)
        if parser.phase is Phase.TEXT:
            self._said += not piece.isspace()
        elif before is Phase.REASONING is parser.phase and not self._over_budget():
            self.reasoning_tokens += 1
        if parser.bound or self._matchers:
            self._follow_parser()
        self._deliver(parts, delta)
        if self._text.stop is None:
            self._text.release(delta, settled=not parser.held)
        else:
            self._finish("stop", delta)

    def cut(self, delta: Delta) -> None:
        self._deliver(self._parser.finish(), delta)
        self._finish("length", delta)

    def _follow_parser(self) -> None:
        parser = self._parser
        if not parser.bound:
            self._matchers = None
            return
        if parser.entry is not None or not self._matchers:
            self._matchers = Matchers(self._rules, parser.bound, parser.entry or b"")
        elif len(self._matchers.alive) > 1:
            self._matchers.keep(parser.bound)
        parser.bound = tuple(self._matchers.alive)

    def _closer(self) -> bytes:
        """What ends the string that is being written. An answer has no place for a marker at all."""
        if self._parser.phase is Phase.ANSWER:
            return b'"'
        return self._parser.scanner.closer if self._parser.scanner else b""

    def _over_budget(self) -> bool:
        return self._budget is not None and self.reasoning_tokens >= self._budget

    def _closing(self) -> list[int]:
        """The next token of the marker that ends the reasoning, once its budget is spent."""
        thinking = self._rules.plan.family.thinking
        if self._parser.phase is not Phase.REASONING or not thinking or not self._over_budget():
            return []
        held = self._parser.held
        begun = len(held) - len(before_marker(held, thinking.close.encode())[0])
        return self._lexicon.tokenizer.greedy_tokenize(thinking.close[begun:])[:1]

    def _may_end(self) -> bool:
        parser = self._parser
        if self._ignore_eos or parser.phase not in (Phase.TEXT, Phase.GAP):
            return False
        if self._min_tokens <= 1 and parser.held.strip():
            return True  # What is held would come out as text.
        return self._min_tokens <= 0 or (self._said >= self._min_tokens and self._text.visible)

    def _deliver(self, parts: list[Part], delta: Delta) -> None:
        for part in parts:
            if self._text.stop is not None:
                return
            if part.kind is Kind.TEXT:
                self._text.add(part.data, part.offset, stoppable=self._min_tokens <= max(self._said, 1))
            elif part.kind is Kind.REASONING:
                delta.reasoning += self._decoder.decode(part.data)
            elif part.kind is Kind.ANSWER:
                if not self._values:
                    self._begin_value("The answer", self._rules.plan.answer or {})
                for offset, data in self._values[-1].add(part):
                    self._text.add(data, offset, stoppable=False)
            elif part.kind is Kind.NAME:
                self._begin_call(part.data.decode(), delta)
            elif part.kind is Kind.ARGUMENTS:
                self._add_arguments(b"".join(data for _, data in self._values[-1].add(part)), delta)

    def _begin_value(self, what: str, schema: JsonObject) -> None:
        unique = UniqueItems(schema) if self._rules.has_unique_items else None
        self._values.append(_Value(what, schema, unique))

    def _begin_call(self, name: str, delta: Delta) -> None:
        self._text.flush(delta)
        self._decoder.reset()
        self._begin_value(f"The call to {name}", self._rules.plan.tools[name])
        digest = hashlib.sha256(f"{self._id_seed}/{self._calls}".encode()).hexdigest()
        delta.calls.append(CallDelta(self._calls, id=f"call_{digest[:24]}", name=name))
        self._calls += 1

    def _add_arguments(self, data: bytes, delta: Delta) -> None:
        if text := self._decoder.decode(data):
            if not delta.calls or delta.calls[-1].index != self._calls - 1:
                delta.calls.append(CallDelta(self._calls - 1))
            delta.calls[-1].arguments += text

    def _end(self, delta: Delta) -> None:
        if not (self._matchers.accepting() if self._matchers else self._may_end()):
            raise RelayError(500, "The model ended its reply before it was complete.")
        self._deliver(self._parser.finish(), delta)
        for value in self._values:
            validate(value.data.decode(errors="replace"), value.schema, value.what)
        self._finish("tool_calls" if self._calls else "stop", delta)

    def _finish(self, reason: Finish, delta: Delta) -> None:
        self._text.flush(delta)
        stop = self._text.stop
        delta.finish, delta.stop = (reason, None) if stop is None else ("stop", stop.decode())
