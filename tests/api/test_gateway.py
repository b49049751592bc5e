"""States that are hard to catch a real server in, with the application run in this process."""

import asyncio

import httpx
import numpy as np
import pytest
from serving import ok, refusal

from nearcube.api import limits
from nearcube.api.access import Access
from nearcube.api.app import create_app
from nearcube.api.monitor import Monitor
from nearcube.api.reports import Reporter
from nearcube.collection.catalog import Catalog
from nearcube.collection.records import Settings

SEARCH = "/v1/collections/c/search"


@pytest.fixture
def catalog():
    catalog = Catalog(None)
    catalog.create("c", Settings(1, "l2"))
    yield catalog
    catalog.close()


def run(catalog, scenario):
    async def main():
        transport = httpx.ASGITransport(create_app(Reporter(Monitor(log_all=False), catalog), Access()))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            await scenario(client)

    asyncio.run(main())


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


def test_only_probes_are_answered_until_the_data_is_loaded(catalog):
    async def scenario(client):
        ok(await client.get("/healthz"))
        for path in ("/readyz", "/v1/collections"):
            assert "starting" in refusal(await client.get(path), 503)
        catalog.load()
        ok(await client.get("/readyz"))

    run(catalog, scenario)


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS_IN_FLIGHT", 1), ("MAX_BYTES_IN_FLIGHT", 500_000)])
def test_too_many_requests_or_unsent_bytes_are_refused(catalog, monkeypatch, limit, value):
    async def scenario(client):
        slow, go_on = await start_slow_search(client)
        assert "overloaded" in refusal(await client.get("/v1/collections/c/points"), 503)
        ok(await client.get("/healthz"))
        go_on.set()
        ok(await slow)
        assert len(ok(await client.get("/v1/collections/c/points"))["points"]) == 8

    monkeypatch.setattr(limits, limit, value)
    catalog.load()
    catalog.get("c").upsert("abcdefgh", np.ones((8, 1), np.float32), [{"text": "x" * 60_000}] * 8).result()
    run(catalog, scenario)


def test_a_stalled_upload_is_given_up(catalog, monkeypatch):
    async def scenario(client):
        slow, _ = await start_slow_search(client)
        assert "stopped arriving" in refusal(await slow, 408)

    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05)
    catalog.load()
    run(catalog, scenario)
