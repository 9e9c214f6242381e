"""Send rerank requests and judge the replies."""

import json

import aiohttp

from benchmarks.client import Invalid, Recording, Reply, judged, record_all
from benchmarks.workloads import Body

Known = dict[str, int]
"""For each request, the tokens that the first server counted. Every later one must have read as many.

Scores cannot be compared, as llama-server gives a cross-encoder no segment ids.
"""


async def drive(
    session: aiohttp.ClientSession, url: str, model: str, bodies: list[Body], clients: int, known: Known
) -> tuple[float, list[Reply]]:
    sent = [body | {"model": model} for body in bodies]
    seconds, recordings = await record_all(session, f"{url}/rerank", sent, clients)
    return seconds, judged(lambda body, recording: _read(body, recording, known), bodies, recordings)


def _read(body: Body, recording: Recording, known: Known) -> Reply:
    reply, count = json.loads(b"".join(block for _, block in recording.blocks)), len(body["documents"])
    if sorted(result["index"] for result in reply["results"]) != list(range(count)):
        raise Invalid(f"the results are not one for each of {count} documents")
    scores = [result["relevance_score"] for result in reply["results"]]
    if scores != sorted(scores, reverse=True) or scores[0] == scores[-1]:
        raise Invalid("the scores do not fall")
    tokens = reply["usage"]["prompt_tokens"]
    if tokens != (earlier := known.setdefault(json.dumps(body), tokens)):
        raise Invalid(f"usage reports {tokens} tokens, and an earlier reply {earlier}")
    return Reply(times_s=[recording.blocks[-1][0]], prompt_tokens=tokens)
