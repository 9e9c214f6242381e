"""From a form to a stored file, a chunk at a time."""

import contextlib
from typing import Literal

from pydantic import BaseModel, Field
from redis.exceptions import RedisError

from api.files.multipart import MultipartForm
from api.files.quota import FileQuota
from api.files.record import File, lifetime_s
from api.files.store import FORMAT_VERSION, PICTURE_VERSION, ItemStore, new_id, pack
from api.http.body import validate
from api.http.errors import refuse
from shared.errors import RelayError
from shared.redis.files import Verdict, finish_upload, upload_chunk

_SECONDS = "expires_after[seconds]"


class UploadFields(BaseModel):
    purpose: Literal["batch", "vision", "user_data"] = Field(description="The last two are for pictures.")
    anchor: Literal["created_at"] = Field("created_at", alias="expires_after[anchor]")
    seconds: int | None = Field(None, ge=1, alias=_SECONDS)


async def upload(form: MultipartForm, store: ItemStore, quota: FileQuota) -> File:
    file_id = new_id("file-")
    try:
        return await _store(form, file_id, store, quota)
    except RelayError:
        with contextlib.suppress(RedisError):  # The chunks then expire like a stalled upload's.
            await store.delete(file_id)
        raise


async def _store(form: MultipartForm, file_id: str, store: ItemStore, quota: FileQuota) -> File:
    name, count = store.name(file_id), 0
    async for chunk in form.chunks():
        verdict = await upload_chunk(store.scripts, name, count, pack(chunk), quota=quota.for_new_work)
        _check(verdict, quota)
        count += 1
    if not form.size:
        raise refuse("file", "is required" if form.filename is None else "is empty")
    fields = validate(form.fields, UploadFields)
    ttl_s = lifetime_s(fields.seconds, _SECONDS, quota.relay.settings)
    file = File.new(file_id, form.size, form.filename or "upload", fields.purpose, ttl_s)
    record = file.model_dump_json()
    version = FORMAT_VERSION if file.purpose == "batch" else PICTURE_VERSION
    verdict = await finish_upload(
        store.scripts, name, chunks=count, version=version, record=record, ttl_s=ttl_s
    )
    _check(verdict, quota)
    return file


def _check(verdict: Verdict, quota: FileQuota) -> None:
    if verdict == "full":
        raise quota.reached()
    if verdict == "lost":
        message = "The upload stalled for too long, or Redis lost its first part. Send it again."
        raise RelayError(503, message, code="state_lost")
