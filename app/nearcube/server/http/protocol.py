"""uvicorn's HTTP protocol, with a short cut for a search that arrives in one piece.

uvicorn gives each request a task, and sends a reply's head and body in separate system calls, which together take
longer than a search. Here the application is run on the spot instead. If it has to wait for anything, it is dropped,
which a search can bear, and the request takes uvicorn's usual way.
"""

from typing import Any

from starlette.types import Message
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from nearcube.server.http.limits import MAX_HEAD_BYTES, SMALL_BODY_BYTES


class ShortCutProtocol(HttpToolsProtocol):
    # The body so far of a request that uvicorn has not been told about.
    _held: bytes | None = None
    # How much has come of a head that is not yet complete. uvicorn would keep any amount.
    _head_size: int | None = 0

    def data_received(self, data: bytes) -> None:
        if self._head_size is not None:
            self._head_size += len(data)
        super().data_received(data)
        if self._held is not None:
            self._hand_over(self._held)
        elif self._head_size and self._head_size > MAX_HEAD_BYTES:
            self.send_400_response(f"The URL and headers pass the limit of {MAX_HEAD_BYTES >> 10} KiB.")

    def on_headers_complete(self) -> None:
        self._head_size = None
        parser = self.parser
        gateway: Any = self.config.app
        if (
            gateway.short_cuts.fullmatch(self.url)
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (parser.should_upgrade() or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
        ):
            self._held = b""
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._held += body

    def on_message_complete(self) -> None:
        self._head_size = 0
        if self._held is not None:
            if len(self._held) <= SMALL_BODY_BYTES and self._answer(self._held):
                self._held = None
                self.on_response_complete()
                return
            self._hand_over(self._held)
        super().on_message_complete()

    def _hand_over(self, body: bytes) -> None:
        self._held = None
        super().on_headers_complete()
        super().on_body(body)

    def _answer(self, body: bytes) -> bool:
        """Run the application and send its reply, unless it starts to wait."""
        pieces: list[bytes] = []

        async def receive() -> Message:
            return {"type": "http.request", "body": body, "more_body": False}

        async def send(message: Message) -> None:
            if "status" in message:
                headers = b"\r\n".join(map(b": ".join, message["headers"]))
                pieces.extend((STATUS_LINE[message["status"]], headers, b"\r\n\r\n"))
            else:
                pieces.append(message["body"])

        scope: Any = self.scope
        scope.update(method="POST", path=self.url.decode(), raw_path=self.url, query_string=b"")
        running = self.app(scope, receive, send)
        try:
            running.send(None)
        except StopIteration:
            self.transport.write(b"".join(pieces))
            return True
        running.close()
        return False
