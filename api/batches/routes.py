import time
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, field_validator

from api.batches.record import Batch, Endpoint, batch_of, render_batch
from api.dialects.common.request.fields import Integer
from api.files.quota import FileQuota
from api.files.record import file_not_found, lifetime_s, read_file
from api.files.store import FORMAT_VERSION, ItemStore, new_id, store_of
from api.http.body import read_body
from api.http.context import context_of, relay_of
from api.http.errors import refuse
from api.http.json import json_response
from api.http.openapi import json_body
from api.http.pagination import page_of
from api.http.request_model import Fields
from shared.errors import RelayError
from shared.redis import batches

router = APIRouter(prefix="/v1/batches", tags=["Batches"])

_WINDOWS_S = {f"{hours}h": hours * 3600 for hours in range(1, 721)}
# However short the lifetime of files, an expired batch is still there when a pod comes to end it.
_WINDING_UP_S = 3600

_MetadataKey = Annotated[str, Field(max_length=64)]
_MetadataValue = Annotated[str, Field(max_length=512)]


class ExpiresAfter(Fields):
    anchor: Literal["created_at"] = "created_at"
    seconds: Integer = Field(ge=1)


class BatchRequest(Fields):
    input_file_id: str
    endpoint: Endpoint
    completion_window: str = Field("24h", description="From 1h to 720h.")
    metadata: dict[_MetadataKey, _MetadataValue] | None = Field(None, max_length=16)
    output_expires_after: ExpiresAfter | None = None

    @field_validator("completion_window")
    @classmethod
    def _is_hours(cls, window: str) -> str:
        if window not in _WINDOWS_S:
            raise ValueError("should be whole hours from 1h to 720h, such as 24h")
        return window


@router.post("", openapi_extra=json_body(BatchRequest))
async def create_batch(request: Request) -> Response:
    """Run the requests of an uploaded file in the workers' idle time."""
    body = await read_body(request, BatchRequest)
    store, settings = store_of(request), relay_of(request).settings
    if (await read_file(store, body.input_file_id, "input_file_id")).purpose != "batch":
        raise refuse("input_file_id", "is the result of a batch, not a file that was uploaded for one")
    now, window_s = int(time.time()), _WINDOWS_S[body.completion_window]
    asked_s = body.output_expires_after.seconds if body.output_expires_after else None
    batch = Batch(
        **body.model_dump(exclude={"output_expires_after"}),
        id=new_id("batch_"),
        created_at=now,
        expires_at=now + window_s,
        results_ttl_s=lifetime_s(asked_s, "output_expires_after.seconds", settings),
    )
    quota = FileQuota(relay_of(request), context_of(request.scope).caller)
    verdict = await batches.create_batch(
        store.scripts,
        store.name(batch.id),
        input_name=store.name(batch.input_file_id),
        version=FORMAT_VERSION,
        record=batch.model_dump_json(),
        ttl_s=window_s + _WINDING_UP_S + settings.file_ttl,
        quota=quota.for_new_work,
    )
    if verdict != "ok":
        raise quota.reached("another batch") if verdict == "full" else file_not_found("input_file_id")
    return json_response(render_batch(batch))


@router.get("")
async def list_batches(
    request: Request, limit: Annotated[int, Query(ge=1, le=100)] = 20, after: str | None = None
) -> Response:
    """This key's batches, the newest first."""
    entries = (
        render_batch(batch_of(item)) async for item in store_of(request).listed("batch_", "desc", after)
    )
    return json_response(await page_of(entries, limit))


@router.get("/{batch_id}")
async def retrieve_batch(request: Request, batch_id: str) -> Response:
    return json_response(render_batch(await _read(store_of(request), batch_id)))


@router.post("/{batch_id}/cancel")
async def cancel_batch(request: Request, batch_id: str) -> Response:
    """Stop a batch. What has ended stays in its files, and the other lines go into its error file."""
    store = store_of(request)
    await _read(store, batch_id)
    await batches.cancel_batch(store.scripts, store.name(batch_id), int(time.time()))
    batch = await _read(store, batch_id)
    if not batch.cancelling_at:
        raise RelayError(409, f"A batch that has {batch.status} cannot be cancelled.", code="batch_ended")
    return json_response(render_batch(batch))


async def _read(store: ItemStore, batch_id: str) -> Batch:
    if item := await store.read("batch_", batch_id):
        return batch_of(item)
    message = "No batch has this id. It may have expired, or belong to another API key."
    raise RelayError(404, message, param="batch_id", code="batch_not_found")
