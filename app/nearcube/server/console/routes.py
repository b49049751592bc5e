"""Serves the console's files. They hold no data, so they need no key."""

import re
from pathlib import Path

from fastapi import APIRouter, FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import Response

from nearcube.server.http.frontend import ErrorResponse, FrontEnd, answer_errors

router = APIRouter()

_PATHS = re.compile(r"/|/console/[\w.-]+")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {file.name: file for file in Path(__file__).parent.iterdir() if file.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def console_front_end(error_response: ErrorResponse) -> FrontEnd:
    app = FastAPI(openapi_url=None)
    app.include_router(router)
    answer_errors(app, error_response)
    return FrontEnd(_PATHS, app, error_response, public=_PATHS)


@router.get("/")
def console_page() -> Response:
    return console_file("index.html")


@router.get("/console/{name}")
def console_file(name: str) -> Response:
    if (file := _FILES.get(name)) is None:
        raise HTTPException(404)
    return Response(file.read_bytes(), media_type=_TYPES[file.suffix], headers=_HEADERS)
