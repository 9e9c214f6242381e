"""Fetching a model while the event loop goes on."""

import asyncio
import threading
from concurrent.futures import Future

from worker.models import ModelFile, fetch


async def fetch_in_thread(model: str) -> ModelFile:
    """Fetch in a daemon thread, so that Ctrl-C need not wait for a download."""
    result: Future[ModelFile] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(fetch(model))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
