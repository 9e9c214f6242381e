"""A model that needs no weights. `python -m tests.support.scripted` runs a worker on it.

Its logits are a function of everything in a sequence, so any slip in the cache changes its answer. It
babbles, unless the last user message is "say TEXT", which it then says, or "crash", which kills it.
"""

import asyncio
import os
import signal
import time
from array import array
from dataclasses import dataclass
from functools import cache

import numpy as np

from shared.process.logging import configure_logging
from shared.process.shutdown import Shutdown
from shared.process.tracing import configure_tracing
from shared.protocol.timers import TIMERS
from shared.redis.connection import connected
from shared.settings import WorkerSettings
from tests.support.embedder import scripted_embedder
from tests.support.vocabulary import CHATML, byte_vocabulary
from worker.cache.store import Store
from worker.engine.backend import Capacity
from worker.formats.chat import ChatFormat
from worker.loading.prompt_cache import open_store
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
    rows.flags.writeable = False  # Every test in the process is handed these same rows.
    return rows


BABBLE = _babble()


@dataclass(eq=False, slots=True)
class Cell:
    token: int
    state: int
    """A hash of all tokens up to this one."""
    script: bytes | None = None
    said: int = 0


MEMORIES = {
    "plain": {},
    "window": {"window": 40},
    "recurrent": {"recurrent": True},
    "opaque": {"recurrent": True, "can_fork": False},
}


