"""The load generator. Requests are encoded beforehand and replies decoded afterwards, so it only moves bytes."""

import asyncio
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter, process_time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httptools
import numpy as np
import orjson
import uvloop

# How long replies are waited for once the time is up.
GRACE_SECONDS = 10


class Request(NamedTuple):
    payload: bytes
    kind: str = "search"
    query: int | None = None  # The latest reply to each numbered query is kept, to score its recall.


def http_request(url: str, body: Any, key: str | None = None) -> bytes:
    """A POST of `body` as JSON, which may hold NumPy arrays."""
    parts, content = urlsplit(url), orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
    lines = [f"POST {parts.path} HTTP/1.1", f"Host: {parts.netloc}", "Content-Type: application/json"]
    lines += [f"Content-Length: {len(content)}", *([f"Authorization: Bearer {key}"] if key else [])]
    return "\r\n".join([*lines, "", ""]).encode() + content


class Connection(asyncio.Protocol):
    """Carries one request at a time. A reply is (error or None, body)."""

    def __init__(self) -> None:
        self.reply: asyncio.Future[tuple[str | None, Any]] | None = None

    def connection_made(self, transport) -> None:
        self.transport = transport

    def connection_lost(self, error) -> None:
        self.finish("connection lost", None)

    def finish(self, error: str | None, body: Any) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_result((error, body))

    def ask(self, payload: bytes) -> asyncio.Future[tuple[str | None, Any]]:
        self.reply = asyncio.get_running_loop().create_future()
        self.transport.write(payload)
        return self.reply


class Http(Connection):
    def __init__(self) -> None:
        super().__init__()
        self.chunks: list[bytes] = []
        self.on_body = self.chunks.append
        self.parser = httptools.HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_complete(self) -> None:
        status = self.parser.get_status_code()
        self.finish(None if status < 300 else f"HTTP {status}", b"".join(self.chunks))
        self.chunks.clear()
        if not self.parser.should_keep_alive():
            self.transport.close()


@dataclass
class Outcome:
    seconds: float = 0
    busy: float = 0  # The share of one core that the generator itself used.
    latencies: dict[str, list[float]] = field(default_factory=dict)  # Of the successes, by kind, in seconds.
    errors: dict[str, list[str]] = field(default_factory=dict)
    replies: dict[int, Any] = field(default_factory=dict)

    def rate(self, kind: str = "search") -> float:
        return len(self.latencies.get(kind, ())) / self.seconds

    def milliseconds(self, percentile: float, kind: str = "search") -> float | None:
        return 1000 * float(np.percentile(self.latencies[kind], percentile)) if kind in self.latencies else None

    def checked(self) -> "Outcome":
        for kind, errors in self.errors.items():
            raise RuntimeError(f"{len(errors)} {kind} requests failed, the first with {errors[0]}")
        return self


def drive(
    url: str,
    requests: Iterable[Request],
    *,
    connections: int,
    seconds: float = math.inf,
    rate: float | None = None,
    protocol: type[Connection] = Http,
) -> Outcome:
    """Send requests until they or the seconds run out: back to back on each connection, or `rate` a second in all.

    At a fixed rate, the time that a request spends waiting for a free connection counts as latency.
    """
    parts, outcome = urlsplit(url), Outcome()
    secure = parts.scheme == "https"
    port = parts.port or (443 if secure else 80)

    async def connect() -> Connection:
        return (await asyncio.get_running_loop().create_connection(protocol, parts.hostname, port, ssl=secure))[1]

    async def work(connection: Connection, numbered: Iterator[tuple[int, Request]], start: float) -> None:
        try:
            for number, (payload, kind, query) in numbered:
                now = perf_counter()
                due = start + number / rate if rate else now
                if max(now, due) - start >= seconds:
                    break
                if due > now:
                    await asyncio.sleep(due - now)
                    due = perf_counter()
                try:
                    if connection.transport.is_closing():
                        connection = await connect()
                    error, body = await connection.ask(payload)
                except OSError:
                    error, body = "could not connect", None
                    await asyncio.sleep(0.1)
                if error:
                    outcome.errors.setdefault(kind, []).append(error)
                    continue
                outcome.latencies.setdefault(kind, []).append(perf_counter() - due)
                if query is not None:
                    outcome.replies[query] = body
        except asyncio.CancelledError:
            outcome.errors.setdefault(kind, []).append("no reply")
        finally:
            connection.transport.abort()

    async def run() -> None:
        opened = [await connect() for _ in range(connections)]
        numbered, start, spent = enumerate(requests), perf_counter(), process_time()
        workers = [asyncio.create_task(work(connection, numbered, start)) for connection in opened]
        await asyncio.wait(workers, timeout=None if math.isinf(seconds) else seconds + GRACE_SECONDS)
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers)
        outcome.seconds = perf_counter() - start
        outcome.busy = (process_time() - spent) / outcome.seconds

    uvloop.run(run())
    return outcome
