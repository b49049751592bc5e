"""A client that a forked process inherits."""

import numpy as np
import pytest
from programs import run_program

BLOCKING = """
import multiprocessing, sys
from nearcube import Client

client = Client(sys.argv[1])
points = client.collection(sys.argv[2])

def nearest(n):
    return int(points.search([n], k=1)[0].id)

def close():
    client.close()

assert nearest(0) == 0
forking = multiprocessing.get_context("fork")
with forking.Pool(3) as pool:
    answers = pool.map_async(nearest, range(200), chunksize=1)
    assert [nearest(n) for n in range(200)] == list(range(200))
    assert answers.get(60) == list(range(200))
    pool.apply(close)
assert nearest(7) == 7
"""

ASYNC = """
import asyncio, gc, multiprocessing, sys
from nearcube import AsyncClient

client = AsyncClient(sys.argv[1], timeout=30, retries=0)
points = client.collection(sys.argv[2])

async def ask(numbers):
    for n in numbers:
        assert int((await points.search([n], k=1))[0].id) == n

async def child(first):
    await ask(range(first, first + 50))
    await client.close()
    gc.collect()

async def parent():
    await ask([0])
    forking = multiprocessing.get_context("fork")
    children = [forking.Process(target=lambda n=n: asyncio.run(child(n))) for n in (50, 100, 150)]
    for process in children:
        process.start()
    await ask(range(50))
    for process in children:
        process.join()
        assert process.exitcode == 0
    await ask(range(5))
    await client.close()

asyncio.run(parent())
"""

EMBEDDED = """
import gc, os, sys
import numpy as np
from nearcube import Client
from nearcube.errors import NearcubeError

def refused(call, words):
    try:
        call()
    except NearcubeError as error:
        return words in str(error)

def fill(client):
    points = client.create_collection("points", 4, "l2")
    points.upsert(range(9000), vectors)
    points.wait_until_indexed(100)
    assert [hits[0].id for hits in points.search_batch(vectors[:200], 1, recall=1)] == list(map(str, range(200)))
    return points

vectors = np.random.default_rng(0).normal(size=(9000, 4))
client = Client(path=sys.argv[1])
points = fill(client)
if not os.fork():
    assert refused(points.count, "is a fork") and refused(lambda: points.delete([1]), "is a fork")
    client.close()
    del client, points
    gc.collect()
    with Client(path=":memory:") as own:
        fill(own)
    sys.exit()
assert os.wait()[1] == 0
assert refused(lambda: Client(path=sys.argv[1]), "is using")
assert points.delete([1]) == 1
client.close()
assert Client(path=sys.argv[1]).collection("points").count() == 8999
"""


@pytest.mark.parametrize("program", [BLOCKING, ASYNC], ids=["blocking", "async"])
def test_each_process_gets_its_own_answers(server, create, program):
    points = create(1)
    points.upsert(range(200), np.arange(200)[:, None])
    run_program(program, server.url, points.name)


def test_an_embedded_database_stays_with_its_process(tmp_path):
    run_program(EMBEDDED, tmp_path)
