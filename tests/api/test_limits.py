import json
import os
import select
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from serving import PATIENCE, Remote, ids_of, ok, packed, refusal, wait_until

MIB = 1 << 20
FEW_DESCRIPTORS = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh")
# Of the 10,000 collections, how many are searched and written to. It is more than there are descriptors.
COLLECTIONS_USED = int(os.environ.get("COLLECTIONS_USED", 1100))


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


def test_exact_batches_whose_clients_leave_make_way(server, create, rng):
    collection = create(128)
    collection.upsert(range(40_000), rng.normal(size=(40_000, 128)))
    body = json.dumps({"vectors": [packed(rng.normal(size=128))] * 10_000, "recall": 1, "include": []}).encode()
    with ExitStack() as stack:
        connections = [begin_post(server, f"{collection.path}/search/batch", len(body))[0] for _ in range(8)]
        for connection in connections:
            stack.enter_context(connection).sendall(body)
        assert collection.get(7)["id"] == "7"
        assert len(collection.search_batch(rng.normal(size=(10, 128)))) == 10
        staying = connections.pop(0)
        for connection in connections:
            connection.close()
        # This is as heavy on the face of it, and so queues behind them, but takes no time.
        assert collection.search_batch(np.ones((100, 128)), recall=1, filter={"absent": 1}) == [[]] * 100
        assert not select.select([staying], [], [], 0)[0], "the first batch should still be running"


@pytest.mark.parametrize("workers", [1, 2])
def test_250_collections_are_served_with_1024_descriptors(start_server, tmp_path, workers):
    server = start_server("--data", tmp_path, launcher=FEW_DESCRIPTORS, workers=workers)

    def use(number):
        collection = server.create(1, name=f"c{number}")
        collection.upsert([number], [[number]])
        return collection

    with ThreadPoolExecutor(8) as pool:
        collections = list(pool.map(use, range(250)))
        assert list(pool.map(lambda each: ids_of(each.search([0])), collections)) == [[str(n)] for n in range(250)]
    ok(server.client.get("/healthz"))


def test_10000_collections_are_served_with_1024_descriptors(start_server, tmp_path):
    server = start_server("--data", tmp_path, launcher=FEW_DESCRIPTORS)
    server.create(1, name="c0").upsert(["old"], [[0]])
    server.stop()
    [original] = tmp_path.glob("collections/c0@*")
    for number in range(1, 9999):  # Far quicker than creating each.
        shutil.copytree(original, original.with_name(original.name.replace("c0@", f"c{number}@")))
    server.start()
    server.create(1, name="c9999").upsert(["old"], [[0]])

    def use(number):
        collection = Remote(server.client, f"c{number}")
        collection.upsert([number], [[1]])
        return ids_of(collection.search([0]))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(COLLECTIONS_USED))) == [["old", str(n)] for n in range(COLLECTIONS_USED)]
    counts = {each["name"]: each["count"] for each in ok(server.client.get("/v1/collections"))["collections"]}
    assert counts == {f"c{n}": 1 + (n < COLLECTIONS_USED) for n in range(10_000)}
    assert 'nearcube_points{collection="c9998"} ' in server.client.get("/metrics").text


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
