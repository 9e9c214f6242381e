"""What the chaos, soak and cost runs share. They use the tests' processes and scripted model."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp

from tests.support.chat import PATH, Outcome
from tests.support.processes import Cluster


@contextlib.contextmanager
def temporary_cluster() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        yield cluster


def open_session(timeout_s: float) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=timeout_s))


async def send(
    session: aiohttp.ClientSession, url: str, body: dict, takeover_pauses_s: list[float] | None = None
) -> Outcome:
    """A pause is the time from the last text of one worker to the first of the next."""
    async with session.post(url + PATH, json={**body, "stream_options": {"include_usage": True}}) as response:
        outcome = Outcome(response.status)
        if response.content_type == "application/json":
            outcome.add_chunk(json.loads(await response.read()))
            outcome.done = response.ok
            return outcome
        spoke_at, speakers = None, 0
        async for line in response.content:
            outcome.add_line(line.decode().rstrip("\n"))
            if line.startswith(b"data: {") and b'"delta":{}' not in line and b'"role"' not in line:
                if spoke_at and len(outcome.workers) > speakers and takeover_pauses_s is not None:
                    takeover_pauses_s.append(time.monotonic() - spoke_at)
                spoke_at, speakers = time.monotonic(), len(outcome.workers)
        return outcome
