"""What a front end gives the gateway, and the plumbing for one that is written with FastAPI."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from re import Pattern
from typing import Annotated, Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp

from nearcube.database.interface import Collection
from nearcube.errors import NearcubeError
from nearcube.server.http.bodies import Body
from nearcube.server.http.calls import CALL, Call

ErrorResponse = Callable[[Exception], Response]
# The model of a route's body, and its function.
HotRoute = tuple[type[Body], Callable[[Call, Collection, Any], Awaitable[Response]]]


@dataclass(frozen=True)
class FrontEnd:
    """Patterns match whole paths."""

    paths: Pattern[str]
    app: ASGIApp
    # Words any failure, the gateway's refusals included.
    error_response: ErrorResponse
    # The GETs that hold no data, and so need no key.
    public: Pattern[str] | None = None
    # Besides GET, what the read-only key may call.
    reading_posts: Pattern[str] | None = None
    # The busiest POSTs, by the end of their path: `collections`, a name, a slash and that end. The gateway calls them
    # directly, since FastAPI's routing would take several times as long as a search.
    collections: str = ""
    hot: Mapping[str, HotRoute] = field(default_factory=dict)
    # The hot routes that only read and that seldom wait, which the protocol tries on the spot.
    short_cuts: tuple[str, ...] = ()

    def is_public(self, method: str, path: str) -> bool:
        return method in ("GET", "HEAD") and bool(self.public and self.public.fullmatch(path))

    def only_reads(self, method: str, path: str) -> bool:
        if method == "POST":
            return bool(self.reading_posts and self.reading_posts.fullmatch(path))
        return method in ("GET", "HEAD")


def answer_errors(app: FastAPI, error_response: ErrorResponse) -> None:
    async def on_error(request: Request, error: Exception) -> Response:
        if isinstance(error, ClientDisconnect):
            raise error
        return error_response(error)

    for kind in (HTTPException, RequestValidationError, NearcubeError, Exception):
        app.add_exception_handler(kind, on_error)


class _ParsedRequest(Request):
    def __init__(self, request: Request, parsed: BaseModel) -> None:
        headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._parsed = parsed

    async def body(self) -> bytes:
        return b"{}"  # Only if there is a body is its JSON asked for.

    async def json(self) -> BaseModel:
        return self._parsed


class JsonRoute(APIRoute):
    """Has the call parse a function's `body`, whatever its Content-Type, and hands FastAPI the result."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if (body := inspect.signature(self.endpoint).parameters.get("body")) is None:
            return handle

        async def parse_and_handle(request: Request) -> Response:
            return await handle(_ParsedRequest(request, await request.scope[CALL].parse(body.annotation)))

        return parse_and_handle


async def _call(request: Request) -> Call:
    call: Call = request.scope[CALL]
    return call


TheCall = Annotated[Call, Depends(_call)]
