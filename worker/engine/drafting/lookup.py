"""Guesses that an answer goes on as a text does in which its last tokens occur (n-gram lookup).

A text is a string with one character for each token, which Python searches at the speed of C.
"""

import sys

import numpy as np

from worker.engine.drafting.guess import Draft, HitRate, Source

GAP = chr(sys.maxunicode)
"""Parts two texts, and stands for an id that is no token. It lies outside every vocabulary."""

_SHORTEST_MATCH, _LONGEST_MATCH = 2, 32
# How often the next token is right after 0, 1, 2 to 3, 4 to 7, 8 to 15, 16 to 31 and more tokens matched.
_PRIORS = (0.2, 0.25, 0.35, 0.65, 0.88, 0.96, 0.98)
_PREDICTION_PRIORS = (0.4, 0.6, 0.8, 0.9, 0.93, 0.96, 0.98)  # A prediction is there to be copied.
# After an edit, a copy is likely to go on within so many tokens of where it broke off.
_EDIT_TOKENS = 16
_COPY_EVIDENCE = 8
_RESUMED_EVIDENCE = 4
# An answer that matches from its very first token is likely to be a copy. But many answers begin alike.
_OPENING_EVIDENCE = 4


def as_text(tokens: list[int]) -> str:
    ids = np.minimum(np.array(tokens, np.int64).view(np.uint64), ord(GAP))  # Negative ones too.
    return ids.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


class Lookup:
    """Follows an answer through one text. It learns from every token, also those that it did not guess."""

    def __init__(self, source: Source, text: str) -> None:
        self.source = source
        self.text = text
        self._rates = [
            HitRate(prior) for prior in (_PREDICTION_PRIORS if source == "prediction" else _PRIORS)
        ]
        self._position: int | None = None
        """Where the text has the token that the answer should have next."""
        self._evidence = 0
        """How many tokens have matched that the model was free to choose."""
        self._broke_at = 0
        self._resumes_for = 0

    @property
    def chance(self) -> float:
        return 0.0 if self._position is None else self._rate(self._evidence).chance

    def observe(self, token: str, *, is_forced: bool) -> None:
        self._resumes_for -= 1
        if (position := self._position) is None:
            return
        is_hit = self.text.startswith(token, position)
        if not is_forced:
            self._rate(self._evidence).count(is_hit)
        if is_hit:
            self._position = position + 1
            self._evidence += not is_forced
            return
        self._position = None
        if self._evidence >= _COPY_EVIDENCE:
            self._broke_at, self._resumes_for = position, _EDIT_TOKENS

    def seek(self, answer: str, forced: set[int]) -> None:
        """Find a place in the text, if the last one was lost. `forced` has positions in the answer."""
        if self._position is not None:
            return
        position, length = self._longest_match(answer)
        bonus = _OPENING_EVIDENCE if length == len(answer) and self.source != "history" else 0
        if self._resumes_for > 0:
            end = min(self._broke_at + _EDIT_TOKENS, len(self.text) - 1)
            if near := self.text.find(answer[-1], self._broke_at, end) + 1:
                near_length = self._match_length(answer, near)
                if near_length + _RESUMED_EVIDENCE >= length:
                    position, length, bonus = near, near_length, _RESUMED_EVIDENCE
        if length:
            self._position = position
            self._evidence = bonus + len(set(range(len(answer) - length, len(answer))) - forced)

    def extend(self, draft: Draft, least_chance: float) -> None:
        assert self._position is not None
        following = self.text[self._position : self._position + draft.room]
        if self.source == "answer":  # A match that reaches the answer's own end is a loop.
            following = (following * draft.room)[: draft.room]
        tokens, evidence = list(map(ord, following)), self._evidence
        while tokens and draft.chance * (chance := self._rate(evidence).chance) > least_chance:
            added = draft.add(tokens[0], chance)
            if not added or added != tokens[: len(added)]:
                return
            del tokens[: len(added)]
            evidence += 1

    def _rate(self, evidence: int) -> HitRate:
        return self._rates[min(evidence.bit_length(), len(self._rates) - 1)]

    def _longest_match(self, answer: str) -> tuple[int, int]:
        """Where it ends, and its length. Of equal ones, the last. It takes one pass over the text."""
        position, length, wanted = 0, 0, _SHORTEST_MATCH
        end = len(self.text) - 1
        while wanted <= min(len(answer), _LONGEST_MATCH):
            start = self.text.rfind(answer[-wanted:], 0, end)
            if start < 0:
                break
            position = end = start + wanted
            length = self._match_length(answer, position)
            wanted = length + 1
        return position, length

    def _match_length(self, answer: str, end: int) -> int:
        length, limit = 0, min(len(answer), end, _LONGEST_MATCH)
        while length < limit and self.text[end - 1 - length] == answer[-1 - length]:
            length += 1
        return length
