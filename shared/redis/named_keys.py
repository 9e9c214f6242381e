"""Named API keys and their usage. Redis holds only a hash of each key."""

import contextlib
import hashlib
import secrets
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError

from shared.redis.scripts import Scripts

KEY_PREFIX = "sk-lr-"
TENANT_PREFIX = "named-"


class NamedKey(BaseModel):
    """A limit of None is the pod's own, and one of 0 is no limit."""

    # A pod must refuse a key with a restriction that a newer version set, not let it in as if it had none.
    model_config = ConfigDict(extra="forbid", frozen=True)

    version: Literal[1] = 1
    name: str
    digest: str
    created: int
    admin: bool = False
    models: list[str] | None = None
    """None allows all."""
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    file_quota_mb: float | None = None
    _stored: bytes = PrivateAttr(b"")

    @classmethod
    def decode(cls, record: bytes) -> Self:
        key = cls.model_validate_json(record)
        key._stored = record
        return key


@dataclass(frozen=True)
class KeyUsage:
    key: NamedKey
    requests: int
    prompt_tokens: int
    completion_tokens: int
    used_at: int


def new_secret() -> str:
    return KEY_PREFIX + secrets.token_hex(24)


def digest_of(secret: bytes) -> str:
    """A fast hash is enough for 192 random bits."""
    return hashlib.sha256(secret).hexdigest()


def tenant_of(name: str) -> str:
    """Follows from the name alone, so that a key's stored things outlive its secret."""
    return TENANT_PREFIX + hashlib.blake2b(name.encode(), digest_size=12).hexdigest()


async def put_key(scripts: Scripts, key: NamedKey, *, replaces: NamedKey | None) -> bool:
    """False if the name's record is no longer `replaces`: a change must not undo a revocation."""
    old = (replaces._stored, replaces.digest) if replaces else ("", "")
    return bool(await scripts.run("put_key", tenant_of(key.name), key.model_dump_json(), key.digest, *old))


async def remove_key(scripts: Scripts, name: str) -> bool:
    return bool(await scripts.run("remove_key", tenant_of(name)))


async def read_key(scripts: Scripts, *, tenant: str = "", digest: str = "") -> NamedKey | None:
    """By either. Raises ValidationError for a record of a newer version."""
    record = await scripts.run("read_key", tenant, digest)
    return NamedKey.decode(record) if record else None


async def list_keys(scripts: Scripts) -> list[KeyUsage]:
    """By name, without those of a newer version."""
    found = []
    for record, counts in await scripts.run("list_keys"):
        with contextlib.suppress(ValidationError):
            found.append(KeyUsage(NamedKey.decode(record), *(int(count or 0) for count in counts)))
    return sorted(found, key=lambda usage: usage.key.name)
