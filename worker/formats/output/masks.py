"""Which tokens may come next. llguidance masks constrained output, and free text has cached masks."""

from functools import lru_cache

import numpy as np
from llguidance import LLMatcher

from shared.errors import RelayError
from shared.schemas.compiler import explain, limits
from worker.formats.grammar.build import grammars
from worker.formats.output.parser import Kind, Parser
from worker.formats.output.token_table import Mask, TokenTable
from worker.formats.output.unique import has_unique_items
from worker.formats.reply_format import Phase, ReplyFormat


class CompiledGrammar:
    """The matchers of a ReplyFormat. Requests of one shape share it, so it holds no sequence's state."""

    def __init__(self, reply_format: ReplyFormat, token_table: TokenTable) -> None:
        self.reply_format = reply_format
        self.token_table = token_table
        self._matchers = {
            phase: self._compile(phase, source) for phase, source in grammars(reply_format).items()
        }
        self.has_unique_items = any(
            map(has_unique_items, [reply_format.answer or {}, *reply_format.tools.values()])
        )
        self.free_mask = lru_cache(maxsize=64)(self._free_mask)

    def _compile(self, phase: Phase, source: str) -> LLMatcher:
        # Each schema already passed the limits as JSON. Scale them so that no other syntax runs out of fuel.
        scale = 2 * len(self.reply_format.tools) + 32
        matcher = LLMatcher(self.token_table.tokenizer, source, log_level=0, limits=limits(scale))
        if matcher.is_error():
            param = "tools" if phase is Phase.CALLS else "response_format"
            message = f"The schema in {param} cannot be enforced: {explain(matcher.get_error())}."
            raise RelayError(400, message, param=param)
        return matcher

    def start(self, phases: tuple[Phase, ...], grammar_prefix: bytes) -> dict[Phase, LLMatcher]:
        """Fresh matchers for those of `phases` that can begin with `grammar_prefix`."""
        tokens = self.token_table.spell_out(grammar_prefix)
        matchers = {phase: self._matchers[phase].deep_copy() for phase in phases}
        return {
            phase: m for phase, m in matchers.items() if m.try_consume_tokens(tokens) == len(grammar_prefix)
        }

    def _free_mask(
        self, phase: Phase, may_think: bool, may_call: bool, held: bytes, may_end: bool, may_pause: bool
    ) -> Mask:
        """Ban tokens that complete a stray delimiter, or run past a delimiter into ungrammatical bytes."""
        reply_format, pieces = self.reply_format, self.token_table.pieces
        matchers: dict[Phase, LLMatcher] = {}
        banned = [] if may_pause else list(self.token_table.blank_tokens)
        for token in self.token_table.ending_delimiters if held else self.token_table.holding_delimiters:
            data = held + pieces[token]
            if not (
                reply_format.text_delimiters.search(data)
                or (reply_format.family.calls.bare and reply_format.any_head.match(data))
            ):
                continue
            parser = Parser(reply_format)
            parser.resume(phase, may_think=may_think, may_call=may_call)
            segments = parser.feed(data)
            strays = any(segment.kind is Kind.STRAY for segment in segments)
            # Reasoning may spell out a call's delimiter, but its special token would start a real call.
            inside = (
                phase is Phase.REASONING
                and parser.phase is phase
                and token in self.token_table.delimiter_tokens
            )
            if strays or inside or not self._can_enter(parser, matchers):
                banned.append(token)
        return self.token_table.text_mask(tuple(banned), may_end)

    def _can_enter(self, parser: Parser, matchers: dict[Phase, LLMatcher]) -> bool:
        if parser.grammar_prefix is None:
            return True
        matchers |= self.start(tuple(phase for phase in parser.active_grammars if phase not in matchers), b"")
        tokens = self.token_table.spell_out(parser.grammar_prefix)
        return any(
            matchers[phase].validate_tokens(tokens) == len(parser.grammar_prefix)
            for phase in parser.active_grammars
        )


class Matchers:
    """The grammars that one sequence can still satisfy. They run side by side until one is left."""

    def __init__(self, grammar: CompiledGrammar, phases: tuple[Phase, ...], grammar_prefix: bytes) -> None:
        self._token_table = grammar.token_table
        self.alive = grammar.start(phases, grammar_prefix)
        if not self.alive:
            raise RelayError(500, "The model's output left its grammar.")

    def consume(self, token: int) -> None:
        for phase, matcher in list(self.alive.items()):
            if not matcher.consume_token(token):
                if len(self.alive) == 1:
                    _check(matcher)
                del self.alive[phase]

    def keep(self, phases: tuple[Phase, ...]) -> None:
        self.alive = {phase: matcher for phase, matcher in self.alive.items() if phase in phases}
        if not self.alive:
            raise RelayError(500, "The model's output left its grammar.")

    def accepting(self) -> bool:
        return any(matcher.is_accepting() and not matcher.is_error() for matcher in self.alive.values())

    def mask(self, closer: bytes) -> Mask:
        """`closer` ends the parser's current string, and is empty outside strings."""
        bits = None
        for matcher in self.alive.values():
            own = np.frombuffer(matcher.compute_bitmask(), dtype=np.uint8)
            _check(matcher)
            bits = own if bits is None else bits | own
        size = len(self._token_table.pieces)
        mask = np.unpackbits(np.asarray(bits), count=size, bitorder="little").view(np.bool_)
        if not closer:
            return mask
        for token in self._token_table.delimiter_tokens:
            if mask[token]:
                mask[token] = False
                mask[self._in_string(token, closer)] = True
        return mask

    def forced(self, closer: bytes) -> list[int]:
        if len(self.alive) > 1:
            return []
        (matcher,) = self.alive.values()
        tokens = matcher.compute_ff_tokens()
        _check(matcher)
        if not tokens:
            return [self._token_table.end_token] if matcher.is_stopped() and matcher.is_accepting() else []
        # Whether a delimiter is inside a string is known only when the parser has come up to it.
        for index, token in enumerate(tokens):
            if token in self._token_table.delimiter_tokens:
                if index > 0:
                    return tokens[:index]
                return [self._in_string(token, closer) if closer else token]
        return tokens

    def _in_string(self, delimiter: int, closer: bytes) -> int:
        """Inside a string, replace a delimiter's token by its first byte, unless it closes the string.

        The string may be quoting a user, and the special token would end the model's call.
        """
        piece = self._token_table.pieces[delimiter]
        return delimiter if piece in closer else self._token_table.byte_tokens[piece[0]]


def _check(matcher: LLMatcher) -> None:
    """A matcher that has failed raises nothing, and looks as if it had finished."""
    if matcher.is_error():
        raise RelayError(500, f"The grammar could not be followed ({matcher.stop_reason()}).")
