"""What embeddings put into Redis. These literals stay as they are for as long as they must be read."""

import json

from api.dialects.embeddings.render import EmbeddingsRenderer
from shared.protocol.envelope import read_envelope, write_envelope
from shared.protocol.events import decode_events, encode_events
from shared.protocol.job import Embed

JOB = (
    b'{"t":null,"f":"generate","a":[{"version":1,"id":"ab","request_id":"r","model":"m","tenant":"t",'
    b'"created":1700000000,"task":{"kind":"embed","inputs":["Hi",[1,2]],"dimensions":2},'
    b'"sampling":{"seed":0}}],"k":{},"et":1700000000000}'
)
EVENTS = (
    b'[{"first":0,"base64":["AACAPwAAAAA="],"type":"vectors"},'
    b'{"first":1,"base64":["AAAAAAAAgL8="],"type":"vectors"},'
    b'{"prompt_tokens":5,"completion_tokens":0,"cached_tokens":0,"reasoning_tokens":0,"type":"usage"}]'
)


def test_an_embedding_job_opens_and_is_stored_the_same():
    job = read_envelope(JOB)["a"][0].parse()
    assert job.task == Embed(kind="embed", inputs=["Hi", [1, 2]], dimensions=2)
    assert write_envelope(job) == JOB


def test_vectors_are_little_endian_float32():
    events = decode_events(EVENTS)
    assert encode_events(events) == EVENTS
    reply = json.loads(b"".join(EmbeddingsRenderer("m", 2, "float").body(events)))
    assert [item["embedding"] for item in reply["data"]] == [[1, 0], [0, -1]]
