"""A client that a forked process inherits. Each program runs in a process of its own, free of the tests' threads."""

import subprocess
import sys

import numpy as np
import pytest
from serving import PATIENCE, clean_environment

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


def run_program(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=clean_environment())
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("program", [BLOCKING, ASYNC], ids=["blocking", "async"])
def test_each_process_gets_its_own_answers(server, create, program):
    points = create(1)
    points.upsert(range(200), np.arange(200)[:, None])
    run_program(program, server.url, points.name)
