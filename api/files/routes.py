from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from starlette.responses import StreamingResponse

from api.dialects.common.fields import relay_of
from api.dialects.common.frames import Json
from api.dialects.common.reply import json_response
from api.files.multipart import Form
from api.files.record import File, read_file
from api.files.store import Direction, items_of, page_of
from api.files.upload import UploadFields, upload

router = APIRouter(prefix="/v1/files", tags=["Files"])


def _documents_form() -> dict[str, Any]:
    schema = UploadFields.model_json_schema()
    schema["properties"]["file"] = {"type": "string", "format": "binary"}
    schema["required"].append("file")
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


@router.post("", openapi_extra=_documents_form())
async def create_file(request: Request) -> File:
    """Upload the input of a batch."""
    return await upload(Form(request), items_of(request), relay_of(request).settings)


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
        File.model_validate_json(i.record) async for i in items_of(request).listed("file-", order, after)
    )
    wanted = (file.model_dump() async for file in files if not purpose or file.purpose == purpose)
    return json_response(await page_of(wanted, limit))


@router.get("/{file_id}")
async def retrieve_file(request: Request, file_id: str) -> File:
    return await read_file(items_of(request), file_id)


@router.get("/{file_id}/content")
async def download_file(request: Request, file_id: str) -> Response:
    """The bytes as they were uploaded, or the results of a batch."""
    items = items_of(request)
    file = await read_file(items, file_id)
    headers = {
        "content-length": str(file.bytes),  # By this a client notices a download that was cut off.
        "content-disposition": f"attachment; filename*=utf-8''{quote(file.filename, safe='')}",
        "x-content-type-options": "nosniff",
    }
    return StreamingResponse(items.content(file_id), headers=headers, media_type="application/octet-stream")


@router.delete("/{file_id}")
async def delete_file(request: Request, file_id: str) -> Json:
    """A batch that is reading the file goes on."""
    items = items_of(request)
    await read_file(items, file_id)
    await items.delete(file_id)
    return {"id": file_id, "object": "file", "deleted": True}
