import stat

import httpx
import pytest
from serving import Server, ok, refusal, run_nearcube

KEY, READ_KEY = "the-full-key", "the-reading-key"


@pytest.fixture(scope="module")
def guarded():
    with Server("--memory", "--access-log", key=KEY, env={"NEARCUBE_READ_KEY": READ_KEY}) as server:
        server.create(2, name="c").upsert(["a", "search"], [[1, 2], [3, 4]])
        yield server


READS = [
    ("GET", "", None),
    ("GET", "/c", None),
    ("GET", "/c/points", None),
    ("GET", "/c/points/a", None),
    ("POST", "/c/points/get", {"ids": ["a"]}),
    ("POST", "/c/search", {"vector": [1, 2]}),
    ("POST", "/c/search/batch", {"vectors": [[1, 2]]}),
    ("POST", "/c/hash", {"vector": [1, 2]}),
]
WRITES = [
    ("PUT", "/search", {"dim": 2}),
    ("DELETE", "/c", None),
    ("POST", "/c/points", {"points": [{"id": "b", "vector": [1, 2]}]}),
    ("POST", "/c/points/delete", {"ids": ["a"]}),
    ("PATCH", "/c/points/search", {"metadata": {"x": 1}}),
    ("PATCH", "/c/points/get", {"metadata": {"x": 1}}),
    ("DELETE", "/c/search", None),
]


@pytest.mark.parametrize(("method", "path", "body"), READS + WRITES)
def test_each_route_needs_the_right_key(guarded, method, path, body):
    def call(authorization):
        request = guarded.client.build_request(method, f"/v1/collections{path}", json=body)
        del request.headers["Authorization"]
        request.headers.update({"Authorization": authorization} if authorization else {})
        return guarded.client.send(request)

    for wrong in (None, "Bearer", "Bearer wrong", f"Bearer {KEY}x", KEY, f"Basic {KEY}"):
        assert "Authorization: Bearer" in refusal(call(wrong), 401)
    if (method, path, body) in READS:
        ok(call(f"bearer {READ_KEY}"))
    else:
        assert "read-only" in refusal(call(f"Bearer {READ_KEY}"), 403)
    assert [point["metadata"] for point in ok(guarded.client.get("/v1/collections/c/points"))["points"]] == [{}, {}]


def test_probes_need_no_key_and_a_key_admits_any_host(guarded):
    for path in ("/healthz", "/readyz", "/openapi.json"):
        ok(httpx.get(guarded.url + path, trust_env=False))
    ok(guarded.client.get("/v1/collections", headers={"Host": "vectors.example"}))


def test_the_log_holds_no_keys_or_vectors(guarded):
    for vector in ([0.123456, 0.654321], [0.123456], [0.123456, "x"]):
        guarded.client.post("/v1/collections/c/search", json={"vector": vector})
    guarded.client.get("/v1/collections", headers={"Authorization": "Bearer a-wrong-key"})
    assert "/v1/collections/c/search" in guarded.log
    assert not [secret for secret in (KEY, READ_KEY, "a-wrong-key", "123456") if secret in guarded.log]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.example"},
    ],
)
def test_a_page_from_another_origin_can_neither_read_nor_write(create, client, headers):
    collection = create(1)
    write = client.post(f"{collection.path}/points", content='{"points": [{"id": 1, "vector": [1]}]}', headers=headers)
    for response in (write, client.get(collection.path, headers=headers)):
        refusal(response, 403)
        assert "access-control-allow-origin" not in response.headers
    assert collection.count() == 0


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1:8000", "[::1]:8000", "localhost"])
def test_the_servers_own_pages_are_allowed(client, host):
    ok(
        client.get(
            "/v1/collections", headers={"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        )
    )


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["--host", "0.0.0.0"], {"NEARCUBE_API_KEY": " "}, "needs an API key"),
        (["--host", ""], {}, "needs an API key"),
        ([], {"NEARCUBE_READ_KEY": "r"}, "needs an API key beside it"),
        (["--api-key", "k", "--read-key", "k"], {}, "should differ"),
        (["--make-key"], {}, "with --memory, set NEARCUBE_API_KEY"),
    ],
)
def test_an_unsafe_start_is_refused(arguments, env, cause):
    result = run_nearcube("serve", "--memory", "--port", 0, *arguments, env=env)
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_made_key_is_private_and_lasts(start_server, tmp_path):
    server = start_server(env={"NEARCUBE_DATA": str(tmp_path), "NEARCUBE_MAKE_KEY": "1", "NEARCUBE_API_KEY": ""})
    key = (tmp_path / "api-key").read_text().strip()
    assert stat.S_IMODE((tmp_path / "api-key").stat().st_mode) == 0o600
    assert key not in server.log
    server.restart()
    refusal(server.client.get("/v1/collections"), 401)
    ok(server.client.get("/v1/collections", headers={"Authorization": f"Bearer {key}"}))
