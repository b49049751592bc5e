import json
import signal
import socket
from contextlib import ExitStack

import numpy as np
from serving import PATIENCE, ok, refusal, wait_until

MIB = 1 << 20


def begin_post(server, path, size):
    """A connection that has sent a request's headers, and none of its body."""
    connection = socket.create_connection((server.client.base_url.host, server.client.base_url.port), PATIENCE)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {size}\r\n\r\n"
    connection.sendall(head.encode())
    return connection, connection.recv(4096)


def test_a_large_body_is_refused_before_it_is_sent(server, create):
    connection, answer = begin_post(server, f"{create(1).path}/points", 64 * MIB + 1)
    connection.close()
    assert answer.startswith(b"HTTP/1.1 413")


def test_a_large_body_of_undeclared_size_is_refused(client, create):
    pieces = (b" " * MIB for _ in range(65))
    assert "64 MiB" in refusal(client.post(f"{create(1).path}/points/delete", content=pieces), 413)


def test_a_body_of_too_many_tiny_values_is_refused(create):
    collection = create(1)
    for value, limit in [("[],", 2_000_000), ("0,", 16_000_000)]:
        assert f"limit of {limit:,}" in refusal(collection.post("points", f'{{"points": [{value * (limit + 1)}0]}}'))


def test_a_large_batch_is_refused(create):
    collection = create(1)
    assert "at most 10000" in refusal(collection.post("points", {"points": [{"id": 1, "vector": [1]}] * 10_001}))
    assert "at most 10000" in refusal(collection.post("points/delete", {"ids": [1] * 10_001}))


def test_a_large_reply_is_refused(create):
    collection = create(4096)
    collection.upsert(range(40), np.ones((40, 4096)), [{"text": "x" * 60_000}] * 40)
    for include in ("vector", "metadata"):
        body = {"vectors": [[0] * 4096] * 80, "k": 40, "include": [include]}
        assert "128 MiB" in refusal(collection.post("search/batch", body))
    assert len(collection.list_all()) == 40


def test_overload_is_refused_and_passes(server, create):
    collection = create(1)
    upload = json.dumps({"points": [{"id": 1, "vector": [1]}]}).ljust(8 * MIB)
    with ExitStack() as stack:
        for _ in range(4):
            connection, _ = begin_post(server, f"{collection.path}/points", 64 * MIB)
            stack.enter_context(connection).sendall(b" " * (63 * MIB))
        wait_until(lambda: collection.post("points", upload).status_code == 503, "the server to fill up")
        response = collection.post("points", upload)
        assert "overloaded" in refusal(response, 503)
        assert response.headers["Retry-After"] == "1"
        collection.search([0])
    wait_until(lambda: collection.post("points", upload).is_success, "the load to pass")


def test_sigterm_finishes_the_requests_in_flight(start_server, tmp_path):
    server = start_server("--data", tmp_path)
    collection, body = server.create(1), b'{"points": [{"id": "late", "vector": [1]}]}'
    connection, _ = begin_post(server, f"{collection.path}/points", len(body))
    with connection:
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(connection.getpeername()), "the server to stop listening")
        connection.sendall(body)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
    assert server.process.wait(PATIENCE) == 0
    server.start()
    assert ok(server.client.get(collection.point_path("late")))["vector"] == [1]


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
