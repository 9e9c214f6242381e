"""The longest prefix of a prompt that the KV pool and the saved state can supply together."""

from collections.abc import Callable
from dataclasses import dataclass

from worker.cache.keys import BLOCK_TOKENS, Key, Keys


@dataclass(frozen=True)
class Query:
    keys: Keys
    limit: int
    """The longest prefix that is wanted."""
    in_pool: int
    """For how many tokens the pool has cells."""
    to_beat: int
    """The prefix that is usable already."""
    needs_checkpoint: bool
    floor: Callable[[int], int] = lambda length: length
    """The longest prefix, of at most a given length, from which a sequence can go on."""


@dataclass(frozen=True)
class Found:
    length: int
    """0 if nothing beats what is usable already."""
    reach: int
    """For how many tokens there are cells. Here the prompt parts from all that was seen before."""


def search(query: Query, has: Callable[[Key], bool], offsets: Callable[[str], set[int]]) -> Found:
    """Its cost depends on the prompt's length alone, and not on how much is saved."""
    keys = query.keys
    last = query.in_pool // BLOCK_TOKENS * BLOCK_TOKENS
    while last + BLOCK_TOKENS <= query.limit and has(keys.at(last + BLOCK_TOKENS, "cells")):
        last += BLOCK_TOKENS
    reach = max(last, query.in_pool)
    for start in range(last, query.to_beat - BLOCK_TOKENS, -BLOCK_TOKENS):
        for offset in sorted(offsets(keys.parent(start)) if start >= 0 else (), reverse=True):
            position = start + offset
            if not query.to_beat < position <= query.limit or query.floor(position) < position:
                continue
            if position > query.in_pool and not has(keys.at(position, "cells")):
                continue
            reach = max(reach, position)
            if not query.needs_checkpoint or has(keys.at(position, "checkpoint")):
                return Found(position, reach)
    return Found(0, reach)
