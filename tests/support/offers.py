"""Offers for models that need not exist."""

from shared.protocol.offer import Card, Offer
from shared.redis.catalog import make_offers, new_owner

CARD = Card(
    digest="d" * 32,
    size_bytes=2_500_000_000,
    modified=1_700_000_000,
    architecture="qwen3",
    parameters=4_020_000_000,
    quant="Q4_K_M",
    trained_context=40960,
    width=2560,
    embeds=False,
    thinks=True,
)


async def offer(stack, name, **fields):
    await make_offers(stack.scripts, new_owner(), [Offer(name=name, **fields)])
