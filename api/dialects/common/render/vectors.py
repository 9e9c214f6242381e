"""The vectors in a job's events."""

import struct
from base64 import b64decode

from shared.protocol.events import Event, Vectors


def vectors_in(events: list[Event], count: int) -> list[str]:
    vectors: list[str] = []
    for event in events:
        if isinstance(event, Vectors):
            if event.first != len(vectors):
                raise ValueError("the vectors are out of order")
            vectors += event.base64
    if len(vectors) != count:
        raise ValueError("the vectors are not one for each input")
    return vectors


def floats_of(vector: str) -> list[float]:
    data = b64decode(vector)
    return list(struct.unpack(f"<{len(data) // 4}f", data))
