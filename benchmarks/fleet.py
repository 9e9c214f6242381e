"""What the chaos, soak and cost runs share. They use the tests' processes and scripted model."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import aiohttp

from tests.support.chat import PATH, Outcome
from tests.support.processes import Cluster


@contextlib.contextmanager
def temporary_cluster(kind: type[Cluster] = Cluster) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder, kind(Path(folder)) as cluster:
        yield cluster


def open_session(timeout_s: float) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=timeout_s))


class Silence(NamedTuple):
    """A time in which a stream brought no text, on the monotonic clock."""

    began: float
    ended: float
    is_takeover: bool

    @property
    def seconds(self) -> float:
        return self.ended - self.began


async def send(
    session: aiohttp.ClientSession, url: str, body: dict, silences: list[Silence] | None = None, key: str = ""
) -> Outcome:
    """Notes each takeover of a stream, and any other silence of over a second, its first wait included."""
    body = {**body, "stream_options": {"include_usage": True}}
    spoke_at, speakers = time.monotonic(), 0
    async with session.post(url + PATH, json=body, headers={"x-api-key": key}) as response:
        outcome = Outcome(response.status)
        if response.content_type == "application/json":
            outcome.add_chunk(json.loads(await response.read()))
            outcome.done = response.ok
            return outcome
        async for line in response.content:
            outcome.add_line(line.decode().rstrip("\n"))
            if line.startswith(b"data: {") and b'"delta":{}' not in line and b'"role"' not in line:
                silence = Silence(spoke_at, time.monotonic(), is_takeover=0 < speakers < len(outcome.workers))
                if silences is not None and (silence.is_takeover or silence.seconds > 1):
                    silences.append(silence)
                spoke_at, speakers = silence.ended, len(outcome.workers)
        return outcome
