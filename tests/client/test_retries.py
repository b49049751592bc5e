"""The client against a stand-in server that fails as it is told to."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from nearcube import Client
from nearcube.client import encoding, wire
from nearcube.errors import DiskFullError, InvalidInputError, NearcubeError, UnavailableError

GOOD = {"hits": [], "deleted": 1, "dim": 2, "metric": "l2"}
CODES = {422: "invalid_input", 500: "internal_error", 503: "unavailable", 507: "disk_full"}


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        step = self.server.script.pop(0)
        if step == "stall":
            self.rfile.read(1)
        elif step != "hang up":
            status = 503 if step == "wait" else step
            self.send_response(status)
            if step == "wait":
                self.send_header("Retry-After", "1")
            self.end_headers()
            reply = {"error": {"code": CODES[status], "message": "as scripted"}} if status in CODES else GOOD
            self.wfile.write(b"<html>" if status == 502 else json.dumps(reply).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def flaky(monkeypatch):
    monkeypatch.setattr(wire, "FIRST_PAUSE", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def follow(*script, **options):
            server.script, server.bodies = list(script), []
            return Client(f"127.0.0.1:{server.server_port}", **options).collection("songs")

        server.follow = follow
        yield server
        server.shutdown()


def test_passing_failures_are_retried_with_the_same_body(flaky):
    assert flaky.follow(503, "hang up", 502, 200).upsert(["a"], [[1, 2]]) == 1
    assert flaky.bodies == [b'{"points":[{"id":"a","vector":"AACAPwAAAEA="}]}'] * 4


def test_a_starting_server_is_waited_for_without_using_up_retries(flaky):
    start = time.monotonic()
    assert flaky.follow("wait", 502, 200, retries=1).search([1, 2]) == []
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize(
    ("script", "options", "kind"),
    [
        ([422], {}, InvalidInputError),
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


def test_a_delete_is_repeated_only_if_it_had_no_effect(flaky):
    assert flaky.follow(503, 200).delete(["a"]) == 1
    with pytest.raises(UnavailableError):
        flaky.follow("hang up", 200).delete(filter={"old": True})


def test_a_broken_upload_says_how_far_it_got(flaky, monkeypatch):
    monkeypatch.setattr(encoding, "REQUEST_BYTES", 33)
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
