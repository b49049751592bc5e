"""Kills a server with SIGKILL during writes and merges, and checks after each restart that no acknowledged write
was lost and no batch was torn.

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
from serving import Server, ids_of

DIM = 16
WRITERS = 3
GROUP_SIZES = [1, 10, 100, 1000, 3000, 3000]


@dataclass
class Tally:
    acknowledged: int = 0
    kills_in_writes: int = 0
    kills_in_indexing: int = 0


class Group:
    """Points that are always written, and deleted, together. Version 0 means deleted."""

    def __init__(self, number, size):
        self.number = number
        self.ids = sorted(f"{number}-{n}" for n in range(size))
        self.acknowledged = self.sent = self.versions = 0

    def vectors(self, version):
        return np.random.default_rng([self.number, version]).normal(size=(len(self.ids), DIM)).astype(np.float32)

    def write(self, collection, rng):
        if rng.random() < 0.2:
            self.sent = 0
            collection.delete(**({"ids": self.ids} if rng.random() < 0.5 else {"filter": {"group": self.number}}))
        else:
            self.sent = self.versions = self.versions + 1
            metadata = [{"group": self.number, "version": self.sent}] * len(self.ids)
            collection.upsert(self.ids, self.vectors(self.sent), metadata)
        self.acknowledged = self.sent

    def check(self, collection):
        """Compare what the store holds, and what the index finds, with what was sent. Returns the points held."""
        points = collection.list_all(filter=f'{{"group": {self.number}}}')
        version = points[0]["metadata"]["version"] if points else 0
        assert version in (self.acknowledged, self.sent), f"group {self.number} lost a write"
        self.acknowledged = self.sent = version
        if version:
            vectors = self.vectors(version)
            assert ids_of(points) == self.ids, f"group {self.number} is torn"
            assert np.array_equal(np.array([point["vector"] for point in points], np.float32), vectors)
            results = collection.search_batch(vectors[::100], k=1, recall=1)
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
        collection = server.create(DIM)
        for _ in range(rounds):
            writers = [
                pool.submit(write_until_killed, collection, groups[n::WRITERS], own)
                for n, own in enumerate(rng.spawn(WRITERS))
            ]
            time.sleep(rng.uniform(0.05, 0.7))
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