class ScriptedBackend:
    """As strict as llama.cpp's memory of each kind. Where that would be silently wrong, this asserts."""

    def __init__(
        self, *, slots=4, context=4096, kv_tokens=None, seq_ids=None, rows=16, memory="plain", step_s=0.0
    ):
        seq_ids = seq_ids or slots + 4
        kv_tokens = kv_tokens or context * slots
        self.capacity = Capacity(slots, context, kv_tokens, seq_ids, 256, slots + rows, **MEMORIES[memory])
        self.step_s = step_s
        self.cells = {seq_id: [] for seq_id in range(seq_ids)}
        self.batches = None  # Set it to a list to record them.
        self._oldest = dict.fromkeys(self.cells, 0)
        """The shortest length at which a sequence's local state is still there. None if it has none."""
        self._drafted = []

    def decode(self, chunks, meanwhile=None):
        count = sum(len(chunk.tokens) for chunk in chunks)
        assert 0 < count <= self.capacity.batch_tokens and not self._drafted
        assert len({chunk.seq_id for chunk in chunks}) == len(chunks) <= self.capacity.slots
        assert sum(chunk.outputs for chunk in chunks) <= self.capacity.batch_outputs
        assert self._fits(count), "the count of cells is wrong"
        if self.batches is not None:
            self.batches.append(chunks)
        if meanwhile:
            meanwhile()
        if self.step_s:
            time.sleep(self.step_s)
        self._recycle_windows()
        for chunk in chunks:
            cells = self.cells[chunk.seq_id]
            assert chunk.position == len(cells) and self.can_rewind(chunk.seq_id, len(cells))
            assert chunk.position + len(chunk.tokens) <= self.capacity.context
            for token in chunk.tokens:
                cells.append(_next_cell(cells, token))
            if chunk.guesses:
                assert self.capacity.can_fork and not (self._drafted and self.capacity.recurrent)
                self._drafted.append(chunk)
            if self.capacity.recurrent:
                self._oldest[chunk.seq_id] = len(cells)
        return [_logits(self.cells[chunk.seq_id][i]) for chunk in chunks for i in range(-chunk.outputs, 0)]

    def settle_draft(self, chunk, length):
        self._drafted.remove(chunk)
        cells = self.cells[chunk.seq_id]
        if self.capacity.recurrent and length < len(cells):
            length = self._oldest[chunk.seq_id] = chunk.position
        del cells[length:]
        return length

    def can_rewind(self, seq_id, length):
        oldest = self._oldest[seq_id]
        return oldest is not None and oldest <= length <= len(self.cells[seq_id])

    def fork(self, source, target, length):
        assert self.capacity.can_fork and not self.cells[target] and 0 < length <= len(self.cells[source])
        self.cells[target], self._oldest[target] = list(self.cells[source]), self._oldest[source]
        return self.rewind(target, length)

    def rewind(self, seq_id, length):
        assert not self._drafted and (self.capacity.can_fork or length == len(self.cells[seq_id]))
        if self.capacity.has_local_state:
            self._oldest[seq_id] = length if self.can_rewind(seq_id, length) else None
        del self.cells[seq_id][length:]
        assert self._fits(0), "the count of cells is wrong"
        return True

    def clear(self, seq_id):
        self.cells[seq_id], self._oldest[seq_id] = [], 0

    def save_cells(self, seq_id, start, end):
        assert self.capacity.can_fork and not self._drafted and start < end <= len(self.cells[seq_id])
        self._recycle_windows()
        return array(
            "q", [n for cell in self.cells[seq_id][start:end] for n in (cell.token, cell.state)]
        ).tobytes()

    def load_cells(self, seq_id, start, data):
        cells, numbers = self.cells[seq_id], array("q", data)
        assert start == len(cells) and self._fits(len(numbers) // 2)
        for token, state in zip(numbers[::2], numbers[1::2], strict=True):
            cells.append(_next_cell(cells, token))
            assert cells[-1].state == state, "these cells follow other tokens"
        if self.capacity.has_local_state:
            self._oldest[seq_id] = None
        return True

    def save_checkpoint(self, seq_id, length=None):
        assert self.capacity.has_local_state and self.capacity.can_fork and not self._drafted
        assert self.can_rewind(seq_id, length or len(self.cells[seq_id]))
        return self._checkpoint(seq_id, length)

    def load_checkpoint(self, seq_id, data):
        assert data == self._checkpoint(seq_id), "this checkpoint is of other tokens"
        self._oldest[seq_id] = len(self.cells[seq_id])
        return True

    def _checkpoint(self, seq_id, length=None):
        return b"%512d" % self.cells[seq_id][:length][-1].state

    def _recycle_windows(self):
        """llama.cpp may reuse any cell that a window has slid past, so here all of them go at once."""
        for seq_id, oldest in self._oldest.items():
            if oldest is not None and 0 < self.capacity.window < len(self.cells[seq_id]):
                self._oldest[seq_id] = len(self.cells[seq_id])

    def _fits(self, count):
        room, sequences = self.capacity.kv_tokens - count, self.cells.values()
        if sum(min(len(cells), self.capacity.window) for cells in sequences) > room:
            return False
        return (
            sum(map(len, sequences)) <= room or len({cell for cells in sequences for cell in cells}) <= room
        )


def _next_cell(cells, token):
    last = cells[-1] if cells else Cell(0, 1)
    state = (last.state * 1_000_003 + token + 1) % 2_147_483_647
    if token == ANSWER_BEGINS[-1] and [cell.token for cell in cells[-10:]] == ANSWER_BEGINS[:-1]:
        text = b"".join(VOCABULARY.pieces[cell.token] for cell in cells)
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


@cache
def _chat_format(template):
    return ChatFormat(VOCABULARY, template)


def scripted_model(*, name=NAME, digest="scripted", template=CHATML, store=None, **backend):
    backend = ScriptedBackend(**backend)
    return GenerationModel(
        name, digest, backend, VOCABULARY, _chat_format(template), store or Store(), template
    )


def one_token_every(seconds):
    """Options for a model that takes no drafts. They would copy a "say" from the prompt in a few steps."""
    return {"step_s": seconds, "memory": "opaque"}


async def main(timers=TIMERS):
    settings = WorkerSettings()
    configure_logging(settings)
    configure_tracing("llamarelay-worker")
    given = settings.model_dump(include={"name", "slots", "context", "kv_tokens"}, exclude_none=True)
    given["digest"] = os.environ.get("SCRIPTED_DIGEST", "scripted")
    given["step_s"] = float(os.environ.get("SCRIPTED_STEP_S", 0))
    if os.environ.get("SCRIPTED_EMBEDS"):
        model = scripted_embedder(**given)
    else:
        if settings.chat_template:
            given["template"] = settings.chat_template.read_text()
        memory = os.environ.get("SCRIPTED_MEMORY", "plain")
        store = open_store(given["digest"] + memory, settings, spare_bytes=40_000_000)
        model = scripted_model(memory=memory, store=store, **given)
    async with connected(settings.redis_url) as redis:
        await run_worker(redis, model, Shutdown.on_signals(settings.grace), timers)


if __name__ == "__main__":
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())
