"""Fetching a model while the event loop goes on."""

import asyncio

from shared.process.threads import in_daemon_thread
from worker.models import ModelFile, fetch


async def fetch_in_thread(model: str) -> ModelFile:
    """Fetch in a daemon thread, so that Ctrl-C need not wait for a download."""
    return await asyncio.wrap_future(in_daemon_thread(lambda: fetch(model), "fetch"))
