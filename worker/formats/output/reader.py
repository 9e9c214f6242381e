"""One choice of a chat or a constrained completion: masks its next token, and turns tokens into deltas."""

import codecs
import hashlib
from dataclasses import dataclass, field

import numpy as np

from shared.errors import RelayError
from shared.protocol.events import CallDelta, Delta, Logprob
from shared.protocol.job import Chat, Job, JsonObject
from worker.formats.grammar.validation import validate
from worker.formats.output.custom_input import CustomInput
from worker.formats.output.detokenizer import Detokenizer
from worker.formats.output.masks import CompiledGrammar, Lookahead, Matchers
from worker.formats.output.parser import Kind, Parser, Segment
from worker.formats.output.scanners import before_delimiter
from worker.formats.output.token_table import Mask
from worker.formats.output.unique import UniqueItems
from worker.formats.output.unique_keys import UniqueKeys
from worker.formats.reply_format import Phase

_MAX_OPENING_WHITESPACE = 24
_Utf8 = codecs.getincrementaldecoder("utf-8")


@dataclass
class _Value:
    """JSON under a schema: the answer, or a call's arguments."""

    what: str
    schema: JsonObject
    unique: UniqueItems | None
    unique_keys: UniqueKeys | None = None
    data: bytearray = field(default_factory=bytearray)

    def add(self, segment: Segment) -> list[tuple[int, bytes]]:
        """The bytes of `segment` to send, with their offsets. Repeats in a unique array are dropped."""
        if self.unique_keys:
            segment = segment._replace(data=self.unique_keys.feed(segment.data))
        pieces = [(segment.offset, segment.data)]
        if self.unique:
            pieces = [
                (offset, bytes([byte])) for offset, byte in self.unique.feed(segment.data, segment.offset)
            ]
        for _, data in pieces:
            self.data += data
        return pieces


