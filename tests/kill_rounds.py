"""Kills a server with SIGKILL during writes and merges, and checks after each restart that no acknowledged write
was lost and no write was torn.

    python tests/kill_rounds.py --rounds 200
"""

import argparse
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import numpy as np
from serving import Server, ids_of, packed

DIM, HEAD = 16, 4
VECTORS = {"whole": {"dim": DIM, "metric": "l2"}, "head": {"dim": HEAD, "metric": "l2"}}
WRITERS = 3
GROUP_SIZES = [1, 10, 100, 1000, 3000, 3000]


@dataclass
class Tally:
    acknowledged: int = 0
    kills_in_writes: int = 0
    kills_in_indexing: int = 0


class Group:
    """Points that are always changed together. Its state is a version, 0 if deleted, and a price that patches set."""

    def __init__(self, number, size):
        self.number = number
        self.ids = sorted(f"{number}-{n}" for n in range(size))
        self.acknowledged = self.sent = (0, 0)
        self.writes = 0

    def vectors(self, version):
        return np.random.default_rng([self.number, version]).normal(size=(len(self.ids), DIM)).astype(np.float32)

    def write(self, collection, rng):
        self.writes += 1
        version, mine, by_id = self.acknowledged[0], {"group": self.number}, rng.random() < 0.5
        delete = {"delete": {"ids": self.ids} if by_id else {"filter": mine}}
        price = {"metadata": {"price": self.writes}}
        patch = {"patch": {"points": [{"id": i, **price} for i in self.ids]} if by_id else {"filter": mine, **price}}
        choice = rng.random()
        if choice < 0.15:
            self.sent, operations = (0, 0), [delete]
        elif choice < 0.45 and version:
            self.sent, operations = (version, self.writes), [patch]
        elif choice < 0.7:
            self.sent, operations = (self.writes, self.writes), [delete, self.upsert(self.writes), patch]
        else:
            self.sent, operations = (self.writes, 0), [self.upsert(self.writes)]
        collection.write(*operations)
        self.acknowledged = self.sent

    def upsert(self, version):
        """Every other point has a second vector."""
        metadata = {"group": self.number, "version": version, "price": 0}
        vectors = [{"whole": packed(vector)} for vector in self.vectors(version)]
        for named, vector in zip(vectors[::2], self.vectors(version)[::2], strict=True):
            named["head"] = packed(vector[:HEAD])
        points = [{"id": i, "vectors": named, "metadata": metadata} for i, named in zip(self.ids, vectors, strict=True)]
        return {"upsert": {"points": points}}

    def check(self, collection):
        """Compare what the store holds, and what the index finds, with what was sent. Returns the points held."""
        points = collection.list_all(filter=f'{{"group": {self.number}}}')
        states = {(point["metadata"]["version"], point["metadata"]["price"]) for point in points} or {(0, 0)}
        assert len(states) == 1, f"group {self.number} is torn"
        assert states <= {self.acknowledged, self.sent}, f"group {self.number} lost a write"
        self.acknowledged = self.sent = states.pop()
        if version := self.sent[0]:
            whole = self.vectors(version)
            assert ids_of(points) == self.ids, f"group {self.number} is torn"
            for name, step, vectors in [("whole", 1, whole), ("head", 2, whole[:, :HEAD])]:
                stored = [point["vectors"][name] for point in points if name in point["vectors"]]
                assert np.array_equal(np.array(stored, np.float32), vectors[::step])
                results = collection.search_batch(vectors[::100], k=1, recall=1, using=name)
                assert [hits[0]["id"] for hits in results] == self.ids[::100], f"the index lost group {self.number}"
        return len(points)


def write_until_killed(collection, groups, rng):
    """Returns how many writes were acknowledged, and whether the last one reached the server."""
    acknowledged = 0
    while True:
        try:
            groups[rng.integers(len(groups))].write(collection, rng)
        except httpx.TransportError as error:
            return acknowledged, not isinstance(error, httpx.ConnectError)
        acknowledged += 1


def run_rounds(data, rounds, seed):
    rng, tally = np.random.default_rng(seed), Tally()
    groups = [Group(number, size) for number, size in enumerate(np.repeat(GROUP_SIZES, WRITERS))]
    with Server("--data", data) as server, ThreadPoolExecutor(WRITERS) as pool:
        collection = server.create(vectors=VECTORS)
        for _ in range(rounds):
            writers = [
                pool.submit(write_until_killed, collection, groups[n::WRITERS], own)
                for n, own in enumerate(rng.spawn(WRITERS))
            ]
            time.sleep(rng.uniform(0.05, 1.5))
            tally.kills_in_indexing += collection.describe()["indexing"]
            server.stop(signal.SIGKILL)
            counts, interrupted = zip(*(writer.result() for writer in writers), strict=True)
            tally.acknowledged += sum(counts)
            tally.kills_in_writes += any(interrupted)
            server.start()
            assert sum(group.check(collection) for group in groups) == collection.count()
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(f"{options.rounds} kills, nothing lost or torn: {run_rounds(folder, options.rounds, options.seed)}")
