"""Why the queue does not take a job, or gives it up."""

import math

from redis.exceptions import OutOfMemoryError, ResponseError

from api.relay.keyring import Caller
from shared.errors import RelayError
from shared.redis.jobs import Obstacle, Refusal
from shared.redis.scripts import is_read_only


def redis_unavailable(cause: Exception | None = None) -> RelayError:
    if isinstance(cause, OutOfMemoryError):
        return redis_unfit("is out of memory")
    if cause and is_read_only(cause):
        return redis_unfit("is a read-only replica")
    if isinstance(cause, ResponseError):
        return redis_unfit("refuses a command. GET /ready says which")
    return redis_unfit("cannot be reached")


def redis_unfit(trouble: str) -> RelayError:
    return RelayError(503, f"The server's Redis {trouble}.", code="redis_unavailable", retry_after_s=1)


def unknown_model(name: str, known: list[str]) -> RelayError:
    offer = f"The known models are: {', '.join(known)}." if known else "No worker has registered a model."
    return RelayError(
        404, f"The model {name!r} does not exist. {offer}", param="model", code="model_not_found"
    )


def too_many(refusal: Refusal, caller: Caller, max_queue: int) -> RelayError:
    retry_after_s = math.ceil(refusal.retry_after_ms / 1000)
    if refusal.reason == "queue_full":
        message = f"The queue is full, with {max_queue} requests waiting."
        return RelayError(429, message, code="queue_full", retry_after_s=retry_after_s)
    limit = caller.tokens_per_minute if refusal.reason == "tokens" else caller.requests_per_minute
    message = f"This key has used its {limit} {refusal.reason} per minute."
    return RelayError(429, message, code="rate_limit_exceeded", retry_after_s=retry_after_s)


def queue_timeout(model: str, obstacle: Obstacle, timeout_s: float) -> RelayError:
    why, code = {
        "busy": (f"All workers for {model!r} were busy", "queue_timeout"),
        "no_worker": (f"No worker for {model!r} was alive", "no_worker"),
        "unlike": (
            f"No worker for {model!r} had the model file, chat template and context to finish this request",
            "cannot_resume",
        ),
    }[obstacle]
    return RelayError(
        503, f"{why} during the {timeout_s:g} s that a request may wait.", code=code, retry_after_s=5
    )
