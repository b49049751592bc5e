"""Start servers on loopback, and put a data set into a Nearcube collection over HTTP."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import httpx
import numpy as np
import orjson
import pybase64

from benchmarks.datasets import Dataset
from benchmarks.machine import timed_environment
from benchmarks.traffic import Outcome, Request, drive, http_request

BATCH = 5000
BATCH_BYTES = 16_000_000
WRITERS = 2


def encoded(vector: np.ndarray) -> str:
    return pybase64.b64encode_as_string(vector.astype("<f4").tobytes())


def batches(points: np.ndarray) -> Iterator[range]:
    size = min(BATCH, BATCH_BYTES // points[0].nbytes)
    return (range(first, min(first + size, len(points))) for first in range(0, len(points), size))


def call(method: str, url: str, body: Any = None, key: str | None = None) -> Any:
    """An untimed request."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    reply = httpx.request(method, url, json=body, headers=headers, timeout=120, trust_env=False)
    if not reply.is_success:
        raise RuntimeError(f"{method} {url} gave {reply.status_code}: {reply.text[:500]}")
    return reply.json() if reply.content else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command: Sequence[object], check: Callable[[], object], **environment: str) -> Iterator[subprocess.Popen]:
    """Run a server for the length of the block, which starts once `check` stops raising."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=timed_environment(**environment)
        )
        try:
            deadline = time.monotonic() + 600
            while True:
                try:
                    check()
                    break
                except (OSError, RuntimeError, httpx.TransportError):
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-2000:]}") from None
                    time.sleep(0.05)
            yield process
        finally:
            process.terminate()
            process.wait()


@contextmanager
def nearcube_server(options: Sequence[str] = ()) -> Iterator[str]:
    """The URL of a durable server with an empty data folder."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "nearcube", "serve", "--port", port, "--data", folder, *options]
        with running(command, lambda: call("GET", f"{url}/readyz"), NEARCUBE_API_KEY="", NEARCUBE_WORKERS="1"):
            yield url


class Collection:
    """A collection that holds a data set, each point's id being its row. It exists for the length of a `with` block."""

    def __init__(self, server: str, data: Dataset, key: str | None = None) -> None:
        self.url = f"{server.rstrip('/')}/v1/collections/benchmark-{time.time_ns():x}"
        self.data, self.key = data, key

    def __enter__(self) -> "Collection":
        call("PUT", self.url, {"dim": self.data.train.shape[1], "metric": self.data.metric}, self.key)
        return self

    def __exit__(self, *error: object) -> None:
        call("DELETE", self.url, key=self.key)

    def upsert(self, rows: Sequence[int], **fields: Any) -> Request:
        points = [{"id": str(row), "vector": encoded(self.data.train[row]), **fields} for row in rows]
        return Request(http_request(f"{self.url}/points", {"points": points}, self.key), "write")

    def load(self) -> float:
        """Send every point, and return the seconds until no indexing is pending."""
        requests = [self.upsert(rows) for rows in batches(self.data.train)]
        start = time.perf_counter()
        drive(self.url, requests, connections=WRITERS).checked()
        while call("GET", self.url, key=self.key)["indexing"]:
            time.sleep(0.05)
        return time.perf_counter() - start

    def searches(self, *, base64: bool = False, **options: Any) -> list[Request]:
        bodies = ({"vector": encoded(vector) if base64 else vector, **options} for vector in self.data.test)
        payloads = (http_request(f"{self.url}/search", body, self.key) for body in bodies)
        return [Request(payload, query=query) for query, payload in enumerate(payloads)]

    @staticmethod
    def rows(reply: bytes) -> list[int]:
        return [int(hit["id"]) for hit in orjson.loads(reply)["hits"]]


def delivered(data: Dataset, outcome: Outcome, k: int, rows: Callable[[Any], list[int]] = Collection.rows) -> float:
    """The mean recall of the queries that were answered."""
    return float(np.mean([data.query_recall(query, rows(reply), k) for query, reply in outcome.replies.items()]))
