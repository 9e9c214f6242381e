"""A file as it is stored, which is also how clients see it."""

import time
from typing import Literal, Self

from pydantic import BaseModel

from api.files.store import ItemStore
from api.http.errors import refuse
from shared.errors import RelayError
from shared.settings import ApiSettings

Purpose = Literal["batch", "batch_output", "vision", "user_data"]


class File(BaseModel):
    id: str
    object: Literal["file"] = "file"
    bytes: int
    created_at: int
    expires_at: int
    filename: str
    purpose: Purpose
    status: Literal["processed"] = "processed"

    @classmethod
    def new(cls, file_id: str, size: int, filename: str, purpose: Purpose, ttl_s: int) -> Self:
        now = int(time.time())
        return cls(
            id=file_id, bytes=size, created_at=now, expires_at=now + ttl_s, filename=filename, purpose=purpose
        )


async def read_file(store: ItemStore, file_id: str, param: str = "file_id") -> File:
    if item := await store.read("file-", file_id):
        return File.model_validate_json(item.record)
    raise file_not_found(param)


def file_not_found(param: str) -> RelayError:
    message = "No file has this id. It may have expired or been deleted, or belong to another API key."
    return RelayError(404, message, param=param, code="file_not_found")


def lifetime_s(asked_s: int | None, param: str, settings: ApiSettings) -> int:
    if asked_s and asked_s > settings.file_ttl:
        raise refuse(
            param, f"must not be above {settings.file_ttl}, the longest that this server keeps a file"
        )
    return asked_s or settings.file_ttl
