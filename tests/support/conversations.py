"""Conversations as agents send them, and stores for their prompts."""

import os
import random
from pathlib import Path

from shared.protocol.job import Message
from tests.support.engine import job_of
from worker.cache.directory import Directory
from worker.cache.disk import DiskTier
from worker.cache.store import Store


def text(length, seed):
    """So many bytes, which are as many tokens to the scripted model."""
    return "".join(random.Random(f"{seed}").choices("abcdefghijklmnopqrstuvwxyz     ", k=length))


def chat(system, *turns, **options):
    """The turns are the user's and the assistant's, in turn."""
    messages = [Message(role="system", content=system)] if system else []
    messages += [Message(role=("user", "assistant")[n % 2], content=turn) for n, turn in enumerate(turns)]
    return job_of(chat={"messages": messages}, **{"max_tokens": 8, "ignore_eos": True, **options})


def store_in(folder=None, *, ram=10**8, disk=10**9, write_through=False, identity="model", ttl_s=3600):
    tier = DiskTier(Directory(folder, disk, ttl_s), 10**8) if folder else None
    return Store(identity, ram, tier, write_through=write_through)


def files_in(folder):
    """Unlike `rglob`, `walk` passes over a folder that a disk tier's thread has just removed."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
