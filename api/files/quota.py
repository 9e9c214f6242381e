"""How much of Redis a key's files and batches may take."""

from dataclasses import dataclass

from api.relay.client import Relay
from api.relay.keyring import Caller
from shared.errors import RelayError
from shared.redis.files import Quota

# New work may fill only this much of the quota, so that an upload does not stop a running batch.
_INTAKE_SHARE = 0.75


@dataclass(frozen=True)
class FileQuota:
    relay: Relay
    caller: Caller

    @property
    def for_results(self) -> Quota:
        return self._part(1)

    @property
    def for_new_work(self) -> Quota:
        return self._part(_INTAKE_SHARE)

    def reached(self, what: str = "this file") -> RelayError:
        if self.caller.file_quota_mb:
            limit = f"its quota of {self.caller.file_quota_mb:g} MB"
        else:
            limit = f"its share of the server's quota of {self.relay.settings.file_quota_mb:g} MB"
        message = (
            f"This key has no room for {what} within {limit}. "
            "Send less, delete files that it no longer needs, or raise --file-quota-mb."
        )
        return RelayError(400, message, code="storage_quota_exceeded")

    def _part(self, share: float) -> Quota:
        shared_mb, own_mb = self.relay.settings.file_quota_mb, self.caller.file_quota_mb or 0
        return Quota(shared_mb * 1e6 * share, self.relay.keyring.unnamed_keys, own_mb * 1e6 * share)
