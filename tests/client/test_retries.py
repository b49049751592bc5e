"""The client against a stand-in server that fails as it is told to."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from nearcube import Client
from nearcube.client import inputs, wire
from nearcube.errors import DiskFullError, InvalidInputError, NearcubeError, PartialWriteError, UnavailableError

GOOD = {"hits": [], "upserted": 1, "patched": 1, "deleted": 1, "metadata": {}, "results": [{"deleted": 1}]}
GOOD |= {"vectors": {"": {"dim": 2, "metric": "l2", "sparse": False, "cube": {}}}}
CODES = {422: "invalid_input", 500: "internal_error", 503: "unavailable", 507: "disk_full"}
CODES |= {"wait": "unavailable", "partial_write": "partial_write"}


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        step = self.server.script.pop(0)
        if step == "stall":
            self.rfile.read(1)
        elif step != "hang up":
            status = 503 if step in ("wait", "partial_write") else step
            self.send_response(status)
            if step == "wait":
                self.send_header("Retry-After", "1")
            self.end_headers()
            reply = {"error": {"code": CODES[step], "message": "as scripted"}} if step in CODES else GOOD
            self.wfile.write(b"<html>" if status in (404, 502, 504) else json.dumps(reply).encode())

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def flaky(monkeypatch):
    monkeypatch.setattr(wire, "FIRST_PAUSE", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def connect(**options):
            return Client(f"127.0.0.1:{server.server_port}", **options)

        def follow(*script, **options):
            server.script, server.bodies = list(script), []
            return connect(**options).collection("songs")

        server.follow, server.connect = follow, connect
        yield server
        server.shutdown()


def test_passing_failures_are_retried_with_the_same_body(flaky):
    assert flaky.follow(503, "hang up", 502, 200).search([1, 2]) == []
    assert flaky.bodies == [b'{"vector":"AACAPwAAAEA=","k":10}'] * 4


def test_a_starting_server_is_waited_for_without_using_up_retries(flaky):
    start = time.monotonic()
    assert flaky.follow("wait", 502, 200, retries=1).search([1, 2]) == []
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize(
    ("script", "options", "kind"),
    [
        ([422], {}, InvalidInputError),
        ([404], {}, NearcubeError),
        ([500], {}, NearcubeError),
        ([507], {}, DiskFullError),
        ([502] * 4, {}, UnavailableError),
        (["wait"], {"retries": 0}, UnavailableError),
        (["stall"], {"timeout": 0.5}, UnavailableError),
    ],
)
def test_retries_end(flaky, script, options, kind):
    with pytest.raises(NearcubeError) as raised:
        flaky.follow(*script, 200, **options).search([1, 2])
    assert type(raised.value) is kind


WRITES = {
    "upsert": lambda client: client.collection("songs").upsert(["a"], [[1, 2]]),
    "upsert with progress": lambda client: client.collection("songs").upsert(["a"], [[1, 2]], progress=True),
    "patch": lambda client: client.collection("songs").patch("a", {"n": 1}),
    "delete": lambda client: client.collection("songs").delete(["a"]),
    "delete by filter": lambda client: client.collection("songs").delete(filter={"old": True}),
    "patch many": lambda client: client.collection("songs").patch_many(["a"], {"n": 1}),
    "patch by filter": lambda client: client.collection("songs").patch_many(filter={"n": 0}, metadata={"n": 1}),
    "write": lambda client: client.collection("songs").write([{"delete": {"ids": ["a"]}}]),
    "create": lambda client: client.create_collection("songs", 2),
    "drop": lambda client: client.delete_collection("songs"),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_repeated_only_if_it_had_no_effect(flaky, write):
    flaky.follow(503, 429, 200)
    WRITES[write](flaky.connect())
    assert flaky.bodies == [flaky.bodies[0]] * 3
    for failure in ("hang up", 502, 504, "partial_write"):
        flaky.follow(503, failure, 200)
        with pytest.raises(PartialWriteError, match="may have been applied"):
            WRITES[write](flaky.connect())
        assert flaky.script == [200]


def test_one_operation_is_still_a_compound_write(flaky):
    """Only that route is atomic across shards."""
    assert flaky.follow(200).write([{"delete": {"ids": ["a"]}}]) == [1]
    assert flaky.bodies == [b'{"operations":[{"delete":{"ids":["a"]}}]}']


def test_a_write_that_timed_out_may_have_been_applied(flaky):
    with pytest.raises(PartialWriteError):
        flaky.follow("stall", 200, timeout=0.2).upsert(["a"], [[1, 2]])
    assert flaky.script == [200]


def test_a_broken_upload_says_how_far_it_got(flaky, monkeypatch):
    monkeypatch.setattr(inputs, "REQUEST_BYTES", 33)
    with pytest.raises(DiskFullError, match="The first 3 points were stored"):
        flaky.follow(200, 200, 507).upsert(range(9), np.ones((9, 2)))


def test_no_server_and_no_proxy(flaky, monkeypatch):
    flaky.follow(200)
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{flaky.server_port}")
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert not client.is_ready()
        with pytest.raises(UnavailableError, match="is `nearcube serve` running"):
            client.list_collections()
    assert not flaky.bodies
