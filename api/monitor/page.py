"""The live page and /docs. Their files need no key, as they hold no data: they ask for that with the key."""

from pathlib import Path

import fastapi_offline
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

_ROOT = Path(__file__).parent / "static"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SWAGGER_UI = Path(fastapi_offline.__file__).parent / "static"
_ASSETS = {path.relative_to(_ROOT).as_posix(): path for path in _ROOT.rglob("*") if path.suffix in _TYPES}
_ASSETS |= {name: _SWAGGER_UI / name for name in ("swagger-ui.css", "swagger-ui-bundle.js")}

_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Even if a model's text got past the sanitizer, it could run nothing and reach no other host.
_PAGE_POLICY = f"{_POLICY}; require-trusted-types-for 'script'; trusted-types dompurify"
_HEADERS = {
    "cache-control": "no-cache",
    "x-content-type-options": "nosniff",
    # A browser would look up the host of each link in an answer, which tells that host's owner.
    "x-dns-prefetch-control": "off",
}

PAGE_PATHS = {"/", "/docs", *(f"/static/{name}" for name in _ASSETS)}

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def index() -> Response:
    return FileResponse(_ROOT / "index.html", headers=_HEADERS | {"content-security-policy": _PAGE_POLICY})


@router.api_route("/docs", methods=["GET", "HEAD"])
async def docs() -> Response:
    return FileResponse(_ROOT / "docs.html", headers=_HEADERS | {"content-security-policy": _POLICY})


@router.get("/static/{name:path}")
async def static(name: str) -> Response:
    if not (path := _ASSETS.get(name)):
        raise HTTPException(404)
    return FileResponse(path, headers=_HEADERS, media_type=_TYPES[path.suffix])
