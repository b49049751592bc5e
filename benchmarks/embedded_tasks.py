"""One task on one embedded database. embedded.py runs this in that database's own environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np

K = 10
BATCH = 5000
CHANGES = 10_000
ROUNDS = 5
REST_SECONDS = 3
WORDS = ["point", "nearest", "cube", "random", "of", "the", "projection", "bucket", "a", "distance"]


class Nearcube:
    def __init__(self, folder: str, dim: int, metric: str) -> None:
        from nearcube import Client

        self.client = Client(path=folder)
        self.collection = self.client.create_collection("benchmark", dim, metric)
        self.version = ""

    def add(self, ids: list[str], vectors: np.ndarray, metadata: list[dict] | None) -> None:
        self.collection.upsert(ids, vectors, metadata)

    def finish(self) -> None:
        self.collection.wait_until_indexed()

    def set_effort(self, recall: float) -> None:
        self.recall = recall

    def search(self, query: np.ndarray) -> tuple[list[str], list[dict]]:
        hits = self.collection.search(query, K, recall=self.recall)
        return [hit.id for hit in hits], [hit.metadata for hit in hits]

    def change(self, ids: list[str], metadata: list[dict]) -> None:
        self.collection.patch_many(ids, metadata)

    def metadata_of(self, ids: list[str]) -> dict[str, dict]:
        return {point.id: point.metadata for point in self.collection.get(ids, include=["metadata"])}


class Chroma:
    def __init__(self, folder: str, dim: int, metric: str) -> None:
        import chromadb

        self.client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
        graph = {"hnsw": {"space": "ip" if metric == "dot" else metric}}
        self.collection = self.client.get_or_create_collection(
            "benchmark", configuration=graph, embedding_function=None
        )
        self.version = chromadb.__version__

    def add(self, ids: list[str], vectors: np.ndarray, metadata: list[dict] | None) -> None:
        self.collection.add(ids, vectors, metadata)

    def finish(self) -> None:
        """Chroma indexes as it adds."""

    def set_effort(self, ef: int) -> None:
        # This counts only before the first search loads the index, so each effort needs a process of its own.
        self.collection.modify(configuration={"hnsw": {"ef_search": ef}})

    def search(self, query: np.ndarray) -> tuple[list[str], list[dict]]:
        found = self.collection.query(query[None], n_results=K, include=["metadatas", "distances"])
        return found["ids"][0], found["metadatas"][0]

    def change(self, ids: list[str], metadata: list[dict]) -> None:
        most = self.client.get_max_batch_size()
        for start in range(0, len(ids), most):
            self.collection.update(ids[start : start + most], metadatas=metadata[start : start + most])

    def metadata_of(self, ids: list[str]) -> dict[str, dict]:
        found = self.collection.get(ids, include=["metadatas"])
        return dict(zip(found["ids"], found["metadatas"], strict=True))


Database = Nearcube | Chroma


def document(row: int) -> dict:
    """About 150 bytes of JSON."""
    title = " ".join(WORDS[int(digit)] for digit in f"{row * 0x9E3779B97F4A7C15 % 10**15:015}")
    return {"title": title, "tenant": f"tenant-{row % 100}", "year": 1950 + row % 70, "price": row % 1000 + 0.5}


def load(database: Database, folder: str, vectors_file: str, with_metadata: bool) -> dict:
    """Goes on from where an earlier load stopped."""
    vectors = np.load(vectors_file, mmap_mode="r")
    for start in range(database.collection.count(), len(vectors), BATCH):
        rows = range(start, min(start + BATCH, len(vectors)))
        metadata = list(map(document, rows)) if with_metadata else None
        database.add(list(map(str, rows)), np.array(vectors[rows.start : rows.stop]), metadata)
    database.finish()
    at_once = size_of(Path(folder))
    time.sleep(REST_SECONDS)
    return {"version": database.version, "bytes_at_once": at_once, "bytes_at_rest": size_of(Path(folder))}


def search(database: Database, queries_file: str, effort: float) -> dict:
    """A pass to warm up, and then the quickest of two, with what that pass found."""
    database.set_effort(effort)
    queries, passes = list(np.load(queries_file)), []
    for _ in range(3):
        start = time.perf_counter()
        answers = list(map(database.search, queries))
        passes.append((len(queries) / (time.perf_counter() - start), answers))
    qps, answers = max(passes[1:], key=lambda timed: timed[0])
    if any(metadata != [document(int(row)) for row in ids] for ids, metadata in answers):
        raise SystemExit("a search returned the wrong metadata")
    return {"qps": qps, "found": [ids for ids, _ in answers]}


def change(database: Database) -> dict:
    """New prices for random points, several times over."""
    rng, count, seconds = np.random.default_rng(0), database.collection.count(), []
    for _ in range(ROUNDS):
        ids = list(map(str, rng.choice(count, min(CHANGES, count), replace=False)))
        prices = [{"price": price} for price in rng.uniform(1, 1000, len(ids)).round(2).tolist()]
        start = time.perf_counter()
        database.change(ids, prices)
        seconds.append(time.perf_counter() - start)
        if database.metadata_of(ids) != {row: document(int(row)) | new for row, new in zip(ids, prices, strict=True)}:
            raise SystemExit("a change of metadata was not stored")
    return {"seconds": seconds}


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


if __name__ == "__main__":
    name, place, task, arguments = json.loads(sys.argv[1])
    database = {"nearcube": Nearcube, "chroma": Chroma}[name](*place)
    result = {"load": load, "search": search, "change": change}[task](database, *arguments)
    database.client.close()
    print(json.dumps(result))
