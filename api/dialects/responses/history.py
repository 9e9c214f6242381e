"""A request's whole input: its own items, and the stored ones that it names."""

from pydantic_core import to_json

from api.dialects.common.fields import MAX_MESSAGES
from api.dialects.responses.items import listed, locate
from api.dialects.responses.request import ResponsesRequest
from api.dialects.responses.store import ResponseStore, job_id_of
from api.http.body import MAX_BODY_BYTES
from api.http.errors import refuse
from api.http.json import Json
from shared.errors import RelayError

WHY_MISSING = "It has expired, was deleted or not stored, or belongs to another API key"


async def gather_input(request: ResponsesRequest, store: ResponseStore) -> list[Json]:
    items = await _earlier_turns(request.previous_response_id, store) if request.previous_response_id else []
    found = await _look_up({item.id for item in request.input if item.type == "item_reference"}, store)
    for index, item in enumerate(request.input):
        if item.type == "item_reference" and item.id not in found:
            message = f"Item with id {item.id!r} not found. {WHY_MISSING}."
            raise RelayError(404, message, param=f"input[{index}].id", code="item_not_found")
        items.append(found[item.id] if item.type == "item_reference" else listed(item))
    if request.previous_response_id or found:
        _check_size(items)
    return items


async def _earlier_turns(response_id: str, store: ResponseStore) -> list[Json]:
    job_id = job_id_of(response_id)
    response = await store.response(job_id) if job_id else None
    items = await store.input_items(job_id) if job_id else None
    if response is None or items is None:
        message = f"Previous response with id {response_id!r} not found. {WHY_MISSING}."
        raise RelayError(400, message, param="previous_response_id", code="previous_response_not_found")
    if response["status"] in ("queued", "in_progress"):
        raise refuse("previous_response_id", "names a response that has not finished")
    return [*items, *response["output"]]


async def _look_up(wanted: set[str], store: ResponseStore) -> dict[str, Json]:
    found: dict[str, Json] = {}
    room = MAX_BODY_BYTES
    for job_id, is_input in filter(None, set(map(locate, wanted))):
        if is_input:
            items = await store.input_items(job_id) or []
        else:
            items = (await store.response(job_id) or {}).get("output", [])
        items = [item for item in items if item["id"] in wanted and item["status"] != "in_progress"]
        room -= len(to_json(items))
        if room < 0:
            raise _too_large()
        found |= {item["id"]: item for item in items}
    return found


def _check_size(items: list[Json]) -> None:
    """Input gathered from stored items has the same limits as input sent in the body."""
    room = MAX_BODY_BYTES
    for item in items:
        room -= len(to_json(item))
        if room < 0 or len(items) > MAX_MESSAGES:
            raise _too_large()


def _too_large() -> RelayError:
    limits = f"{MAX_MESSAGES} items or {MAX_BODY_BYTES >> 20} MiB"
    return refuse("input", f"has more than {limits}, with the stored items that it refers to")
