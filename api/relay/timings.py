"""When the parts of one answer reached the pod, for its metrics and its trace."""

import time
from dataclasses import dataclass, field

from shared.protocol.events import Delta, Event, Started, Usage
from shared.redis.jobs import Spent


@dataclass(slots=True)
class Timings:
    """All times are on the monotonic clock."""

    submitted: float = field(default_factory=time.monotonic)
    starts: list[tuple[float, Started]] = field(default_factory=list)
    """Each start after the first is a takeover."""
    first_token: float | None = None
    last_token: float = 0.0
    later_tokens: int = 0
    """The first choice's tokens after `first_token`. Choices run in parallel, so one sets the pace."""
    streamed_tokens: int = 0
    """Of all choices so far."""
    completion_tokens: int = 0
    cached_tokens: int = 0

    def record(self, events: list[Event]) -> None:
        """Takes the events of one entry, which arrive together."""
        now, lead_tokens = time.monotonic(), 0
        for event in events:
            if isinstance(event, Delta):
                self.streamed_tokens += len(event.tokens)
                self.completion_tokens += len(event.tokens)
                lead_tokens += 0 if event.choice else len(event.tokens)
            elif isinstance(event, Started):
                self.starts.append((now, event))
            elif isinstance(event, Usage):
                self.completion_tokens, self.cached_tokens = event.completion_tokens, event.cached_tokens
        if self.first_token is None:
            self.first_token = now if self.completion_tokens else None
        elif lead_tokens:
            self.last_token = now
            self.later_tokens += lead_tokens

    @property
    def prompt_tokens(self) -> int:
        return self.starts[0][1].prompt_tokens if self.starts else 0

    @property
    def spent(self) -> Spent:
        """What a key is charged, also for an unfinished job."""
        return Spent(self.prompt_tokens, self.streamed_tokens)

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.streamed_tokens

    @property
    def takeovers(self) -> int:
        return max(len(self.starts) - 1, 0)

    @property
    def wait_s(self) -> float:
        """The time in the queue, up to now if no worker has started the job."""
        return (self.starts[0][0] if self.starts else time.monotonic()) - self.submitted

    @property
    def inter_token_s(self) -> float | None:
        if self.first_token is None or not self.later_tokens:
            return None
        return (self.last_token - self.first_token) / self.later_tokens
