"""The embedded database beside Chroma's: the size of its folder, searches with metadata, and changes of metadata."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import embedded_tasks, machine
from benchmarks.datasets import Dataset, synthetic
from benchmarks.embedded_tasks import CHANGES, K
from benchmarks.markdown import figure, table, times
from benchmarks.measure import HEADLINE
from benchmarks.results import RESULTS, Run, load, save
from benchmarks.sweep import Point, asked_recall, bracket, effort, speed_at

WIDE = (50_000, 1024)
LAST_STEP = 30


@dataclass(frozen=True)
class Folder:
    """One database's folder of points."""

    name: str
    python: str
    path: Path
    dim: int
    metric: str

    def run(self, task: str, *arguments: Any) -> dict[str, Any]:
        order = json.dumps([self.name, [str(self.path), self.dim, self.metric], task, arguments])
        environment = machine.timed_environment(ANONYMIZED_TELEMETRY="False")
        return json.loads(subprocess.check_output([self.python, "-P", embedded_tasks.__file__, order], env=environment))


class Bench:
    """Loading is not timed, so the folders that are in `work` already are used again. Empty it after a change."""

    def __init__(self, pythons: dict[str, str], work: Path, data: Dataset) -> None:
        self.pythons, self.work, self.data = pythons, work, data

    def loaded(self, name: str, label: str, vectors: np.ndarray, *, metadata: bool) -> tuple[Folder, Run]:
        path = self.work / f"{name}-{label}{'-metadata' * metadata}"
        folder, record = Folder(name, self.pythons[name], path, vectors.shape[1], self.data.metric), f"{path}.json"
        if not Path(record).exists():
            np.save(self.work / "points.npy", vectors)
            facts = folder.run("load", str(path), str(self.work / "points.npy"), metadata)
            save(Path(record), [facts | {"raw_bytes": vectors.nbytes}])
        return folder, load(Path(record))[0]

    def size(self, name: str) -> Run:
        narrow, wide = self.data.train, synthetic(*WIDE)[0]
        sets = [(self.data.name, narrow, False), ("synthetic", wide, False), (self.data.name, narrow, True)]
        return {
            "{}, {:,} × {:,}".format(label, *vectors.shape) + ", with metadata" * metadata: self.loaded(
                name, label, vectors, metadata=metadata
            )[1]
            for label, vectors, metadata in sets
        }

    def search(self, name: str, queries: Dataset) -> list[Point]:
        """The efforts on either side of the headline recall, and first the least effort that there is."""
        folder, _ = self.loaded(name, self.data.name, self.data.train, metadata=True)
        np.save(self.work / "queries.npy", queries.test)

        @cache
        def probe(step: int) -> Point:
            setting = asked_recall(step) if name == "nearcube" else K - 1 + effort(step)
            loop = folder.run("search", str(self.work / "queries.npy"), setting)
            return {"qps": loop["qps"], "recall": queries.recall(np.array(loop["found"], np.int64), K)}

        step = bracket(probe, HEADLINE, 10, LAST_STEP)
        return [probe(0)] if step is None else [probe(0), probe(max(step - 1, 0)), probe(step)]

    def change(self, name: str) -> list[float]:
        folder, _ = self.loaded(name, self.data.name, self.data.train, metadata=True)
        with tempfile.TemporaryDirectory(dir=self.work) as scratch:
            copy = shutil.copytree(folder.path, Path(scratch, "copy"))
            os.sync()  # Or the first change would wait for the copy to reach the disk.
            return replace(folder, path=copy).run("change")["seconds"]


def size_table(run: Run) -> str:
    rows = []
    for label, ours in run["nearcube"].items():
        theirs = run.get("chroma", {}).get(label, {})
        sizes = [ours["bytes_at_rest"], theirs.get("bytes_at_rest"), ours["bytes_at_once"]]
        rows.append([label, *(times(size and size / ours["raw_bytes"]) for size in sizes)])
    return table(["folder, to the raw vectors", "Nearcube", "Chroma", "Nearcube, as indexing ends"], rows)


def search_table(run: Run) -> str:
    rows = []
    for label, points in run["nearcube"].items():
        peer = run.get("chroma", {}).get(label, [])
        ours, theirs = speed_at(points, HEADLINE), speed_at(peer, HEADLINE)
        least = figure(peer[0]["qps"] if peer else None)
        rows.append([label, figure(ours), figure(theirs), times(ours and theirs and ours / theirs), least])
    return table(
        [f"searches a second, at recall {HEADLINE}", "Nearcube", "Chroma", "ratio", "Chroma's least effort"], rows
    )


def change_table(run: Run) -> str:
    ours, theirs = (statistics.median(run[name]) if name in run else None for name in ("nearcube", "chroma"))
    row = [f"{CHANGES:,} new prices", figure(ours), figure(theirs), times(theirs and theirs / ours)]
    return table(["seconds", "Nearcube", "Chroma", "speed to Chroma"], [row])


TABLES = {"size": size_table, "search": search_table, "change": change_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="HDF5", help="a set, and more queries on its points")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES), help="measure just these")
    parser.add_argument("--chroma", metavar="PYTHON", help="the interpreter of an environment with chromadb")
    parser.add_argument("--work", type=Path, help="keep the loaded folders here, and use those that are there")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    sets = list(map(Dataset.read, options.files))
    if not all(np.array_equal(other.train, sets[0].train) for other in sets[1:]):
        parser.error("the files should differ only in their queries")
    pythons = {"nearcube": sys.executable} | ({"chroma": options.chroma} if options.chroma else {})
    with ExitStack() as stack:
        work = options.work or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        work.mkdir(parents=True, exist_ok=True)
        bench = Bench(pythons, work, sets[0])
        measures = {
            "size": bench.size,
            "search": lambda name: {queries.name: bench.search(name, queries) for queries in sets},
            "change": bench.change,
        }
        for part in options.only:
            run = machine.stamp() | {name: measures[part](name) for name in pythons}
            save(options.results / "embedded" / f"{part}.json", [run])
            print(TABLES[part](run), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
