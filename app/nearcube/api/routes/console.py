"""Serves the console's files. They hold no data, so they need no key."""

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import Response

from nearcube.console import FOLDER

router = APIRouter(include_in_schema=False)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {file.name: file for file in FOLDER.iterdir() if file.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/")
def console_page() -> Response:
    return console_file("index.html")


@router.get("/console/{name}")
def console_file(name: str) -> Response:
    if (file := _FILES.get(name)) is None:
        raise HTTPException(404)
    return Response(file.read_bytes(), media_type=_TYPES[file.suffix], headers=_HEADERS)
