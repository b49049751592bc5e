"""States that are hard to catch a real server in, with the application run in this process."""

import asyncio
import json
import threading
from contextlib import closing

import httpx
import numpy as np
import pytest
from serving import PATIENCE, ok, refusal
from starlette.requests import ClientDisconnect

from nearcube.database.collection import LocalCollection
from nearcube.database.local import LocalDatabase
from nearcube.model.operations import Upsert
from nearcube.model.points import Points
from nearcube.model.queries import Count, NearestBatch
from nearcube.model.schema import Schema
from nearcube.server.app import create_app
from nearcube.server.http import bodies, limits
from nearcube.server.http.access import Access
from nearcube.server.http.monitor import Monitor
from nearcube.server.http.reports import Reporter
from nearcube.server.http.service import Service
from nearcube.storage.folder import DataFolder

C = "/v1/collections/c"
SEARCH = f"{C}/search"


@pytest.fixture
def database():
    with closing(LocalDatabase(None)) as database:
        database.create("c", Schema.single(1, "l2"))
        yield database


def fill(database, ids, metadata=None):
    database.get("c").write([Upsert(Points.of(ids, {"": np.ones((len(ids), 1))}, metadata))]).result()


def run(database, scenario):
    async def main():
        app = create_app(Service(database, Access(), Reporter(Monitor(log_all=False), database)))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            client.app = app
            await asyncio.wait_for(scenario(client), PATIENCE)

    asyncio.run(main())


async def post_until(leaving, app, path, body):
    """A request whose client leaves when it is told to, and gets no reply before."""
    messages = [{"type": "http.request", "body": body}]

    async def receive():
        return messages.pop() if messages else await leaving.wait() and {"type": "http.disconnect"}

    async def send(message):
        pytest.fail(f"a reply was sent: {message}")

    scope = {"type": "http", "method": "POST", "path": path, "headers": [], "query_string": b""}
    await app(scope, receive, send)


class Obstacle:
    """Stops the threads that meet it until it is lifted."""

    def __init__(self):
        self._met, self._lifted = threading.Semaphore(0), threading.Event()

    def meet(self):
        self._met.release()
        self._lifted.wait(PATIENCE)

    async def met(self):
        assert await asyncio.to_thread(self._met.acquire, timeout=PATIENCE)

    def lift(self):
        self._lifted.set()


@pytest.fixture
def obstacle():
    yield (obstacle := Obstacle())
    obstacle.lift()


async def light_requests_are_served(client):
    ok(await client.get(f"{C}/points/a"))
    ok(await client.post(SEARCH, json={"id": "a", "k": 500}))
    ok(await client.post(f"{SEARCH}/batch", json={"vectors": [[0]] * 200}))
    ok(await client.post(f"{C}/points", content=json.dumps({"points": [{"id": "a", "vector": [1]}]}).ljust(1 << 20)))


async def start_slow_search(client):
    """A request whose body stops half way, and the event that lets it go on."""
    begun, go_on = asyncio.Event(), asyncio.Event()

    async def body():
        yield b'{"vector":'.ljust(100_000)
        begun.set()
        await go_on.wait()
        yield b"[0]}"

    request = asyncio.create_task(client.post(SEARCH, content=body()))
    await begun.wait()
    return request, go_on


def test_only_probes_are_answered_until_the_data_is_loaded(database):
    async def scenario(client):
        ok(await client.get("/healthz"))
        for path in ("/readyz", "/v1/collections"):
            assert "starting" in refusal(await client.get(path), 503)
        database.load()
        ok(await client.get("/readyz"))

    run(database, scenario)


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS_IN_FLIGHT", 1), ("MAX_BYTES_IN_FLIGHT", 500_000)])
def test_too_many_requests_or_unsent_bytes_are_refused(database, monkeypatch, limit, value):
    async def scenario(client):
        slow, go_on = await start_slow_search(client)
        assert "overloaded" in refusal(await client.get("/v1/collections/c/points"), 503)
        ok(await client.get("/healthz"))
        go_on.set()
        ok(await slow)
        assert len(ok(await client.get("/v1/collections/c/points"))["points"]) == 8

    monkeypatch.setattr(limits, limit, value)
    database.load()
    fill(database, "abcdefgh", [{"text": "x" * 60_000}] * 8)
    run(database, scenario)


