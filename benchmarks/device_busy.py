"""How much of the time a GPU would compute, and not wait for the worker's Python.

    python -m benchmarks.device_busy VOCABULARY.gguf

A backend that takes 10 ms a step stands for the GPU. 16 clients stream through a pod and Redis, half of them
under a schema. Only the file's tokenizer is read. llama.cpp's ggml-vocab-qwen2.gguf has 151,936 tokens.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import random
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import uvloop

from benchmarks import client
from benchmarks.fleet import open_session, temporary_cluster
from benchmarks.workloads import TICKET, Body, words
from shared.process.shutdown import Shutdown
from shared.redis.connection import connected
from tests.support.vocabulary import CHATML
from worker.engine.backend import Capacity, Chunk, Logits
from worker.formats.chat import ChatFormat
from worker.llama.model import Model
from worker.llama.vocabulary import load_vocabulary
from worker.service import run_worker
from worker.serving.generation import GenerationModel
from worker.serving.sampling import SamplingDefaults

_NAME = "device"
_STEP_S = 0.01
_CLIENTS = 16
_REQUESTS = 48
_SAMPLINGS: dict[str, Body] = {
    "the model's settings": {},
    "greedy": {"temperature": 0},
    "top_p 0.95 with no top_k": {"temperature": 0.7, "top_p": 0.95},
}
_FIELDS = TICKET | {name: {"type": "string", "minLength": 200, "maxLength": 300} for name in ("what", "why")}
_SCHEMA = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS), "additionalProperties": False}


class Device:
    """Computes nothing, and leaves the host free meanwhile."""

    capacity = Capacity(
        _CLIENTS, context=4096, kv_tokens=65536, seq_ids=_CLIENTS, batch_tokens=2048, batch_outputs=32
    )

    def __init__(self, vocabulary_size: int) -> None:
        self.starts: list[tuple[float, int]] = []
        """When each step began, and its count of sequences."""
        rng = np.random.default_rng(0)
        # More rows than the CPU's caches hold. As with a real model, a few tokens of each stand out.
        rows = rng.standard_normal((257, vocabulary_size), np.float32) * 2.5
        for row in rows:
            row[rng.integers(vocabulary_size // 4, size=50)] = rng.normal(14, 2.5, 50)
        self._rows = itertools.cycle(rows)

    def decode(self, chunks: list[Chunk], meanwhile: Callable[[], None] | None = None) -> list[Logits]:
        began = time.perf_counter()
        self.starts.append((began, len(chunks)))
        if meanwhile:
            meanwhile()
        time.sleep(max(began + _STEP_S - time.perf_counter(), 0))
        return [next(self._rows) for chunk in chunks for _ in range(chunk.outputs)]

    def settle_draft(self, chunk: Chunk, length: int) -> int:
        return length

    def can_rewind(self, seq_id: int, length: int) -> bool:
        return True

    def fork(self, source: int, target: int, length: int) -> bool:
        return True

    def rewind(self, seq_id: int, length: int) -> bool:
        return True

    def clear(self, seq_id: int) -> None:
        pass

    def busy_share(self) -> float:
        """Over the time from the first full step to the last."""
        full = [index for index, (_, sequences) in enumerate(self.starts) if sequences == _CLIENTS]
        return (full[-1] - full[0]) * _STEP_S / (self.starts[full[-1]][0] - self.starts[full[0]][0])


def _bodies(sampling: Body) -> list[Body]:
    rng = random.Random(0)
    free = {"max_tokens": 128, "ignore_eos": True}
    json_schema = {"name": "ticket", "strict": True, "schema": _SCHEMA}
    bound = {"max_tokens": 1000, "response_format": {"type": "json_schema", "json_schema": json_schema}}
    return [
        {"messages": [{"role": "user", "content": words(rng, 30)}], "seed": index}
        | sampling
        | (bound if index % 2 else free)
        for index in range(_REQUESTS)
    ]


def _send(url: str, bodies: list[Body]) -> list[str]:
    """Runs in a process of its own, so that the clients do not share the worker's GIL. Returns the errors."""

    async def send() -> list[str]:
        async with open_session(120) as session:
            _, replies = await client.drive(session, f"{url}/v1", _NAME, bodies, _CLIENTS, converses=True)
        return [reply.error for reply in replies if reply.error]

    return asyncio.run(send())


async def main(path: Path, rounds: int) -> None:
    vocabulary = load_vocabulary(Model(path, vocab_only=True).pointer)
    device = Device(vocabulary.size)
    chat = ChatFormat(vocabulary, CHATML)
    model = GenerationModel(_NAME, _NAME, device, vocabulary, chat, defaults=SamplingDefaults())
    spawn = multiprocessing.get_context("spawn")
    with temporary_cluster() as cluster, ProcessPoolExecutor(1, spawn) as clients:
        cluster.redis()
        pod, shutdown = cluster.api(), Shutdown()
        async with connected(cluster.redis_url) as redis:
            worker = asyncio.create_task(run_worker(redis, model, shutdown))
            for name, sampling in _SAMPLINGS.items():
                shares = []
                for _ in range(rounds):
                    device.starts.clear()
                    if errors := await asyncio.wrap_future(clients.submit(_send, pod.url, _bodies(sampling))):
                        raise RuntimeError(errors[0])
                    shares.append(device.busy_share())
                print(f"{name}: {np.median(shares):.0%} busy ({min(shares):.0%} to {max(shares):.0%})")
            shutdown.asked.set()
            await worker


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    uvloop.run(main(options.vocabulary, options.rounds))
