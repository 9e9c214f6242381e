from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from starlette.responses import StreamingResponse

from api.files.multipart import MultipartForm
from api.files.quota import FileQuota
from api.files.record import File, read_file
from api.files.store import store_of
from api.files.upload import UploadFields, upload
from api.http.context import context_of, relay_of
from api.http.json import Json, json_response
from api.http.openapi import request_body
from api.http.pagination import page_of
from shared.redis.files import Direction

router = APIRouter(prefix="/v1/files", tags=["Files"])


def _form_body() -> Json:
    schema = UploadFields.model_json_schema()
    schema["properties"]["file"] = {"type": "string", "format": "binary"}
    schema["required"].append("file")
    return request_body("multipart/form-data", schema)


@router.post("", openapi_extra=_form_body())
async def create_file(request: Request) -> File:
    """Upload the input of a batch, or a picture."""
    quota = FileQuota(relay_of(request), context_of(request.scope).caller)
    return await upload(MultipartForm(request), store_of(request), quota)


@router.get("")
async def list_files(
    request: Request,
    purpose: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    order: Direction = "desc",
    after: str | None = None,
) -> Response:
    """This key's files, the newest first."""
    files = (
        File.model_validate_json(i.record) async for i in store_of(request).listed("file-", order, after)
    )
    wanted = (file.model_dump() async for file in files if not purpose or file.purpose == purpose)
    return json_response(await page_of(wanted, limit))


@router.get("/{file_id}")
async def retrieve_file(request: Request, file_id: str) -> File:
    return await read_file(store_of(request), file_id)


@router.get("/{file_id}/content")
async def download_file(request: Request, file_id: str) -> Response:
    """The bytes as they were uploaded, or the results of a batch."""
    store = store_of(request)
    file = await read_file(store, file_id)
    headers = {
        "content-length": str(file.bytes),  # Lets a client notice a download that was cut off.
        "content-disposition": f"attachment; filename*=utf-8''{quote(file.filename, safe='')}",
        "x-content-type-options": "nosniff",
    }
    return StreamingResponse(store.content(file_id), headers=headers, media_type="application/octet-stream")


@router.delete("/{file_id}")
async def delete_file(request: Request, file_id: str) -> Json:
    """A batch that is reading the file goes on."""
    store = store_of(request)
    await read_file(store, file_id)
    await store.delete(file_id)
    return {"id": file_id, "object": "file", "deleted": True}
