"""A model that needs no weights. `python -m tests.support.scripted` runs a worker on it.

Its logits are a function of everything in a lane, so any slip in the cache changes its answer. It babbles,
unless the last user message is "say TEXT", which it then says, or "crash", which kills its process.
"""

import asyncio
import os
import signal
import time
from dataclasses import dataclass

import numpy as np

from shared.process.logging import configure_logging
from shared.process.shutdown import Shutdown
from shared.process.tracing import configure_tracing
from shared.protocol.timers import TIMERS
from shared.redis.connection import connected
from shared.settings import WorkerSettings
from tests.support.embedder import scripted_embedder
from tests.support.vocabulary import CHATML, byte_vocabulary
from worker.engine.backend import Capacity
from worker.formats.chat import ChatFormat
from worker.service import run_worker
from worker.serving.generation import GenerationModel

NAME = "test/scripted"
VOCABULARY = byte_vocabulary()
START, END = 256, 257
ANSWER_BEGINS = [START, *b"assistant\n"]


def _babble():
    rows = np.random.default_rng(0).normal(size=(1009, VOCABULARY.size)).astype(np.float32)
    rows[:, list(b"abcdefghijklmnopqrstuvwxyz ")] += 12
    rows[:, [*b'",]}', END]] += 11
    return rows


BABBLE = _babble()


@dataclass(frozen=True, eq=False, slots=True)
class Cell:
    token: int
    state: int
    script: bytes | None = None
    said: int = 0


class ScriptedBackend:
    def __init__(self, *, slots=4, context=4096, kv_tokens=None, lanes=None, can_share=True, step_s=0.0):
        self.capacity = Capacity(
            slots, context, kv_tokens or context * slots, lanes or slots + 4, 256, can_share
        )
        self.step_s = step_s
        self.lanes = {lane: [] for lane in range(self.capacity.lanes)}
        self.batches = None  # Set it to a list to record them.

    def decode(self, chunks):
        count = sum(len(chunk.tokens) for chunk in chunks)
        assert 0 < count <= self.capacity.batch_tokens
        assert len({chunk.lane for chunk in chunks}) == len(chunks) <= self.capacity.slots
        assert sum(chunk.outputs for chunk in chunks) <= self.capacity.lanes
        if not self._fits(count):
            return None
        if self.batches is not None:
            self.batches.append(chunks)
        if self.step_s:
            time.sleep(self.step_s)
        for chunk in chunks:
            lane = self.lanes[chunk.lane]
            assert chunk.position == len(lane)
            assert chunk.position + len(chunk.tokens) <= self.capacity.context
            for token in chunk.tokens:
                lane.append(_next_cell(lane, token))
        return [_logits(self.lanes[chunk.lane][i]) for chunk in chunks for i in range(-chunk.outputs, 0)]

    def share(self, source, target, length):
        assert self.capacity.can_share and not self.lanes[target] and length <= len(self.lanes[source])
        self.lanes[target] = self.lanes[source][:length]

    def truncate(self, lane, length):
        if not self.capacity.can_share and 0 < length < len(self.lanes[lane]):
            return False
        del self.lanes[lane][length:]
        return True

    def _fits(self, count):
        room, lanes = self.capacity.kv_tokens - count, self.lanes.values()
        return sum(map(len, lanes)) <= room or len({cell for lane in lanes for cell in lane}) <= room


def _next_cell(lane, token):
    last = lane[-1] if lane else Cell(0, 1)
    state = (last.state * 1_000_003 + token + 1) % 2_147_483_647
    if token == ANSWER_BEGINS[-1] and [cell.token for cell in lane[-10:]] == ANSWER_BEGINS[:-1]:
        text = b"".join(VOCABULARY.pieces[cell.token] for cell in lane)
        message = text.rpartition(b"<|im_start|>user\n")[2].rpartition(b"<|im_end|>")[0]
        return Cell(token, state, message if message.startswith((b"say ", b"crash")) else None)
    return Cell(token, state, last.script, last.said + 1)


def _logits(cell):
    row = BABBLE[cell.state % len(BABBLE)]
    if cell.script is None:
        return row
    if cell.script == b"crash":
        if cell.said == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        wanted = ord(".")
    else:
        text = cell.script.removeprefix(b"say ")
        wanted = text[cell.said] if cell.said < len(text) else END
    row = row.copy()
    row[wanted] = 100
    return row


def scripted_model(*, name=NAME, digest="scripted", template=CHATML, **backend):
    return GenerationModel(
        name, digest, ScriptedBackend(**backend), VOCABULARY, ChatFormat(VOCABULARY, template)
    )


async def main(timers=TIMERS):
    settings = WorkerSettings()
    configure_logging(settings)
    configure_tracing("llamarelay-worker")
    given = settings.model_dump(include={"name", "slots", "context", "kv_tokens"}, exclude_none=True)
    model = (scripted_embedder if os.environ.get("SCRIPTED_EMBEDS") else scripted_model)(
        digest=os.environ.get("SCRIPTED_DIGEST", "scripted"),
        step_s=float(os.environ.get("SCRIPTED_STEP_S", 0)),
        **given,
    )
    async with connected(settings.redis_url) as redis:
        await run_worker(redis, model, Shutdown.on_signals(settings.grace), timers)


if __name__ == "__main__":
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())
