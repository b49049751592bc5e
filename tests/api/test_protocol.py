"""A search that arrives in one piece takes a short cut. However it arrives, the answer has to be the same."""

import http.client
import json
import socket
import time

import pytest
from serving import PATIENCE, Server

BODIES = [
    {"vector": [0], "k": 2},
    {"id": "0", "k": 1},
    {"vector": [0], "k": 8},
    {"vector": [0, 0]},
    {"vector": [0], "k": 200, "include": []},
    {"vector": [3], "k": 1, "filter": {"n": 5}},
]


@pytest.fixture(scope="module")
def collection():
    with Server("--memory", key="key") as server:
        collection = server.create(1)
        collection.upsert(range(8), [[n] for n in range(8)], [{"n": n, "text": "x" * 50_000} for n in range(8)])
        yield collection


def request(collection, body, key="key", extra=""):
    content = json.dumps(body)
    head = f"POST {collection.path}/search HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n{extra}"
    return f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode()


def connect(collection):
    connection = socket.create_connection((collection.client.base_url.host, collection.client.base_url.port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_reply(stream):
    status = int(stream.readline().split()[1])
    return status, json.loads(stream.read(int(http.client.parse_headers(stream)["Content-Length"])))


@pytest.mark.parametrize("delivery", ["whole", "split", "pipelined"])
def test_the_answer_does_not_depend_on_how_the_bytes_arrive(collection, delivery):
    # A query string keeps a request off the short cut.
    usual = [collection.client.post(f"{collection.path}/search", params={"a": 1}, json=body) for body in BODIES]
    requests, replies = [request(collection, body) for body in BODIES], []
    with connect(collection) as connection, connection.makefile("rb") as stream:
        if delivery == "pipelined":
            connection.sendall(b"".join(requests))
        for sent in requests:
            for piece in {"whole": [sent], "split": [sent[:-5], sent[-5:]], "pipelined": []}[delivery]:
                connection.sendall(piece)
                time.sleep(0.01)
            replies.append(read_reply(stream))
    assert replies == [(response.status_code, response.json()) for response in usual]
    assert [status for status, _ in replies] == [200, 200, 200, 422, 200, 200]


def test_the_short_cut_checks_the_key_and_honours_a_closing_connection(collection):
    with connect(collection) as connection, connection.makefile("rb") as stream:
        connection.sendall(request(collection, BODIES[0], key="wrong"))
        assert read_reply(stream)[0] == 401
        connection.sendall(request(collection, BODIES[0], extra="Connection: close\r\n"))
        assert read_reply(stream)[0] == 200
        assert stream.read() == b""


def test_an_endless_header_is_refused(collection):
    with connect(collection) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nCookie: ".ljust((64 << 10) + 1, b"x"))
        assert connection.recv(4096).endswith(b"pass the limit of 64 KiB.")
