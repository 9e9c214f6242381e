"""Stored responses. Each is a hash of a version, the response and its input."""

from typing import Literal

from shared.redis.scripts import Scripts


async def store_response(
    scripts: Scripts,
    tenant: str,
    job_id: str,
    *,
    version: int,
    response: bytes,
    input_items: bytes,
    ttl_s: int,
    quota_bytes: float,
) -> None:
    """Retries, so that a finished answer is not thrown away for a restart of Redis."""
    await scripts.run_with_retry(
        "store_response", tenant, job_id, version, response, input_items, ttl_s * 1000, quota_bytes
    )


async def read_response(
    scripts: Scripts, tenant: str, job_id: str, part: Literal["response", "input"]
) -> tuple[int, bytes] | None:
    """The format's version, and the part."""
    version, data = await scripts.run("read_response", tenant, job_id, part)
    return None if version is None else (int(version), data)


async def delete_response(scripts: Scripts, tenant: str, job_id: str) -> None:
    await scripts.run("delete_response", tenant, job_id)
