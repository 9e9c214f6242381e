"""Names for conversations, by which a follow-up finds the worker that has its prefix cached."""

import hashlib

from shared.protocol.job import Chat, Job
from shared.redis.jobs import Affinity


def affinity_of(job: Job, cache_key: str | None) -> Affinity:
    digest = hashlib.blake2b(f"{job.tenant}\0{job.model}\0".encode(), digest_size=12)
    if cache_key:
        digest.update(cache_key.encode())
        return Affinity(digest.hexdigest(), digest.hexdigest())
    if not isinstance(job.task, Chat):
        return Affinity("", "")
    previous = ""
    for message in job.task.messages:
        if message.role == "assistant":
            previous = digest.hexdigest()  # The messages before an answer were the previous request.
        for text in (message.role, message.content):  # Not joined, as a message can take 60 MB.
            digest.update(text.encode())
            digest.update(b"\0")
        digest.update("".join(picture.digest for picture in message.pictures).encode())
    return Affinity(previous, digest.hexdigest())
