"""A request's whole input: its own items, and the stored ones that it names."""

from pydantic_core import to_json

from api.dialects.common.request.content import newest_user_turn
from api.dialects.common.request.fields import MAX_MESSAGES
from api.dialects.common.request.media import Media
from api.dialects.responses.items import listed, locate, role_of
from api.dialects.responses.request import Item, ResponsesRequest
from api.dialects.responses.store import ResponseStore, job_id_of
from api.http.body import MAX_BODY_BYTES
from api.http.errors import refuse
from api.http.ignored import Ignored
from api.http.json import Json
from api.http.resources import off_event_loop
from shared.errors import RelayError

WHY_MISSING = "It has expired, was deleted or not stored, or belongs to another API key"
NO_COMPACTION = (
    "compaction is not supported by this server. Have the client summarise the conversation itself"
)


async def gather_input(request: ResponsesRequest, store: ResponseStore, media: Media) -> list[Json]:
    items = await _earlier_turns(request.previous_response_id, store) if request.previous_response_id else []
    found = await _look_up({item.id for item in request.input if item.type == "item_reference"}, store)
    return await off_event_loop(lambda: _with_own_items(request, items, found, media))


def _with_own_items(
    request: ResponsesRequest, items: list[Json], found: dict[str, Json], media: Media
) -> list[Json]:
    newest = newest_user_turn([role_of(item.type, item.role) for item in request.input])
    for index, item in enumerate(request.input):
        place = f"input[{index}]"
        if item.is_foreign:
            is_last = index == len(request.input) - 1
            _leave_out(item, place, media.ignored, is_needed=is_last and not _has_a_question(items))
        elif item.type != "item_reference":
            items.append(listed(item, media, place if index == newest else None))
        elif item.id in found:
            items.append(found[item.id])
        else:
            message = f"Item with id {item.id!r} not found. {WHY_MISSING}."
            raise RelayError(404, message, param=f"{place}.id", code="item_not_found")
    if request.previous_response_id or found:
        _check_size(items)
    return items


def _has_a_question(items: list[Json]) -> bool:
    roles = (role_of(item["type"], item.get("role")) for item in items)
    return any(role in ("user", "tool") for role in roles)


def _leave_out(item: Item, place: str, ignored: Ignored, *, is_needed: bool) -> None:
    """A conversation that began elsewhere holds the calls of hosted tools."""
    if "compaction" in item.type:
        raise refuse(f"{place}.type", NO_COMPACTION)
    if is_needed:
        raise refuse(f"{place}.type", item.why_not(item.type))
    ignored.add(item.type)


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
