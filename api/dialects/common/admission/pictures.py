"""Puts a job's pictures into Redis before it is queued. One that is not there yet is tried in the sandbox."""

import base64
import binascii

from api.dialects.common.request.media import UNREADABLE, Media, PictureSource, base64_of
from api.files.record import read_file
from api.files.store import ItemStore
from api.http.errors import refuse
from api.http.resources import current_account
from api.relay.client import Relay
from shared.errors import RelayError
from shared.limits import sandbox
from shared.limits.budget import OverBudget, charge
from shared.pictures import MAX_FILE_BYTES, PictureFile
from shared.pictures.decode import check
from shared.protocol.job import Job
from shared.redis.pictures import renew_pictures, store_picture

_CAP = sandbox.Cap(256, "a picture")
_CPU_S_PER_PICTURE = 0.5


class _Useless(Exception):
    """Says what is wrong with a picture."""


async def admit_pictures(relay: Relay, job: Job, media: Media | None) -> Job:
    """For a client that waits: after all cheaper refusals."""
    if job.chat_with_pictures is None:
        return job
    return await relay.if_admitted(job, lambda: keep_pictures(relay, job, media))


async def keep_pictures(relay: Relay, job: Job, media: Media | None) -> Job:
    """Returns the job with a note in place of each picture that is of no use and cannot be refused."""
    if (chat := job.chat_with_pictures) is None or media is None:
        return job
    sizes = await renew_pictures(relay.scripts, job.tenant, chat.digests, media.keep_s)
    notes, total, quota_bytes = {}, sum(sizes), relay.settings.picture_quota_mb * 1e6
    for digest, size in zip(chat.digests, sizes, strict=True):
        source = media.sources.get(digest, PictureSource(kind="input_image"))  # Or a stored response has it.
        try:
            if file := await _new_file(ItemStore(relay.scripts, job.tenant), source, is_stored=size > 0):
                total += await store_picture(
                    relay.scripts, job.tenant, digest, file, keep_s=media.keep_s, quota_bytes=quota_bytes
                )
        except _Useless as error:
            if source.refused_as:
                raise refuse(source.refused_as, f"the picture {error}", "invalid_image") from None
            media.ignored.add(source.kind)
            notes[digest] = UNREADABLE
        if total > quota_bytes:
            raise refuse("messages", "the pictures are together larger than --picture-quota-mb")
    messages = [message.with_text_for(notes) for message in chat.messages]
    return job.with_chat(chat.model_copy(update={"messages": messages}))


async def _new_file(files: ItemStore, source: PictureSource, *, is_stored: bool) -> PictureFile | None:
    """A file that has been deleted is of no use, even while its picture is still stored."""
    account = current_account()
    size = await _size_of(files, source.file_id) if source.file_id else 0
    if is_stored:
        return None
    account.budget.limit_s += _CPU_S_PER_PICTURE
    if not source.file_id:
        return await account.run(account.resources.decoders, lambda: _checked(_from_base64(source.data)))
    await account.while_wanted(account.reserve(account.resources.parsed, size))
    data = b"".join([chunk async for chunk in files.content(source.file_id)])
    return await account.run(account.resources.decoders, lambda: _checked(data))


async def _size_of(files: ItemStore, file_id: str) -> int:
    try:
        size = (await read_file(files, file_id)).bytes
    except RelayError as error:
        if error.status != 404:
            raise
        raise _Useless("is not among this key's files") from None
    if size > MAX_FILE_BYTES:
        raise _Useless(f"is larger than {MAX_FILE_BYTES >> 20} MiB")
    return size


def _from_base64(data: str) -> bytes:
    """Line breaks, the URL-safe alphabet and missing padding all pass."""
    try:
        return base64.urlsafe_b64decode(base64_of(data) + "==")
    except (binascii.Error, ValueError):
        raise _Useless("is not valid base64") from None


def _checked(data: bytes) -> PictureFile:
    if not data:
        raise _Useless("is missing or empty")
    try:
        done = sandbox.call(check, data, cap=_CAP)
        charge(done.cpu_s)
    except OverBudget:
        raise _Useless(f"takes more than {_CAP.memory_mb} MB or the request's CPU time to decode") from None
    if isinstance(done.result, str):
        raise _Useless(done.result)
    return done.result
