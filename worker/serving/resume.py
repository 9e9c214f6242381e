"""Whether this worker may go on from what earlier workers wrote."""

import hashlib
from array import array
from collections.abc import Iterator

from shared.errors import RelayError
from shared.protocol.events import Event, Failure, Started


def fingerprint_of(digest: str, prompts: list[list[int]]) -> str:
    tokens = b"".join(array("i", prompt).tobytes() for prompt in prompts)
    return hashlib.blake2b(digest.encode() + tokens, digest_size=8).hexdigest()


def variant_of(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=8).hexdigest()


def written_under(fingerprint: str, history: list[Event]) -> Iterator[Event]:
    """What earlier workers wrote. Raises if any of it came from other weights or tokens."""
    writer = fingerprint
    for event in history:
        if isinstance(event, Started):
            writer = event.fingerprint
        elif isinstance(event, Failure):  # An entry that cannot be read.
            raise cannot_resume("version")
        elif writer != fingerprint:
            raise cannot_resume("model file or chat template")
        else:
            yield event


def cannot_resume(difference: str) -> RelayError:
    message = f"The worker was lost, and the next one has another {difference}. Send the request again."
    return RelayError(503, message, code="cannot_resume")
