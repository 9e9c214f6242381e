import asyncio
import contextlib

import pytest

from shared.process.shutdown import running


async def stubborn():
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Future()
    await asyncio.Future()


async def test_a_task_that_loses_a_cancellation_still_ends_however_deep_it_is():
    async def middle():
        async with running(stubborn()):
            await asyncio.Future()

    before = asyncio.all_tasks()
    async with running(middle()):
        await asyncio.sleep(0.01)
        assert len(asyncio.all_tasks() - before) == 2
    assert asyncio.all_tasks() == before


async def test_a_failing_task_ends_the_block_with_its_own_error():
    async def failing():
        raise LookupError

    with pytest.raises(LookupError):
        async with running(stubborn(), failing()):
            await asyncio.Future()
