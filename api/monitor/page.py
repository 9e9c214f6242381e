"""The live page. Its files need no key, as they hold no data: the page asks for that with the key."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    file.name: (file.read_bytes(), _TYPES[suffix])
    for file in (files("api.monitor") / "static").iterdir()
    if (suffix := PurePath(file.name).suffix) in _TYPES
}
_HEADERS = {
    # Even if a model's text got into the page as markup, it could load nothing and run nothing.
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}

PAGE_PATHS = {"/", *(f"/static/{name}" for name in _FILES)}

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def index() -> Response:
    return await static("index.html")


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    content, media_type = _FILES[name]
    return Response(content, headers=_HEADERS, media_type=media_type)
