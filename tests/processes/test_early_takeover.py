"""A killed worker is noticed by its closed subscription, long before its lease runs out."""

import signal
from dataclasses import replace

import pytest

from shared.redis import keys
from tests.support.chat import SCRIPTED, exactly, midway, until


@pytest.fixture
def client(cluster, connect):
    # No lease runs out within a test, and so only the early takeover can move a job.
    cluster.timers = replace(cluster.timers, lease_s=600)
    cluster.redis()
    return connect(cluster.api())


async def test_a_killed_workers_job_moves_though_its_lease_is_long(cluster, client):
    first = cluster.worker(step_s=0.05)
    stream, _ = await midway(client, exactly(200), chunks=3)
    cluster.worker(step_s=0)
    first.kill()
    reply = await stream
    assert (reply.tokens[1], len(set(reply.workers))) == (200, 2)


async def test_a_worker_whose_connections_were_only_cut_costs_the_job_no_try(cluster, client):
    first = cluster.worker(step_s=0.05)
    stream, outcome = await midway(client, exactly(4000), chunks=3)
    cluster.worker(step_s=0.05)
    first.signal(signal.SIGSTOP)  # So that it cannot subscribe again before its peer has looked.
    cluster.command("CLIENT", "KILL", "TYPE", "pubsub")
    await until(lambda: len(outcome.workers) == 2)
    (tries,) = cluster.command("KEYS", keys.TRIES + "*")
    assert cluster.command("GET", tries) == b"2"
    first.signal(signal.SIGCONT)
    await until(lambda: cluster.command("GET", tries) == b"1")
    assert stream.cancel()


async def test_a_released_worker_has_no_channel_and_is_never_presumed_dead(cluster, client):
    overdue_ms = cluster.command("TIME")[0] * 1000 + 300_000
    for name, presence in [("released", ()), ("killed", ("present_at", 1))]:
        fields = ("slots", 1, "busy", 0, "bulk", 0, "digest", "scripted", "open", 1, "stats", "{}", *presence)
        cluster.command("HSET", keys.WORKER + name, *fields)
        cluster.command("ZADD", keys.WORKERS + SCRIPTED, overdue_ms, name)
    cluster.worker()
    await until(lambda: not cluster.command("EXISTS", keys.WORKER + "killed"))
    assert cluster.command("EXISTS", keys.WORKER + "released")
