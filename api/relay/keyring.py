"""Who a key stands for, and what they may do: the pod's own keys, and the named ones in Redis."""

import hashlib
import hmac
import time
from dataclasses import dataclass, replace

from pydantic import ValidationError

from shared.errors import RelayError
from shared.redis.named_keys import KEY_PREFIX, TENANT_PREFIX, NamedKey, digest_of, read_key, tenant_of
from shared.redis.scripts import Scripts
from shared.settings import ApiSettings


@dataclass(frozen=True)
class Caller:
    """A limit of None or 0 is no limit."""

    tenant: str
    name: str | None = None
    is_admin: bool = False
    """An admin sees the usage of all keys, and may pull, delete and unload models."""
    models: list[str] | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    file_quota_mb: float | None = None
    """The key's own quota, in place of a share of the server's."""

    def may_use(self, model: str) -> bool:
        return self.models is None or model in self.models

    def check_model(self, model: str) -> None:
        if not self.may_use(model):
            message = f"This key may not use the model {model!r}, only: {', '.join(self.models or [])}."
            raise RelayError(403, message, param="model", code="model_not_allowed")


class Keyring:
    def __init__(self, scripts: Scripts, settings: ApiSettings) -> None:
        self.asks_for_key = settings.asks_for_key
        """This follows from the pod's options alone, so nothing that happens to Redis can open the pod."""
        self.unnamed_keys = len(settings.api_key) if self.asks_for_key else 1
        self.anonymous = Caller(
            "anonymous",
            requests_per_minute=settings.requests_per_minute,
            tokens_per_minute=settings.tokens_per_minute,
        )
        self._scripts = scripts
        self._own = {
            digest_of(key.encode()): replace(self.anonymous, tenant=_tenant_of_own(key), is_admin=True)
            for key in settings.api_key
        }
        self._recent: dict[str, tuple[Caller, float]] = {}
        """Named keys by digest and by tenant, and until when Redis need not be asked again."""

    async def find(self, secrets: list[bytes]) -> Caller | None:
        """The caller with the first of these keys that is valid."""
        for secret in secrets:
            digest = digest_of(secret)
            # Digests have one length, and every key is compared, so the time taken tells nothing.
            if own := [caller for known, caller in self._own.items() if hmac.compare_digest(digest, known)]:
                return own[0]
            if secret.startswith(KEY_PREFIX.encode()) and (named := await self._named(digest=digest)):
                return named
        return None

    async def of_tenant(self, tenant: str) -> Caller:
        """For work that a key has asked for earlier, perhaps of another pod."""
        if not tenant.startswith(TENANT_PREFIX):
            return replace(self.anonymous, tenant=tenant)
        if caller := await self._named(tenant=tenant):
            return caller
        raise RelayError(401, "The API key was revoked.", code="invalid_api_key")

    async def _named(self, *, tenant: str = "", digest: str = "") -> Caller | None:
        now = time.monotonic()
        if (recent := self._recent.get(tenant or digest)) and now < recent[1]:
            return recent[0]
        try:
            key = await read_key(self._scripts, tenant=tenant, digest=digest)
        except ValidationError:
            message = "This key was stored in a format that this pod does not know."
            raise RelayError(500, message, code="unsupported_format") from None
        if key is None:
            self._recent.pop(tenant or digest, None)
            return None
        caller = self._caller_of(key)
        self._recent[key.digest] = self._recent[caller.tenant] = caller, now + self._scripts.timers.watchdog_s
        return caller

    def _caller_of(self, key: NamedKey) -> Caller:
        limits = key.model_dump(
            include={"models", "requests_per_minute", "tokens_per_minute", "file_quota_mb"}, exclude_none=True
        )
        return replace(
            self.anonymous, tenant=tenant_of(key.name), name=key.name, is_admin=key.admin, **limits
        )


def _tenant_of_own(key: str) -> str:
    """The tenant's name is stored in Redis, so a slow hash protects a weak key from guessing."""
    return hashlib.pbkdf2_hmac("sha256", key.encode(), b"llamarelay tenant", 20_000, 12).hex()
