"""A head and a worker, each in a network namespace of its own, and two front ends."""

import itertools
import secrets
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
from chunks import check_no_reader_sees_half
from serving import NEARCUBE, Remote, Server, clean_environment, ids_of, ok, refusal, run_nearcube, wait_until

from benchmarks.networks import machine, tried_to_leave
from nearcube.cluster.layout import shard_of

HEAD = "10.77.0.2"
JOIN = f"{HEAD}:6379"
TOKEN = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


class Node:
    def __init__(self, inside, folder, *arguments):
        self.data, self._log = folder / "data", folder / "log"
        self._command = [*inside, *NEARCUBE, "node", "--data", self.data, *arguments]
        self.start()

    def start(self):
        with self._log.open("wb") as log:
            environment = clean_environment(TOKEN)
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=environment)
        wait_until(lambda: "Ready" in self._log.read_text() or self.process.poll() is not None, "a node to start")
        assert self.process.poll() is None, self._log.read_text()

    def kill_actor(self, kind):
        family = psutil.Process(self.process.pid).children(recursive=True)
        [actor] = [process for process in family if "".join(process.cmdline()[:1]).startswith(f"ray::{kind}")]
        actor.kill()

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            for process in [*parent.children(recursive=True), parent]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def cluster(network, tmp_path_factory):
    with ExitStack() as stack:

        def node(address, *arguments):
            started = Node(stack.enter_context(machine("hub", address)), tmp_path_factory.mktemp("node"), *arguments)
            stack.callback(started.kill)
            return started

        head, worker = node(HEAD, "--address", HEAD), node("10.77.0.3", "--join", JOIN)
        front, other = (stack.enter_context(Server("--ray", JOIN, env=TOKEN)) for _ in range(2))
        yield SimpleNamespace(head=head, worker=worker, front=front, other=other)


def test_front_ends_see_each_others_changes_at_once(cluster):
    for dim in (1, 2, 3):
        here = cluster.front.create(dim, name="again")
        there = Remote(cluster.other.client, "again")
        there.upsert("abcd", [[1] * dim] * 4)
        assert (here.count(), here.describe()["shards"]) == (4, 2)
        ok(cluster.other.client.delete(there.path))
        refusal(here.post("search", {"id": "a"}), 404)


def test_no_front_end_sees_anothers_compound_write_half_done(cluster):
    collection = cluster.front.create(1, name="chunks")
    check_no_reader_sees_half([collection, Remote(cluster.other.client, "chunks")], rounds=40)


def test_a_node_with_another_token_is_refused(cluster, tmp_path):
    result = run_nearcube("node", "--join", JOIN, "--data", tmp_path, env={"RAY_AUTH_TOKEN": "another"})
    assert result.returncode == 1
    assert "RAY_AUTH_TOKEN" in result.stderr


@contextmanager
def steady_writes(collections):
    """Yields the points acknowledged so far, and a function that waits for each writer to have some more."""
    acknowledged, counts, done = {}, [0] * len(collections), threading.Event()

    def write(writer):
        for batch in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            points = {f"{writer}-{batch}-{n}": [batch, n] for n in range(20)}
            response = collections[writer].post("points", {"points": [{"id": i, "vector": points[i]} for i in points]})
            if response.is_success:
                acknowledged.update(points)
                counts[writer] += 1
            else:
                assert "is down" in refusal(response, 503)

    with ThreadPoolExecutor(len(collections)) as pool:
        writers = [pool.submit(write, writer) for writer in range(len(collections))]

        def progress():
            goals = [count + 10 for count in counts]
            wait_until(lambda: all(map(int.__ge__, counts, goals)) or any(w.done() for w in writers), "more writes")

        try:
            yield acknowledged, progress
        finally:
            done.set()
        for writer in writers:
            writer.result()


def test_killing_an_actor_and_then_a_node_loses_no_acknowledged_write(cluster):
    collection, doomed = cluster.front.create(2, name="steady"), cluster.front.create(1, name="doomed")
    on_worker = int(next(cluster.worker.data.glob("shards/*/collections/steady.*")).name.partition("@")[0][-1])
    with steady_writes([collection, Remote(cluster.other.client, "steady")]) as (acknowledged, progress):
        progress()
        cluster.worker.kill_actor("Host")
        cluster.head.kill_actor("Registry")
        progress()

        cluster.worker.kill()
        with ThreadPoolExecutor(3) as pool:
            for asked in [
                pool.submit(collection.post, "search", {"vector": [0, 0]}),
                pool.submit(collection.client.get, f"{collection.path}/points"),
                pool.submit(collection.client.get, collection.path),
            ]:
                assert "is down" in refusal(asked.result(), 503)
        elsewhere = next(point_id for point_id in list(acknowledged) if shard_of(point_id, 2) != on_worker)
        assert collection.get(elsewhere)["vector"] == acknowledged[elsewhere]
        ok(cluster.front.client.delete(doomed.path))

        cluster.worker.start()
        progress()
    stored = {point["id"]: point["vector"] for point in collection.list_all()}
    assert acknowledged.items() <= stored.items()
    assert sorted(ids_of(collection.search([0, 0], k=2))) == ["0-0-0", "1-0-0"]
    assert collection.count() == len(stored)
    assert not any(tried_to_leave(each.process.pid) for each in (cluster.head, cluster.worker, cluster.front))
    assert cluster.other.stop(signal.SIGTERM) == 0
