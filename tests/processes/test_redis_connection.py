"""The parts of redis-py's connection that are replaced, on a real Redis."""

import asyncio
import signal

import pytest
import uvloop
from redis.exceptions import TimeoutError as RedisTimeoutError

from shared.process.shutdown import cancel_all, running
from shared.redis.connection import connected
from shared.redis.fleet import read_fleet
from shared.redis.pubsub import Subscriber
from shared.redis.scripts import Scripts
from tests.support.chat import until


async def test_arguments_arrive_as_redis_py_would_send_them(cluster):
    values = ["猫\x00\r\n", b"\xff\x00", "", 2**40, -0.1, memoryview(b"ab"), b"x" * 100_000]
    async with connected(cluster.redis().url) as redis:
        await redis.rpush("list", *values)
        sent = [bytes(redis.get_encoder().encode(value)) for value in values]
        assert await redis.lrange("list", 0, -1) == sent


def test_a_write_that_redis_does_not_take_times_out(cluster):
    """On the product's loop. In some releases of Python, asyncio's own buffers a write without limit."""
    server = cluster.redis()

    async def write():
        async with connected(f"{server.url}?socket_timeout=0.5") as redis:
            server.signal(signal.SIGSTOP)
            with pytest.raises(RedisTimeoutError, match="writing"):
                await redis.set("large", bytes(32 * 2**20))
            with pytest.raises(RedisTimeoutError, match="reading"):
                await redis.ping()
            server.signal(signal.SIGCONT)
            assert await redis.echo("mine") == b"mine"
            # The closed connection still drains its buffer, and the loop would warn if it ended first.
            await until(lambda: redis.exists("large"))

    uvloop.run(write())


async def test_a_channel_is_left_with_the_next_command_or_ping(cluster):
    async with connected(cluster.redis().url) as redis:
        subscriber = Subscriber(Scripts(redis, cluster.timers))

        async def has_none():
            return not await redis.pubsub_channels()

        async with running(subscriber.run()), asyncio.timeout(30):
            assert await subscriber.subscribe("a", print)
            subscriber.unsubscribe("a")
            assert await subscriber.subscribe("b", print)
            assert await redis.pubsub_channels() == [b"b"]
            subscriber.unsubscribe("b")
            await until(has_none)


async def test_a_task_that_is_cancelled_can_still_run_a_script(cluster):
    """Only a Python before 3.11.3, such as Debian 12's, needs help with this."""
    async with connected(cluster.redis().url) as redis:
        replies = []

        async def wait_and_clean_up():
            try:
                await asyncio.Future()
            finally:
                replies.append(await read_fleet(Scripts(redis)))

        task = asyncio.create_task(wait_and_clean_up())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert replies == [[]]


async def test_a_broken_connection_leaves_the_subscriber_uncancelled(cluster):
    """Before Python 3.11.3, the next timeout would end a task that is marked so, and no error would tell."""
    async with connected(cluster.redis().url) as redis:
        subscriber, heard = Subscriber(Scripts(redis, cluster.timers)), asyncio.Queue()
        task = asyncio.create_task(subscriber.run())
        assert await subscriber.subscribe("a", heard.put_nowait)
        await redis.client_kill_filter(_type="pubsub")
        assert await heard.get() is None
        marks = task.cancelling()
        await cancel_all([task])
        assert marks == 0
