"""Every test that takes one of these fixtures runs against a server and against an embedded database."""

import asyncio
import inspect
import uuid
from contextlib import suppress

import pytest

from nearcube import AsyncClient, Client
from nearcube.errors import NotFoundError


class Awaited:
    """Lets the tests of the blocking client drive the async one."""

    def __init__(self, target, run):
        self._target, self._run = target, run

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._target, name)(*arguments, **options)
            if inspect.isasyncgen(result):
                return self._run(drain(result))
            result = result if name == "collection" else self._run(result)
            return Awaited(result, self._run) if name in ("collection", "create_collection") else result

        return call


async def drain(points):
    return [point async for point in points]


@pytest.fixture(params=["server", "embedded"])
def backend(request, server, tmp_path):
    """The arguments of a client."""
    if request.param == "server":
        return {"url": server.url}
    if request.config.getoption("--workers") > 1 or request.config.getoption("--shards"):
        pytest.skip("only the server differs in this run")
    return {"path": tmp_path / "data"}


@pytest.fixture
def name():
    return f"c.{uuid.uuid4().hex}"


def _used(client, name):
    yield client
    with suppress(NotFoundError):
        client.delete_collection(name)
    client.close()


@pytest.fixture
def blocking(backend, name):
    """A `Client`, from which the collection `name` is deleted afterwards."""
    yield from _used(Client(**backend), name)


@pytest.fixture(params=["blocking", "async"])
def either(request, backend, name):
    """The same, and then an `AsyncClient` in its likeness."""
    with asyncio.Runner() as runner:
        is_async = request.param == "async"
        yield from _used(Awaited(AsyncClient(**backend), runner.run) if is_async else Client(**backend), name)
