"""A tenant's pictures. Jobs and stored responses name them by digest, so each is stored only once."""

from collections.abc import Sequence

from shared.errors import RelayError
from shared.pictures import PictureFile
from shared.redis.scripts import Scripts

FORMAT_VERSION = 1


async def renew_pictures(scripts: Scripts, tenant: str, digests: Sequence[str], keep_s: float) -> list[int]:
    """Returns the bytes that each takes of the quota, or 0 for one that is not there."""
    sizes: list[int] = await scripts.run("renew_pictures", tenant, keep_s * 1000, *digests)
    return sizes


async def store_picture(
    scripts: Scripts, tenant: str, digest: str, file: PictureFile, *, keep_s: float, quota_bytes: float
) -> int:
    """Returns the bytes that it takes of the quota."""
    size: int = await scripts.run(
        "store_picture", tenant, keep_s * 1000, quota_bytes, digest, FORMAT_VERSION, *file
    )
    return size


async def read_picture(scripts: Scripts, tenant: str, digest: str) -> PictureFile:
    version, data, width, height = await scripts.run_with_retry("read_picture", tenant, digest)
    if version is None:
        message = "A picture has left Redis, by its age or by --picture-quota-mb. Send the request again."
        raise RelayError(503, message, code="state_lost")
    if int(version) != FORMAT_VERSION:
        message = f"The worker does not know picture format {int(version)}. Upgrade the workers first."
        raise RelayError(500, message, code="unsupported_job")
    return PictureFile(data, int(width), int(height))
