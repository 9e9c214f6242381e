"""A Redis that answers PING, and still cannot serve."""

import asyncio
import re

import pytest
import redis

from shared.errors import StartupError
from shared.redis.connection import connected
from tests.support.batches import ended, sayings, submit
from tests.support.chat import SCRIPTED, ask, until, whole
from tests.support.processes import ROOT, free_port, run_llamarelay
from tests.support.proxy import Proxy

LUA = ROOT / "shared/redis/lua"


def documented_user(cluster, *changes):
    """Returns the URL of a user with the ACL of the docs, and these changes to it."""
    (rule,) = re.findall(r"^ *ACL SETUSER llamarelay (.*)$", (ROOT / "docs/deployment.md").read_text(), re.M)
    cluster.command("ACL", "SETUSER", "llamarelay", "reset", *rule.split(), *changes)
    return cluster.redis_url.replace("//", "//llamarelay:PASSWORD@")


async def complaint(url):
    with pytest.raises(StartupError) as raised:
        async with connected(url):
            pass
    assert "\n" not in str(raised.value) and "PASSWORD" not in str(raised.value)
    return str(raised.value)


async def until_ready(client, status):
    async def reply_if_so():
        reply = await client.get("/ready")
        return reply.text if reply.status_code == status else None

    return await until(reply_if_so)


def test_the_check_tries_every_command_that_a_script_uses():
    tried = set(re.findall(r"{'([A-Z]+)'", (LUA / "requirements/try_commands.lua").read_text()))
    used = {name for path in LUA.rglob("*.lua") for name in re.findall(r"call\(\s*'(\w+)'", path.read_text())}
    assert used - tried == {"TIME"}  # Every script begins with it.


async def test_each_lack_in_an_acl_is_named(cluster):
    cluster.redis()
    lacks = {
        "resetchannels": "PUBLISH on the channels llamarelay:*",
        "resetkeys ~llamarelay:*": "keys arq:job:*",
        "resetkeys ~arq:*": "keys llamarelay:*",
        "-@scripting": "Lua scripts",
        "-time": "TIME",
        "-xadd": "XADD",
        "-multi": "MULTI",
        "-subscribe": "SUBSCRIBE",
    }
    for changes, named in lacks.items():
        assert named in await complaint(documented_user(cluster, *changes.split()))
    assert cluster.command("KEYS", "*") == []


async def test_a_cluster_and_a_replica_are_named(cluster):
    assert "cluster mode" in await complaint(
        cluster.redis(cluster_enabled="yes", cluster_port=free_port()).url
    )
    replica = cluster.redis("--replicaof", "127.0.0.1", str(free_port()))
    for command in (["api", "--port", "0"], ["worker", "model.gguf"]):
        result = run_llamarelay(*command, "--redis-url", replica.url)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 1 and "read-only replica" in line


async def test_the_documented_acl_serves_and_ready_follows_its_changes(cluster, connect):
    cluster.redis()
    url = documented_user(cluster)
    cluster.worker(redis_url=url)
    client = connect(cluster.api(redis_url=url))
    assert (await ended(client, await submit(client, sayings(1))))["status"] == "completed"
    for lack, named in [("resetchannels", "channels"), ("-subscribe", "SUBSCRIBE")]:
        cluster.command("ACL", "SETUSER", "llamarelay", lack)
        assert named in await until_ready(client, 503)
        assert (await whole(client, ask())).error["code"] == "redis_unavailable"
        cluster.command("ACL", "SETUSER", "llamarelay", "&llamarelay:*", "+subscribe")
        await until_ready(client, 200)
    assert (await whole(client, ask("say ok"))).text == "ok"


async def test_connections_leave_a_demoted_primary(cluster, connect):
    old, new = cluster.redis(), cluster.redis()
    async with Proxy(old.port) as address:  # It stands for a DNS name, which only new connections follow.
        await asyncio.to_thread(cluster.worker, redis_url=address.url)
        client = connect(await asyncio.to_thread(cluster.api, redis_url=address.url, declare_model=SCRIPTED))
        await until_ready(client, 200)
        cluster.command("FLUSHALL")
        cluster.command("REPLICAOF", "127.0.0.1", free_port())
        assert "replica" in await until_ready(client, 503)
        assert (await whole(client, ask())).status == 503
        assert (await client.get("/v1/models")).status_code == 503

        address.port = new.port
        with redis.Redis.from_url(new.url) as primary:
            await until(lambda: len(primary.client_list("pubsub")) and primary.keys("*:worker:*"))
        await until(lambda: not cluster.command("PUBSUB CHANNELS"))
        await until_ready(client, 200)
        assert (await whole(client, ask("say ok"))).text == "ok"
