import asyncio
import signal

import numpy as np

from shared.redis import keys
from tests.support.chat import until
from tests.support.embedder import EMBEDDINGS, embed, vector_of, vectors_in

TEXTS = [f"text {number}" for number in range(1000)]


async def test_vectors_outlive_their_worker(cluster, connect):
    cluster.redis()
    client = connect(cluster.api())
    spare = cluster.worker(embeds=True, step_s=0)
    spare.signal(signal.SIGSTOP)
    first = cluster.worker(embeds=True, step_s=0.2)
    request = asyncio.create_task(client.post(EMBEDDINGS, json=embed(TEXTS)))

    def has_logged_vectors():
        return any(cluster.command("XLEN", log) > 2 for log in cluster.command("KEYS", keys.LOG + "*"))

    await until(has_logged_vectors)
    first.kill()
    spare.signal(signal.SIGCONT)

    reply = (await request).json()
    assert np.allclose(vectors_in(reply), list(map(vector_of, TEXTS)), atol=1e-6)
    assert reply["usage"]["prompt_tokens"] == sum(len(text) + 2 for text in TEXTS)
    spare.wait_for("resumed=true")
