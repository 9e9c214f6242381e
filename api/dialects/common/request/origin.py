"""The part of a job that does not come from the request's body."""

import secrets
import time
from collections.abc import Set
from dataclasses import dataclass, field

from starlette.requests import Request

from api.dialects.common.request.fields import MAX_TOOLS
from api.dialects.common.request.media import Media
from api.dialects.common.request.presets import preset_sampling, preset_task
from api.http.context import context_of, relay_of
from api.http.errors import refuse
from api.http.ignored import Ignored, ignored_of
from api.relay.catalog import Catalog
from shared.protocol.job import FORMAT_VERSION, Chat, Job, Retention, Sampling, Task
from shared.protocol.offer import ModelKind


@dataclass(frozen=True)
class Origin:
    """All that a job takes from outside its request's body."""

    tenant: str
    request_id: str
    trace: str | None = None
    job_id: str = field(default_factory=lambda: secrets.token_hex(16))
    created: int = field(default_factory=lambda: int(time.time()))
    ignored: Ignored = field(default_factory=Ignored)
    """Collects what the translation leaves out."""
    catalog: Catalog = field(default_factory=Catalog)
    allowed_models: list[str] | None = None
    """The key's models, if it has a list."""

    def media(self, model: str) -> Media:
        return Media(self.ignored, lambda: self._sees(model))

    def job(
        self,
        model: str,
        task: Task,
        sampling: Sampling,
        retention: Retention = "disk",
        *,
        given: Set[str] = frozenset(),
    ) -> Job:
        """`model` may be an alias, or empty. No default replaces the fields named in `given`."""
        if isinstance(task, Chat) and any(len(message.calls) > MAX_TOOLS for message in task.messages):
            raise refuse("messages", f"one turn must not hold more than {MAX_TOOLS} calls")
        model = self.catalog.resolve(model, _kind_for(task), self.allowed_models)
        if offer := self.catalog.offer_of(model):
            task, sampling = preset_task(task, offer), preset_sampling(sampling, offer, given)
        return Job(
            version=FORMAT_VERSION,
            id=self.job_id,
            request_id=self.request_id,
            trace=self.trace,
            model=model,
            tenant=self.tenant,
            created=self.created,
            task=task,
            sampling=sampling,
            retention=retention,
        )

    def _sees(self, model: str) -> bool:
        """A model whose file is still on its way may see, and its worker will say if it does not."""
        listing = self.catalog.listings.get(self.catalog.resolve(model, "chat", self.allowed_models))
        if listing is None or listing.kind is None:
            return True
        return listing.sees or (bool(listing.offers) and listing.card is None)


def _kind_for(task: Task) -> ModelKind | None:
    """None if any kind of model will do."""
    if task.kind == "detokenize" or (task.kind == "tokenize" and isinstance(task.source, str)):
        return None
    return "embedding" if task.kind == "embed" else "rerank" if task.kind == "rerank" else "chat"


def origin_of(request: Request) -> Origin:
    context = context_of(request.scope)
    return Origin(
        context.tenant,
        context.request_id,
        context.trace,
        ignored=ignored_of(request.scope),
        catalog=relay_of(request).catalog,
        allowed_models=context.caller.models,
    )
