"""Limits the time that one job's masks, parsing and final check take from the engine's thread."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from shared.errors import RelayError
from shared.limits.budget import Budget, OverBudget, checkpoint
from shared.protocol.events import Delta, Logprob
from worker.engine.reader import Lookahead, Reader

P = ParamSpec("P")
T = TypeVar("T")

BURST_S = 1.0
PER_TOKEN_S = 0.025
_DRAFTS_UP_TO_S = BURST_S / 4


def metered(readers: list[Reader]) -> list[Reader]:
    """The choices share one budget. Each token pays back a little of what was spent."""
    budget = Budget(BURST_S)
    return [_MeteredReader(reader, budget) for reader in readers]


class _MeteredLookahead:
    """Drafts stop well before the limit, so that they never are the reason why a job fails."""

    def __init__(self, lookahead: Lookahead, budget: Budget) -> None:
        self._lookahead = lookahead
        self._budget = budget

    def allowed(self) -> NDArray[np.bool_] | None:
        with self._budget.charged():
            return self._lookahead.allowed() if self._budget.spent_s < _DRAFTS_UP_TO_S else None

    def follow(self, token: int) -> list[int]:
        with self._budget.charged():
            return self._lookahead.follow(token) if self._budget.spent_s < _DRAFTS_UP_TO_S else []


class _MeteredReader:
    def __init__(self, reader: Reader, budget: Budget) -> None:
        self._reader = reader
        self._budget = budget

    @property
    def reasoning_tokens(self) -> int:
        return self._reader.reasoning_tokens

    def allowed(self) -> NDArray[np.bool_] | None:
        return self._charged(self._reader.allowed)

    def forced(self) -> list[int]:
        return self._charged(self._reader.forced)

    def lookahead(self) -> Lookahead | None:
        lookahead = self._reader.lookahead()
        return lookahead and _MeteredLookahead(lookahead, self._budget)

    def accept(self, token: int, logprob: Logprob | None, delta: Delta) -> None:
        self._budget.spent_s = max(self._budget.spent_s - PER_TOKEN_S, 0)
        self._charged(self._reader.accept, token, logprob, delta)

    def cut(self, delta: Delta) -> None:
        self._reader.cut(delta)

    def _charged(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with self._budget.charged():
                checkpoint()
                return work(*args, **kwargs)
        except OverBudget:
            limit = f"{PER_TOKEN_S * 1000:g} ms of CPU a token and {BURST_S:g} s at once"
            message = f"Following the request's schema or grammar is over the limit of {limit}. Simplify it."
            raise RelayError(400, message, code="request_too_complex") from None
