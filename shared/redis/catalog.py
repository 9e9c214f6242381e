"""The offers that workers make, by which pods know a model's aliases, its defaults and its file."""

import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass

from shared.protocol.offer import Card, ModelKind, Offer, kind_of
from shared.redis.scripts import Argument, Scripts


@dataclass(frozen=True)
class Listing:
    name: str
    kind: ModelKind | None
    """None until some worker has read the file."""
    offers: list[Offer]
    """Where they differ, the first counts. A worker of the first release makes none."""

    @property
    def card(self) -> Card | None:
        return next((offer.card for offer in self.offers if offer.card), None)

    @property
    def sees(self) -> bool:
        return any(offer.card.sees for offer in self.offers if offer.card)


def new_owner() -> str:
    """An id for one worker's offers. Ids sort by age, so in a rolling update the newer settings win."""
    return f"{time.time_ns():016x}{secrets.token_hex(4)}"


async def make_offers(
    scripts: Scripts,
    owner: str,
    offers: list[Offer],
    *,
    loadable: Collection[str] = (),
    is_news: bool = False,
) -> None:
    """Offers must be renewed as often as a pod's registration. With `is_news`, pods read them at once."""
    args: list[Argument] = []
    for offer in offers:
        args += [offer.name, offer.name in loadable, offer.model_dump_json(exclude_defaults=True)]
        args += [
            offer.context,
            bool(offer.card and offer.card.embeds),
            bool(offer.card and offer.card.reranks),
        ]
    await scripts.run("offer", owner, is_news, *args)


async def read_catalog(scripts: Scripts) -> list[Listing]:
    listings = []
    for name, embeds, reranks, bodies in sorted(await scripts.run("catalog")):
        offers = [Offer.model_validate_json(body) for body in bodies]
        cards = (offer.card for offer in offers if offer.card)
        by_file = next((kind_of(embeds=card.embeds, reranks=card.reranks) for card in cards), None)
        by_worker = kind_of(embeds=embeds == b"1", reranks=reranks == b"1") if embeds else None
        listings.append(Listing(name.decode(), by_file or by_worker, offers))
    return listings


async def keep_alive(scripts: Scripts, model: str, seconds: float) -> None:
    await scripts.run("keep_alive", model, seconds)
