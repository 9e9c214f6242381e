"""llama-server's `timings`, which chat front ends and proxies show as tokens per second."""

import time

from api.http.json import Json
from api.relay.timings import Timings
from shared.protocol.events import Usage


class TimedRenderer:
    timings: Timings | None = None
    """Set while the job runs. A batch's line has none, as it is rendered long after."""

    def _timings(self, usage: Usage) -> Json:
        """As the pod saw them: from the worker's start to the first token, and from there to now."""
        if self.timings is None or not self.timings.starts:
            return {}
        now, started = time.monotonic(), self.timings.starts[0][0]
        first_token = self.timings.first_token or now
        prompt = _phase("prompt", usage.prompt_tokens - usage.cached_tokens, first_token - started)
        predicted = _phase("predicted", usage.completion_tokens, now - first_token)
        return {"timings": {"cache_n": usage.cached_tokens, **prompt, **predicted}}


def _phase(name: str, tokens: int, seconds: float) -> Json:
    return {
        f"{name}_n": tokens,
        f"{name}_ms": seconds * 1000,
        f"{name}_per_token_ms": seconds * 1000 / tokens if tokens else 0.0,
        f"{name}_per_second": tokens / seconds if seconds else 0.0,
    }
