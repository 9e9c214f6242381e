"""What a dialect makes of a request: a job, and a renderer for the job's events."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from api.dialects.common.request.constraints import DeclaredSchema
from api.dialects.common.request.media import Media
from shared.errors import RelayError
from shared.protocol.events import Event
from shared.protocol.job import Job


class Renderer(Protocol):
    """Renders one job's events in one dialect."""

    def body(self, events: list[Event]) -> object:
        """A body as `json_pieces` takes it."""


@runtime_checkable
class StreamRenderer(Renderer, Protocol):
    """Each of these methods returns whole frames, in the dialect's framing."""

    def frames(self, events: list[Event]) -> bytes: ...

    def keep_alive(self) -> bytes: ...

    def failure(self, error: RelayError) -> bytes: ...


@dataclass(frozen=True)
class PreparedRequest:
    """Needs no HTTP request, so the lines of a batch are prepared the same way."""

    job: Job
    renderer: Renderer
    cache_key: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    """Maps the `param` of a worker's error, which is Chat Completions' name, to the dialect's name."""
    save: Callable[[], Awaitable[None]] | None = None
    """Stores a success after it is rendered, and before the client gets its end."""
    schemas: Sequence[DeclaredSchema] = ()
    """Still to be checked by whoever submits the job."""
    media: Media | None = None
    """Whoever submits the job must first store its pictures."""

    def with_own_param(self, error: RelayError) -> RelayError:
        return with_own_param(error, self.params)


def with_own_param(error: RelayError, params: Mapping[str, str]) -> RelayError:
    if error.param and (own := params.get(error.param)):
        if error.param == "grammar" or error.message.startswith(f"{error.param}:"):
            error.message = f"{own}: " + error.message.removeprefix(f"{error.param}: ")
        error.message = error.message.replace(f"Shorten the {error.param}", f"Shorten the {own}")
        error.param = own
    return error
