"""The front door of every request: access, readiness, size and load, then a short cut for the busiest routes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter
from typing import Any

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearcube.api import limits
from nearcube.api.access import Access, is_public
from nearcube.api.errors import error_response
from nearcube.api.monitor import Monitor
from nearcube.api.protocol import leave_short_cut
from nearcube.api.routing import COLLECTIONS, parse_body
from nearcube.collection.interface import AnyCatalog, AnyCollection
from nearcube.errors import UnavailableError

HotRoute = tuple[type[BaseModel], Callable[[AnyCollection, Any], Awaitable[Response]]]

PIECE_BYTES = 256 << 10
_PREFIX = f"{COLLECTIONS}/"
_BUSY = "the server is overloaded; try again shortly"


class Load:
    """This worker's requests in progress, and the bytes of bodies and replies that each worker holds."""

    def __init__(self, sizes: Any = None, worker: int = 0) -> None:
        self.requests, self.sizes, self.worker = 0, sizes or [0], worker


class _Exchange:
    """One request's traffic, counted against the server's load until `close`."""

    __slots__ = ("_body", "_load", "_receive", "_send", "_size", "_start", "label", "status")

    def __init__(self, load: Load, receive: Receive, send: Send, label: tuple[bytes, bytes]) -> None:
        self._load = load
        self._receive = receive
        self._send = send
        self._size = 0
        self._body: bytes | None = None
        self._start: Message | None = None
        # The header with the request's id, and the reply's status once it has been sent.
        self.label, self.status = label, 0
        load.requests += 1

    async def read_body(self, declared_size: int) -> bytes:
        _check_size(declared_size)
        pieces: list[bytes] = []
        message = await self._receive()
        while True:
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            pieces.append(message.get("body", b""))
            if not self._hold(len(pieces[-1])):
                raise UnavailableError(_BUSY)
            _check_size(self._size)
            if not message.get("more_body"):
                self._body = b"".join(pieces)
                return self._body
            try:
                async with asyncio.timeout(limits.STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise HTTPException(408, "the body stopped arriving", {"Connection": "close"}) from None

    async def receive(self) -> Message:
        """Give the body again, then wait for the client to leave."""
        if self._body is None:
            return await self._receive()
        body, self._body = self._body, None
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(self, message: Message) -> None:
        """Send a large reply no faster than the client takes it, so that unread replies count as load."""
        if message["type"] == "http.response.start":
            self._start = message
            return
        body = message.get("body", b"")
        if len(body) > PIECE_BYTES and not self.status:
            await leave_short_cut()
            if not self._hold(len(body)):  # Only reads have large replies, so nothing has been changed.
                return await error_response(UnavailableError(_BUSY))({"type": "http"}, self._receive, self.send)
        if self._start is not None:
            start, self._start = self._start, None
            self.status = start["status"]
            await self._send({**start, "headers": [*start["headers"], self.label]})
        if len(body) > PIECE_BYTES:
            for offset in range(0, len(body), PIECE_BYTES):
                async with asyncio.timeout(limits.STALL_SECONDS):
                    await self._send({**message, "body": body[offset : offset + PIECE_BYTES], "more_body": True})
            message = {**message, "body": b""}
        await self._send(message)

    def close(self) -> None:
        self._load.requests -= 1
        self._load.sizes[self._load.worker] -= self._size

    def _hold(self, size: int) -> bool:
        """Count bytes against the load, and say whether there is room for them."""
        self._size += size
        load = self._load
        load.sizes[load.worker] += size
        # Small requests go on being served, as their number bounds them; so does a large one that is alone.
        return self._size <= PIECE_BYTES // 2 or sum(load.sizes) <= max(limits.MAX_BYTES_IN_FLIGHT, self._size)


class Gateway:
    """Wraps the FastAPI app. `hot` maps the end of a collection's POST path to the route's own model and function,
    which are then called directly: FastAPI's routing would take several times as long as a search."""

    def __init__(
        self,
        app: ASGIApp,
        catalog: AnyCatalog,
        access: Access,
        hot: Mapping[str, HotRoute],
        monitor: Monitor,
        load: Load,
    ) -> None:
        self._app = app
        self._catalog = catalog
        self._access = access
        self._hot = hot
        self._monitor = monitor
        self._load = load

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, route, name = perf_counter(), "", ""
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        exchange = _Exchange(self._load, receive, send, self._monitor.identify(headers))
        try:
            self._admit(method, path, headers)
            if method in ("GET", "HEAD"):
                return await self._app(scope, exchange.receive, exchange.send)
            body = await exchange.read_body(int(headers.get(b"content-length", 0)))
            name, _, action = path.removeprefix(_PREFIX).partition("/")
            if method != "POST" or not name or action not in self._hot:
                return await self._app(scope, exchange.receive, exchange.send)
            model, handle = self._hot[action]
            route = handle.__name__
            response = await handle(self._catalog.get(name), await parse_body(model, body))
            if len(response.body) > PIECE_BYTES:
                return await response(scope, receive, exchange.send)
            response.raw_headers.append(exchange.label)
            await response(scope, receive, send)
            exchange.status = response.status_code
        except ClientDisconnect:
            pass
        except Exception as error:
            if not exchange.status:
                await error_response(error)(scope, receive, exchange.send)
            elif not isinstance(error, TimeoutError):
                raise
        finally:
            exchange.close()
            if exchange.status:
                route = route or getattr(scope.get("route"), "name", "other")
                self._monitor.record(scope, route, name, exchange.status, perf_counter() - started)

    def _admit(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        self._access.check(method, path, headers)
        if self._catalog.ready and self._load.requests <= limits.MAX_REQUESTS_IN_FLIGHT:
            return
        if not is_public(method, path):
            raise UnavailableError(_BUSY if self._catalog.ready else "the server is starting; try again shortly")


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        raise HTTPException(
            413, f"the body passes the limit of {limits.MAX_BODY_BYTES >> 20} MiB: send smaller batches"
        )
