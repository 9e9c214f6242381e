"""What pods and workers need of Redis. One that answers PING can still lack any of it."""

from redis.exceptions import ResponseError

from shared.redis import keys
from shared.redis.scripts import Scripts, is_read_only

_IS_REPLICA = "is a read-only replica. Use the primary's address, or redis+sentinel://"
_IS_CLUSTER = "is in cluster mode, which is not supported. Use one primary, with Sentinel for failover"
_SEE_DOCS = "docs/deployment.md has the ACL that is needed"


async def unmet_by_server(scripts: Scripts) -> str | None:
    """Completes the sentence "Redis ...". Raises a RedisError if it cannot be reached."""
    try:
        refusal = await scripts.run("try_commands")
    except ResponseError as error:
        if is_read_only(error):
            return _IS_REPLICA
        return (
            f"does not run Lua scripts for this user, with EVALSHA, SCRIPT LOAD and TIME: {_explain(error)}"
        )
    if refusal:
        command, target, reason = (part.decode(errors="replace") for part in refusal)
        pattern = "llamarelay:*" if target == keys.PROBE else target.removesuffix("probe") + "*"
        kind = "channels" if command == "PUBLISH" else "keys"
        return f"refuses {command} on the {kind} {pattern}: {_explain(reason)}"
    try:
        async with scripts.redis.pipeline(transaction=True) as transaction:  # As arq reads a job.
            transaction.ping()
            await transaction.execute()
    except ResponseError as error:
        return None if "maxmemory" in str(error) else f"refuses MULTI, EXEC or PING: {_explain(error)}"
    return None


async def unmet_at_start(scripts: Scripts) -> str | None:
    """Also what cannot change while Redis runs, and what takes a connection of its own to find out."""
    if await _is_cluster(scripts):
        return _IS_CLUSTER
    return await unmet_by_server(scripts) or await _unmet_by_channels(scripts)


def refused_subscription(error: Exception) -> str:
    return f"refuses SUBSCRIBE or UNSUBSCRIBE on the channels llamarelay:*: {_explain(error)}"


async def _is_cluster(scripts: Scripts) -> bool:
    """Asks with HELLO because no ACL can forbid it, while most forbid INFO."""
    try:
        greeting = await scripts.redis.execute_command("HELLO")
    except ResponseError:  # A proxy may not know it. The other checks still tell whether all works.
        return False
    return b"cluster" in (greeting.values() if isinstance(greeting, dict) else greeting)


async def _unmet_by_channels(scripts: Scripts) -> str | None:
    connection = scripts.redis.connection_pool.make_connection()
    try:
        for command in ("SUBSCRIBE", "UNSUBSCRIBE"):
            await connection.send_command(command, keys.PROBE)
            await connection.read_response(push_request=True)
    except ResponseError as error:
        return refused_subscription(error)
    finally:
        await connection.disconnect(nowait=True)
    return None


def _explain(error: Exception | str) -> str:
    words = str(error).partition("\n")[0].partition(" script: ")[0].rpartition("caused error: ")[2]
    return f"{words[:200].rstrip('. ')}. {_SEE_DOCS}"
