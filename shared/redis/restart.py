"""For a Redis that starts and ends with its only pod."""

from dataclasses import dataclass

from shared.redis import keys
from shared.redis.scripts import Scripts


@dataclass(frozen=True)
class Inventory:
    files: int
    batches: int
    responses: int


async def forget_fleet(scripts: Scripts) -> None:
    """What the last run served may not be what this one serves."""
    await scripts.run("forget_fleet")


async def take_inventory(scripts: Scripts) -> Inventory:
    """Walks all keys, which suits only a small Redis."""
    items = [key async for key in scripts.redis.scan_iter(keys.ITEM + "*")]
    ids = [key.rpartition(b":")[2] for key in items]
    return Inventory(
        files=sum(name.startswith(b"file-") for name in ids),
        batches=sum(name.startswith(b"batch_") for name in ids),
        responses=len([key async for key in scripts.redis.scan_iter(keys.RESPONSE + "*")]),
    )
