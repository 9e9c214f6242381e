"""A pod's copy of the models' names and offers, so that looking one up costs a request no trip to Redis."""

import asyncio
import contextlib
from collections.abc import Container

from redis.exceptions import RedisError

from shared.errors import RelayError
from shared.protocol.names import LATEST, untagged
from shared.protocol.offer import ModelKind, Offer
from shared.redis.catalog import Listing, read_catalog
from shared.redis.scripts import Scripts


class Catalog:
    def __init__(self) -> None:
        self.listings: dict[str, Listing] = {}
        self._aliases: list[tuple[str, str]] = []
        """(alias, model), the most specific first."""
        self._is_stale = asyncio.Event()

    def resolve(self, asked: str, kind: ModelKind | None = None, allowed: list[str] | None = None) -> str:
        """The model that a request means, or else `asked`.

        `kind` is what it needs, if any. `allowed` are its key's models, if the key has a list.
        """
        if not asked:
            return self._only_model(kind, self.listings if allowed is None else allowed)
        if asked in self.listings:
            return asked
        # As in Ollama, case does not count, and a name is the same with and without its :latest.
        plain = untagged(asked.lower())
        spellings = (asked.lower(), plain, plain + LATEST)
        own = {name.lower(): name for name in self.listings}
        if found := next((own[name] for name in spellings if name in own), None):
            return found
        for alias, model in self._aliases:
            # A wildcard leaves the requests that its model cannot answer to another model's.
            may_match = "*" not in alias or self._suits(model, kind)
            if may_match and any(_matches(alias.lower(), name) for name in spellings):
                return model
        return asked

    def offer_of(self, model: str) -> Offer | None:
        listing = self.listings.get(model)
        return listing.offers[0] if listing and listing.offers else None

    def plain_aliases(self) -> dict[str, str]:
        """The aliases that can be listed as names, and the model of each."""
        plain = [pair for pair in self._aliases if "*" not in pair[0] and pair[0] not in self.listings]
        return dict(reversed(plain))

    async def refresh(self, scripts: Scripts) -> None:
        self.listings = {listing.name: listing for listing in await read_catalog(scripts)}
        offers = [listing.offers[0] for listing in self.listings.values() if listing.offers]
        aliases = [(alias, offer.name) for offer in offers for alias in offer.aliases]
        self._aliases = sorted(aliases, key=lambda pair: ("*" in pair[0], -len(pair[0].replace("*", ""))))

    def mark_stale(self, _: bytes | None) -> None:
        self._is_stale.set()

    async def follow(self, scripts: Scripts) -> None:
        while True:
            # The timeout covers a lost message, and workers that make no offers.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(scripts.timers.watchdog_s):
                    await self._is_stale.wait()
            self._is_stale.clear()
            with contextlib.suppress(RedisError):  # The watchdog reports it.
                await self.refresh(scripts)

    def _suits(self, model: str, kind: ModelKind | None) -> bool:
        return kind is None or self.listings[model].kind in (None, kind)

    def _only_model(self, kind: ModelKind | None, among: Container[str]) -> str:
        suited = [model for model in self.listings if model in among and self._suits(model, kind)]
        if len(suited) == 1:
            return suited[0]
        count = "several models suit" if suited else "no model suits"
        raise RelayError(400, f"model: required, as {count} this request. See /v1/models.", param="model")


def _matches(alias: str, name: str) -> bool:
    first, *rest = alias.split("*")
    if not rest or not name.startswith(first):
        return alias == name
    name = name[len(first) :]
    for piece in rest[:-1]:
        if piece not in name:
            return False
        name = name[name.index(piece) + len(piece) :]
    return name.endswith(rest[-1])
