"""What a forked process runs. The fork server imports this module once, for all of them."""

import gc
import sys
from functools import partial

import anyio._backends._asyncio  # noqa: F401  A pod imports it for its first request.
import pytest  # noqa: F401  multiprocessing imports the parent's main script, and so pytest, in each child.
import uvloop

import cli.api
import cli.batch.command
import cli.main
import cli.serve.command
import cli.status
import cli.worker
from tests.support import scripted

scripted.scripted_model()  # Its format is worked out once, for every child.
gc.freeze()  # Or each child's first collection would copy all the memory that it shares with the server.


def llamarelay(words, timers):
    """The command, with these timers for `api` and `worker`."""
    cli.api.api = partial(cli.api.api, timers=timers)
    cli.worker.worker = partial(cli.worker.worker, timers=timers)
    sys.argv = ["llamarelay", *words]
    cli.main.main()


def scripted_worker(timers):
    uvloop.run(scripted.main(timers))