def test_a_stalled_upload_is_given_up(database, monkeypatch):
    async def scenario(client):
        slow, _ = await start_slow_search(client)
        assert "stopped arriving" in refusal(await slow, 408)

    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05)
    database.load()
    run(database, scenario)


def test_exact_batches_hold_up_nothing_lighter_and_end_when_their_clients_leave(database, obstacle, monkeypatch):
    read, endings = LocalCollection.read, []

    def obstructed(collection, query, checkpoint=lambda: None):
        if not isinstance(query, NearestBatch) or len(query.vectors) < 10_000:
            return read(collection, query, checkpoint)
        obstacle.meet()
        try:
            read(collection, query, checkpoint)
            endings.append("finished")
        except ClientDisconnect:
            endings.append("ended")
            raise

    async def scenario(client):
        leaving, body = asyncio.Event(), json.dumps({"vectors": [[0]] * 10_000, "recall": 1}).encode()
        heavy = asyncio.gather(*(post_until(leaving, client.app, f"{SEARCH}/batch", body) for _ in range(8)))
        for _ in range(2):
            await obstacle.met()
        await light_requests_are_served(client)
        leaving.set()
        await heavy
        obstacle.lift()
        ok(await client.post(f"{SEARCH}/batch", json={"vectors": [[0]] * 9000, "recall": 1}))  # It queues behind them.
        while len(endings) < 2:
            await asyncio.sleep(0.001)

    monkeypatch.setattr(LocalCollection, "read", obstructed)
    database.load()
    fill(database, "ab")
    run(database, scenario)
    assert endings == ["ended"] * 2, "and the other six never began"


def test_a_57_mib_upsert_is_parsed_in_pieces_and_dropped_if_its_client_leaves(database, obstacle, monkeypatch):
    validated, sizes = bodies._validated, []

    def obstructed(validate, text, place=(), skipped=0):
        sizes.append(len(text))
        if skipped > 5000:
            obstacle.meet()
        return validated(validate, text, place, skipped)

    async def scenario(client):
        vector = json.dumps([0.12345678] * 500)
        body = '{"points":[%s]}' % ",".join(f'{{"id":{n},"vector":{vector}}}' for n in range(10_000))  # noqa: UP031
        assert len(body) > 57 << 20
        leaving = asyncio.Event()
        heavy = asyncio.create_task(post_until(leaving, client.app, "/v1/collections/wide/points", body.encode()))
        await obstacle.met()
        assert max(sizes) < 100_000, "the parser holds the GIL for the length of a piece"
        await light_requests_are_served(client)
        leaving.set()
        await heavy
        obstacle.lift()
        newer = json.dumps({"points": [{"id": 0, "vector": [1] * 500}]}).ljust(9 << 20)  # It queues behind the other.
        ok(await client.post("/v1/collections/wide/points", content=newer))

    monkeypatch.setattr(bodies, "_validated", obstructed)
    database.create("wide", Schema.single(500))
    database.load()
    fill(database, "ab")
    run(database, scenario)
    assert database.get("wide").read(Count()) == 1


def test_a_collection_is_opened_off_the_event_loop(tmp_path, obstacle, monkeypatch):
    open_shard = LocalDatabase._open_shard

    def obstructed(database, home):
        obstacle.meet()
        return open_shard(database, home)

    async def scenario(client):
        first_uses = asyncio.gather(
            client.post("/v1/collections/new/search", json={"vector": [1]}),
            client.post("/v1/collections/new/points/delete", json={"ids": ["a"]}),
        )
        await obstacle.met()
        await light_requests_are_served(client)
        assert not first_uses.done()
        obstacle.lift()
        assert list(map(ok, await first_uses)) == [{"hits": []}, {"deleted": 0}]

    with closing(LocalDatabase(DataFolder(tmp_path))) as database:
        database.load()
        database.create("c", Schema.single(1, "l2"))
        fill(database, "ab")
        monkeypatch.setattr(LocalDatabase, "_open_shard", obstructed)
        database.create("new", Schema.single(1, "l2"))
        run(database, scenario)