class ChatReader:
    def __init__(self, grammar: CompiledGrammar, job: Job, choice: int) -> None:
        self.reasoning_tokens = 0
        self._grammar = grammar
        self._token_table = grammar.token_table
        self._id_seed = f"{job.id}/{choice}"
        self._budget = job.task.reasoning_budget if isinstance(job.task, Chat) else None
        self._parser = Parser(grammar.reply_format)
        self._text = Detokenizer(job.sampling)
        self._decoder = _Utf8("ignore")
        self._values: list[_Value] = []
        self._calls = 0
        self._matchers: Matchers | None = None
        self._input: CustomInput | None = None
        self._follow_parser()

    def allowed(self) -> Mask:
        parser = self._parser
        if self._matchers:
            mask = self._matchers.mask(self._closer())
            return self._input.narrow(mask) if self._input else mask
        if closing := self._end_of_reasoning():
            mask = np.zeros(len(self._token_table.pieces), dtype=np.bool_)
            mask[closing] = True
            return mask
        held = parser.held.lstrip()
        # A model that may not end yet would often go on with blank lines up to the token limit.
        leading_whitespace = len(parser.held) - len(held)
        may_pause = (
            self._text.visible
            or parser.phase is Phase.REASONING
            or leading_whitespace < _MAX_OPENING_WHITESPACE
        )
        return self._grammar.free_mask(
            parser.phase, parser.may_think, parser.may_call, parser.has_text, held, self._may_end(), may_pause
        )

    def forced(self) -> list[int]:
        return self._matchers.forced(self._closer()) if self._matchers else self._end_of_reasoning()

    def lookahead(self) -> Lookahead | None:
        return self._matchers.lookahead() if self._matchers else None

    def accept(self, token: int, logprob: Logprob | None, delta: Delta) -> None:
        if token in self._token_table.end_tokens:
            self._end(delta)
            return
        parser, piece = self._parser, self._token_table.pieces[token]
        if self._matchers:
            self._matchers.consume(token)
        if logprob:
            self._text.add_logprob(len(piece), logprob)
        was_reasoning = parser.phase is Phase.REASONING
        segments = parser.feed(piece)
        if parser.phase is Phase.TEXT and not piece.isspace():
            self._text.count_token()
        if was_reasoning and parser.phase is Phase.REASONING and not self._over_budget():
            self.reasoning_tokens += 1
        self._follow_parser()
        self._deliver(segments, delta)
        if self._input:
            self._input.feed(piece)
            if self._input.done:
                self._input = None
        self._text.release(delta, settled=not parser.held)

    def cut(self, delta: Delta) -> None:
        self._drain_parser(delta)
        self._text.finish("length", delta)

    def _drain_parser(self, delta: Delta) -> None:
        may_be_answer = self._matchers is not None and Phase.ANSWER in self._matchers.alive
        self._deliver(self._parser.finish(may_be_answer=may_be_answer), delta)

    def _follow_parser(self) -> None:
        """Start, narrow or drop the grammar matchers to suit the phase that the parser has reached."""
        parser = self._parser
        if not parser.active_grammars:
            self._matchers = None
            return
        if parser.grammar_prefix is not None or not self._matchers:
            self._matchers = Matchers(self._grammar, parser.active_grammars, parser.grammar_prefix or b"")
        elif len(self._matchers.alive) > 1:
            self._matchers.keep(parser.active_grammars)

    def _closer(self) -> bytes:
        """The bytes that end the current string. A JSON answer can hold a delimiter only inside a string."""
        if self._parser.phase is Phase.ANSWER:
            return b'"'
        return self._parser.scanner.closer if self._parser.scanner else b""

    def _over_budget(self) -> bool:
        return self._budget is not None and self.reasoning_tokens >= self._budget

    def _end_of_reasoning(self) -> list[int]:
        """The next token of the delimiter that ends the reasoning, once its budget is spent."""
        thinking = self._grammar.reply_format.family.thinking
        if self._parser.phase is not Phase.REASONING or not thinking or not self._over_budget():
            return []
        held = self._parser.held
        begun = len(held) - len(before_delimiter(held, thinking.close.encode())[0])
        return self._token_table.tokenizer.greedy_tokenize(thinking.close[begun:])[:1]

    def _may_end(self) -> bool:
        parser = self._parser
        if parser.phase not in (Phase.TEXT, Phase.GAP):
            return False
        return self._text.may_end(needs_text=True, text_held=bool(parser.held.strip()))

    def _deliver(self, segments: list[Segment], delta: Delta) -> None:
        for segment in segments:
            if self._text.stop is not None:
                return
            if segment.kind is Kind.TEXT:
                self._text.add(segment.data, segment.offset)
            elif segment.kind is Kind.REASONING:
                delta.reasoning += self._decoder.decode(segment.data)
            elif segment.kind is Kind.ANSWER and self._grammar.reply_format.answer is None:
                self._text.add(segment.data, segment.offset, stoppable=False)
            elif segment.kind is Kind.ANSWER:
                if not self._values:
                    self._begin_value("The answer", self._grammar.reply_format.answer or {})
                for offset, data in self._values[-1].add(segment):
                    self._text.add(data, offset, stoppable=False)
            elif segment.kind is Kind.NAME:
                self._begin_call(segment.data.decode(), delta)
            elif segment.kind is Kind.ARGUMENTS:
                self._add_arguments(b"".join(data for _, data in self._values[-1].add(segment)), delta)

    def _begin_value(self, what: str, schema: JsonObject, unique_keys: UniqueKeys | None = None) -> None:
        unique = UniqueItems(schema) if self._grammar.has_unique_items else None
        self._values.append(_Value(what, schema, unique, unique_keys))

    def _begin_call(self, name: str, delta: Delta) -> None:
        self._text.flush(delta)
        self._decoder.reset()
        reply_format = self._grammar.reply_format
        unique_keys = UniqueKeys() if name in reply_format.any_order else None
        self._begin_value(f"The call to {name}", reply_format.tools[name], unique_keys)
        if matcher := self._grammar.inputs.get(name):
            self._input = CustomInput(matcher, reply_format.family.calls, self._token_table)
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
        self._drain_parser(delta)
        for value in self._values:
            validate(value.data.decode(errors="replace"), value.schema, value.what)
        self._text.finish("tool_calls" if self._calls else "stop", delta)
