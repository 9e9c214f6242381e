"""One page of a list, in OpenAI's shape."""

from collections.abc import AsyncIterator

from api.http.json import Json


def first_page(entries: list[Json], limit: int, *, no_id: str | None) -> Json:
    """`no_id` stands for the first and last id of an empty page, on which the APIs differ."""
    data = entries[:limit]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (no_id, no_id)
    return {
        "object": "list",
        "data": data,
        "first_id": first,
        "last_id": last,
        "has_more": len(entries) > limit,
    }


async def page_of(entries: AsyncIterator[Json], limit: int) -> Json:
    """Reads one entry past the limit, to learn whether there are more."""
    read: list[Json] = []
    while len(read) <= limit and (entry := await anext(entries, None)):
        read.append(entry)
    return first_page(read, limit, no_id="")
