"""Which tokens may come next. llguidance decides where a grammar binds, and a cached mask in free text."""

from functools import lru_cache

import numpy as np
from llguidance import LLMatcher

from shared.errors import RelayError
from shared.schemas.compiler import explain, limits
from worker.formats.grammar.build import grammars
from worker.formats.output.parser import Kind, Parser
from worker.formats.output.token_table import Lexicon, Mask
from worker.formats.output.unique import has_unique_items
from worker.formats.reply_format import Phase, Plan


class Rules:
    """A compiled Plan. Requests of the same shape share one, and nothing in it belongs to a sequence."""

    def __init__(self, plan: Plan, lexicon: Lexicon) -> None:
        self.plan = plan
        self.lexicon = lexicon
        self._matchers = {way: self._compile(way, source) for way, source in grammars(plan).items()}
        self.has_unique_items = any(map(has_unique_items, [plan.answer or {}, *plan.tools.values()]))
        self.free_mask = lru_cache(maxsize=64)(self._free_mask)

    def _compile(self, way: Phase, source: str) -> LLMatcher:
        # Each schema has compiled alone as JSON, and no other syntax may fail for want of fuel.
        parts = 2 * len(self.plan.tools) + 32
        matcher = LLMatcher(self.lexicon.tokenizer, source, log_level=0, limits=limits(parts))
        if matcher.is_error():
            param = "tools" if way is Phase.CALLS else "response_format"
            message = f"The schema in {param} cannot be enforced: {explain(matcher.get_error())}."
            raise RelayError(400, message, param=param)
        return matcher

    def start(self, ways: tuple[Phase, ...], entry: bytes) -> dict[Phase, LLMatcher]:
        """Fresh matchers for those of `ways` that can begin with `entry`."""
        tokens = self.lexicon.spell_out(entry)
        matchers = {way: self._matchers[way].deep_copy() for way in ways}
        return {way: m for way, m in matchers.items() if m.try_consume_tokens(tokens) == len(entry)}

    def _free_mask(
        self, phase: Phase, may_think: bool, may_call: bool, held: bytes, may_end: bool, may_pause: bool
    ) -> Mask:
        """Bars each token that completes a marker out of place, or runs from one into what cannot follow."""
        plan, pieces = self.plan, self.lexicon.pieces
        entries: dict[Phase, LLMatcher] = {}
        banned = [] if may_pause else list(self.lexicon.blank_tokens)
        for token in self.lexicon.ending_markers if held else self.lexicon.holding_markers:
            data = held + pieces[token]
            if not (plan.text_markers.search(data) or (plan.family.calls.bare and plan.any_head.match(data))):
                continue
            parser = Parser(plan)
            parser.resume(phase, may_think=may_think, may_call=may_call)
            parts = parser.feed(data)
            strays = any(part.kind is Kind.STRAY for part in parts)
            # Reasoning may spell out a call's marker. The token would begin a call that nobody makes.
            inside = (
                phase is Phase.REASONING and parser.phase is phase and token in self.lexicon.marker_tokens
            )
            if strays or inside or not self._can_enter(parser, entries):
                banned.append(token)
        return self.lexicon.text_mask(tuple(banned), may_end)

    def _can_enter(self, parser: Parser, spare: dict[Phase, LLMatcher]) -> bool:
        if parser.entry is None:
            return True
        spare |= self.start(tuple(way for way in parser.bound if way not in spare), b"")
        tokens = self.lexicon.spell_out(parser.entry)
        return any(spare[way].validate_tokens(tokens) == len(parser.entry) for way in parser.bound)


class Matchers:
    """The grammars that one sequence can still satisfy. They run side by side until one is left."""

    def __init__(self, rules: Rules, ways: tuple[Phase, ...], entry: bytes) -> None:
        self._lexicon = rules.lexicon
        self.alive = rules.start(ways, entry)
        if not self.alive:
            raise RelayError(500, "The model's output left its grammar.")

    def consume(self, token: int) -> None:
        for way, matcher in list(self.alive.items()):
            if not matcher.consume_token(token):
                if len(self.alive) == 1:
                    _check(matcher)
                del self.alive[way]

    def keep(self, ways: tuple[Phase, ...]) -> None:
        self.alive = {way: matcher for way, matcher in self.alive.items() if way in ways}
        if not self.alive:
            raise RelayError(500, "The model's output left its grammar.")

    def accepting(self) -> bool:
        return any(matcher.is_accepting() and not matcher.is_error() for matcher in self.alive.values())

    def mask(self, closer: bytes) -> Mask:
        """`closer` ends the string that the parser is in, if it is in one."""
        bits = None
        for matcher in self.alive.values():
            own = np.frombuffer(matcher.compute_bitmask(), dtype=np.uint8)
            _check(matcher)
            bits = own if bits is None else bits | own
        mask = np.unpackbits(np.asarray(bits), count=len(self._lexicon.pieces), bitorder="little").view(
            np.bool_
        )
        for token in self._lexicon.marker_tokens if closer else ():
            if mask[token] and (spelled := self._in_string(token, closer)) != token:
                mask[token], mask[spelled] = False, True
        return mask

    def forced(self, closer: bytes) -> list[int]:
        if len(self.alive) > 1:
            return []
        (matcher,) = self.alive.values()
        tokens = matcher.compute_ff_tokens()
        _check(matcher)
        if not tokens:
            return [self._lexicon.end_token] if matcher.is_stopped() and matcher.is_accepting() else []
        # Whether a marker is inside a string is known only when the parser has come up to it.
        for index, token in enumerate(tokens):
            if token in self._lexicon.marker_tokens:
                return tokens[:index] or [self._in_string(token, closer) if closer else token]
        return tokens

    def _in_string(self, marker: int, closer: bytes) -> int:
        """A string spells a marker out: it may be quoting a user, and it must not end the model's call."""
        piece = self._lexicon.pieces[marker]
        return marker if piece in closer else self._lexicon.byte_tokens[piece[0]]


def _check(matcher: LLMatcher) -> None:
    """A matcher that has failed raises nothing, and looks as if it had finished."""
    if matcher.is_error():
        raise RelayError(500, f"The grammar could not be followed ({matcher.stop_reason()}).")
