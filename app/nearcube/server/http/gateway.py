"""The front door of every request: access, readiness, size and load, then a short cut for the busiest routes."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from time import perf_counter

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from nearcube.errors import UnavailableError
from nearcube.model.ids import NAME_PATTERN
from nearcube.server.http import limits
from nearcube.server.http.bodies import Bytes
from nearcube.server.http.calls import CALL, Call, leave_short_cut
from nearcube.server.http.frontend import FrontEnd
from nearcube.server.http.service import STARTING, Load, Service

PIECE_BYTES = 256 << 10
_BUSY = "the server is overloaded; try again shortly"


class _Exchange:
    """One request's traffic, counted against the server's load until `close`."""

    __slots__ = ("_front_end", "_load", "_receive", "_send", "_size", "_start", "label", "status")

    def __init__(
        self, load: Load, front_end: FrontEnd, receive: Receive, send: Send, label: tuple[bytes, bytes]
    ) -> None:
        self._load = load
        self._receive = receive
        self._send = send
        self._size = 0
        self._front_end = front_end
        self._start: Message | None = None
        # The header with the request's id, and the reply's status once it has been sent.
        self.label, self.status = label, 0
        load.requests += 1

    async def read_body(self, declared_size: int) -> Bytes:
        _check_size(declared_size)
        body = bytearray()
        message = await self._receive()
        while True:
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            piece: bytes = message.get("body", b"")
            if not self._hold(len(piece)):
                raise UnavailableError(_BUSY)
            _check_size(self._size)
            if not body and not message.get("more_body"):
                return piece
            body += piece
            if not message.get("more_body"):
                return body
            try:
                async with asyncio.timeout(limits.STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise HTTPException(408, "the body stopped arriving", {"Connection": "close"}) from None

    async def send(self, message: Message) -> None:
        """Send a large reply no faster than the client takes it, so that unread replies count as load."""
        if message["type"] == "http.response.start":
            self._start = message
            return
        body = message.get("body", b"")
        if len(body) > PIECE_BYTES and not self.status:
            await leave_short_cut()
            if not self._hold(len(body)):  # Only reads have large replies, so nothing has been changed.
                refusal = self._front_end.error_response(UnavailableError(_BUSY))
                return await refusal({"type": "http"}, self._receive, self.send)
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
    """Gives a request to the first of the front ends whose paths match. The last one's have to match any."""

    def __init__(self, service: Service, front_ends: Sequence[FrontEnd]) -> None:
        self._service = service
        self._front_ends = front_ends
        self._monitor = service.reporter.monitor
        paths = [f"{each.collections}{NAME_PATTERN}/{end}" for each in front_ends for end in each.short_cuts]
        self.short_cuts = re.compile("|".join(paths).encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, route, name, call = perf_counter(), "", "", None
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        for front_end in self._front_ends:
            if front_end.paths.fullmatch(path):
                break
        exchange = _Exchange(self._service.load, front_end, receive, send, self._monitor.identify(headers))
        try:
            self._admit(front_end, method, path, headers)
            has_body = method not in ("GET", "HEAD")
            body = await exchange.read_body(int(headers.get(b"content-length", 0))) if has_body else b""
            call = Call(self._service, body, receive)
            name, _, action = path.removeprefix(front_end.collections).partition("/")
            if method != "POST" or not name or action not in front_end.hot:
                scope[CALL] = call
                return await front_end.app(scope, receive, exchange.send)
            model, handle = front_end.hot[action]
            route = handle.__name__
            response = await handle(call, await call.collection(name), await call.parse(model))
            if len(response.body) > PIECE_BYTES:
                return await response(scope, receive, exchange.send)
            response.raw_headers.append(exchange.label)
            await response(scope, receive, send)
            exchange.status = response.status_code
        except ClientDisconnect:
            pass
        except Exception as error:
            if not exchange.status:
                await front_end.error_response(error)(scope, receive, exchange.send)
            elif not isinstance(error, TimeoutError):
                raise
        finally:
            if call is not None:
                call.close()
            exchange.close()
            if exchange.status:
                route = route or getattr(scope.get("route"), "name", "other")
                self._monitor.record(scope, route, name, exchange.status, perf_counter() - started)

    def _admit(self, front_end: FrontEnd, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        service, is_public = self._service, partial(front_end.is_public, method, path)
        service.access.check(headers, is_public, partial(front_end.only_reads, method, path))
        if not (service.ready and service.load.requests <= limits.MAX_REQUESTS_IN_FLIGHT) and not is_public():
            raise UnavailableError(_BUSY if service.ready else STARTING)


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        raise HTTPException(
            413, f"the body passes the limit of {limits.MAX_BODY_BYTES >> 20} MiB: send smaller batches"
        )
