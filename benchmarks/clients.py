"""What the tools cost: `nearcube import` beside raw HTTP, and a search through the client beside Chroma's client."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import machine
from benchmarks.datasets import Dataset
from benchmarks.markdown import figure, table, times
from benchmarks.measure import HEADLINE
from benchmarks.remote import Collection, nearcube_server
from benchmarks.results import RESULTS, Run, load, save
from benchmarks.services import LAST_STEP, SERVICES, K
from benchmarks.sweep import asked_recall, bracket
from nearcube import Client

RAW = "raw HTTP"


def send_raw(data: Dataset, url: str) -> dict[str, float]:
    with Collection(url, data) as collection:
        return {"seconds": collection.load()}


def import_file(path: Path, data: Dataset, url: str) -> dict[str, float]:
    """From starting the command until no indexing is pending."""
    collection, peak = Client(url, "").collection("imported"), 0
    command = [sys.executable, "-m", "nearcube", "import", "imported", path, "--metric", data.metric, "--url", url]
    start = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=machine.timed_environment())
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    collection.wait_until_indexed()
    seconds = time.perf_counter() - start
    if collection.count() != len(data.train):
        raise SystemExit(f"the import of {path.name} is incomplete")
    return {"seconds": seconds, "megabytes": peak / 1e6}


def measure_imports(data: Dataset, folder: Path, repeats: int) -> Run:
    np.save(folder / "points.npy", data.train)
    vectors = pa.FixedSizeListArray.from_arrays(data.train.ravel(), data.train.shape[1])
    pq.write_table(pa.table({"id": np.arange(len(vectors)), "vector": vectors}), folder / "points.parquet")
    ways: dict[str, Callable[..., dict[str, float]]] = {RAW: send_raw}
    ways |= {f"import of {suffix}": partial(import_file, folder / f"points{suffix}") for suffix in (".npy", ".parquet")}
    runs: dict[str, list[dict[str, float]]] = {way: [] for way in ways}
    for _ in range(repeats):
        for way, send in ways.items():
            with nearcube_server() as url:
                runs[way].append(send(data, url))
    return {"points": len(data.train), "ways": runs}


def measure_search(name: str, data: Dataset, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    """At the least effort that reaches the headline recall."""
    np.save(folder / "queries.npy", data.test[:1000])
    python = sys.executable if name == "nearcube" else Path(shutil.which(options.chroma)).with_name("python")
    with SERVICES[name](data, options) as service:

        @cache
        def probe(step: int) -> dict[str, float]:
            service.forms["JSON"](step)  # Chroma's effort is a setting of the collection, which this changes.
            arguments = [name, service.url, folder / "queries.npy", K, asked_recall(step)]
            command = [python, "-P", Path(__file__).with_name("client_loop.py"), *map(str, arguments)]
            loop = json.loads(subprocess.check_output(command, env=machine.timed_environment()))
            recalls = [data.query_recall(query, list(map(int, ids)), K) for query, ids in enumerate(loop["found"])]
            return {"qps": loop["qps"], "recall": statistics.mean(recalls)}

        step = bracket(probe, HEADLINE, 11, LAST_STEP)
        return probe(LAST_STEP if step is None else step)


def import_table(results: Path) -> str:
    rows = []
    for file in sorted(results.glob("clients/*/import.json")):
        run = load(file)[0]
        seconds = {way: statistics.median(r["seconds"] for r in runs) for way, runs in run["ways"].items()}
        for way, runs in run["ways"].items():
            speed = [figure(seconds[way]), figure(run["points"] / seconds[way]), f"{seconds[RAW] / seconds[way]:.0%}"]
            rows.append(
                [f"{file.parent.name}: {way}", *speed, figure(max(r.get("megabytes", 0) for r in runs) or None)]
            )
    return table(["", "seconds", "points/s", "of raw HTTP", "command's peak MB"], rows) if rows else ""


def search_table(results: Path) -> str:
    rows = []
    for file in sorted(results.glob("clients/*/search.json")):
        clients = load(file)[0]["clients"]
        for name, run in clients.items():
            ratio = times(run["qps"] / clients["chroma"]["qps"] if "chroma" in clients else None)
            rows.append([f"{file.parent.name}: {name}", f"{run['recall']:.3f}", figure(1000 / run["qps"]), ratio])
    return table(["", "recall", "ms a search", "speed to Chroma"], rows) if rows else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="HDF5")
    parser.add_argument("--only", choices=["import", "search"], help="measure just this")
    parser.add_argument("--repeats", type=int, default=3, help="how often each import is timed")
    parser.add_argument("--chroma", default="chroma", metavar="PROGRAM", help="in a virtual environment with chromadb")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    parser.set_defaults(serve="")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    names = ["nearcube", "chroma"] if shutil.which(options.chroma) else ["nearcube"]
    for data in map(Dataset.read, options.files):
        with tempfile.TemporaryDirectory() as folder:
            home = options.results / "clients" / data.name
            if options.only != "search":
                save(home / "import.json", [machine.stamp() | measure_imports(data, Path(folder), options.repeats)])
            if options.only != "import":
                clients = {name: measure_search(name, data, Path(folder), options) for name in names}
                save(home / "search.json", [machine.stamp() | {"clients": clients}])
    print(import_table(options.results), search_table(options.results), sep="\n\n")


if __name__ == "__main__":
    main()
