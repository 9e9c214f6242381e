"""Which tokens may come next. llguidance masks constrained output, and free text has cached masks."""

import weakref
from dataclasses import replace
from functools import lru_cache, partial

from llguidance import LLMatcher

from shared.errors import RelayError
from shared.schemas import try_grammar
from shared.schemas.compiler import explain, limits
from worker.formats.grammar.build import grammars
from worker.formats.grammar.custom import refusal
from worker.formats.output.parser import Kind, Parser
from worker.formats.output.token_table import Mask, TokenTable, check_matcher, mask_of
from worker.formats.output.unique import has_unique_items
from worker.formats.reply_format import Phase, ReplyFormat

_WHITESPACE = b" \t\n\r\f\v"


class CompiledGrammar:
    """The matchers of a ReplyFormat. Requests of one shape share it, so it holds no sequence's state."""

    def __init__(self, reply_format: ReplyFormat, token_table: TokenTable) -> None:
        self.token_table = token_table
        self.size_bytes = 4 * len(token_table.pieces)  # A few masks of free text.
        if reply_format.answer_grammar is not None:
            answer = self._compile_custom(reply_format.answer_grammar, "grammar")
            keeps_space = any(answer.validate_tokens([token]) for token in token_table.spell_out(_WHITESPACE))
            reply_format = replace(reply_format, answer_keeps_space=keeps_space)
        self.reply_format = reply_format
        self.inputs = {
            name: self._compile_custom(source, "tools")
            for name, source in reply_format.input_grammars.items()
        }
        """The matcher of each custom tool's input."""
        self._matchers = {
            phase: self._compile(phase, source) for phase, source in grammars(reply_format).items()
        }
        self.has_unique_items = any(
            map(has_unique_items, [reply_format.answer or {}, *reply_format.tools.values()])
        )
        # By a weak reference, or a grammar that has left its cache would live on in a cycle.
        self.free_mask = lru_cache(maxsize=64)(partial(CompiledGrammar._free_mask, weakref.proxy(self)))

    def _compile_custom(self, source: str, param: str) -> LLMatcher:
        # With forcing, a mask holds only the usual tokens of fixed text, which a JSON string may not allow.
        lark = LLMatcher.grammar_from_lark(source + '\n%llguidance {"no_forcing": true}')
        self.size_bytes += try_grammar(lark)
        matcher = LLMatcher(self.token_table.tokenizer, lark, log_level=0, limits=limits())
        if matcher.is_error():
            raise refusal(param, explain(matcher.get_error()))
        trial = matcher.deep_copy()
        if not any(trial.compute_bitmask()) or trial.is_error():
            raise refusal(param, "no text matches it, or it is too complex to follow")
        return matcher

    def _compile(self, phase: Phase, source: str) -> LLMatcher:
        # Each schema already passed the limits as JSON. Scale them so that no other syntax runs out of fuel.
        scale = 2 * len(self.reply_format.tools) + 32
        if phase in (Phase.ANSWER, Phase.CALLS):
            self.size_bytes += try_grammar(source, scale)
        matcher = LLMatcher(self.token_table.tokenizer, source, log_level=0, limits=limits(scale))
        if matcher.is_error():
            if phase is Phase.ANSWER and self.reply_format.answer is None:
                raise refusal("grammar", explain(matcher.get_error()))
            param = "tools" if phase is not Phase.ANSWER else "response_format"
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
        self,
        phase: Phase,
        may_think: bool,
        may_call: bool,
        has_text: bool,
        held: bytes,
        may_end: bool,
        may_pause: bool,
    ) -> Mask:
        """Ban tokens that complete a stray delimiter, or run past a delimiter into ungrammatical bytes."""
        reply_format, pieces = self.reply_format, self.token_table.pieces
        matchers: dict[Phase, LLMatcher] = {}
        banned = [] if may_pause else list(self.token_table.blank_tokens)
        for token in self.token_table.ending_delimiters if held else self.token_table.holding_delimiters:
            data = held + pieces[token]
            if not (
                reply_format.text_delimiters.search(data)
                or (reply_format.family.calls.bare and reply_format.bare_start.match(data))
            ):
                continue
            parser = Parser(reply_format)
            parser.resume(phase, may_think=may_think, may_call=may_call, has_text=has_text)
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


class Lookahead:
    """Copies of a sequence's matchers, which a draft is held to. One that fails only ends the draft."""

    def __init__(self, matchers: list[LLMatcher], token_table: TokenTable) -> None:
        self._matchers = matchers
        self._token_table = token_table

    def allowed(self) -> Mask | None:
        try:
            return mask_of(self._matchers, len(self._token_table.pieces))
        except RelayError:
            return None

    def follow(self, token: int) -> list[int]:
        self._matchers = [matcher for matcher in self._matchers if matcher.try_consume_tokens([token])]
        if len(self._matchers) != 1:
            return [token] if self._matchers else []
        (matcher,) = self._matchers
        forced = matcher.compute_ff_tokens()
        matcher.consume_tokens(forced)
        return [token, *forced, self._token_table.end_token] if matcher.is_stopped() else [token, *forced]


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
                    check_matcher(matcher)
                del self.alive[phase]

    def keep(self, phases: tuple[Phase, ...]) -> None:
        self.alive = {phase: matcher for phase, matcher in self.alive.items() if phase in phases}
        if not self.alive:
            raise RelayError(500, "The model's output left its grammar.")

    def accepting(self) -> bool:
        return any(matcher.is_accepting() and not matcher.is_error() for matcher in self.alive.values())

    def mask(self, closer: bytes) -> Mask:
        """`closer` ends the parser's current string, and is empty outside strings."""
        mask = mask_of(self.alive.values(), len(self._token_table.pieces))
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
        check_matcher(matcher)
        if not tokens:
            return [self._token_table.end_token] if matcher.is_stopped() and matcher.is_accepting() else []
        # Whether a delimiter is inside a string is known only when the parser has come up to it.
        for index, token in enumerate(tokens):
            if token in self._token_table.delimiter_tokens:
                if index > 0:
                    return tokens[:index]
                return [self._in_string(token, closer) if closer else token]
        return tokens

    def lookahead(self) -> Lookahead:
        return Lookahead([matcher.deep_copy() for matcher in self.alive.values()], self._token_table)

    def _in_string(self, delimiter: int, closer: bytes) -> int:
        """Inside a string, replace a delimiter's token by its first byte, unless it closes the string.

        The string may be quoting a user, and the special token would end the model's call.
        """
        piece = self._token_table.pieces[delimiter]
        return delimiter if piece in closer else self._token_table.byte_tokens[piece[0]]
