"""Send embedding requests and judge the replies."""

import json
from base64 import b64decode

import aiohttp
import numpy as np

from benchmarks.client import Invalid, Recording, Reply, judged, record_all
from benchmarks.workloads import Body

# Batches of another shape round differently, by far less than this.
_LEAST_COSINE = 0.99

Known = dict[str, np.ndarray]
"""For each text, the first vector that any server gave. Every later one must agree with it."""


async def drive(
    session: aiohttp.ClientSession, url: str, model: str, bodies: list[Body], clients: int, known: Known
) -> tuple[float, list[Reply]]:
    sent = [body | {"model": model} for body in bodies]
    seconds, recordings = await record_all(session, f"{url}/embeddings", sent, clients)
    return seconds, judged(lambda body, recording: _read(body, recording, known), bodies, recordings)


def _read(body: Body, recording: Recording, known: Known) -> Reply:
    reply, texts = json.loads(b"".join(block for _, block in recording.blocks)), body["input"]
    if [item["index"] for item in reply["data"]] != list(range(len(texts))):
        raise Invalid(f"{len(reply['data'])} vectors for {len(texts)} inputs, or in another order")
    vectors = np.stack([np.frombuffer(b64decode(item["embedding"]), "<f4") for item in reply["data"]])
    if not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3):
        raise Invalid("a vector is not of length 1")
    for text, vector in zip(texts, vectors, strict=True):
        if (cosine := known.setdefault(text, vector) @ vector) < _LEAST_COSINE:
            raise Invalid(f"a vector has a cosine of {cosine:.2f} with an earlier one for the same text")
    if (tokens := reply["usage"]["prompt_tokens"]) < len(texts):
        raise Invalid(f"usage reports {tokens} tokens for {len(texts)} inputs")
    return Reply(times_s=[recording.blocks[-1][0]], prompt_tokens=tokens)
