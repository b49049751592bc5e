"""Nearcube beside Chroma and Redis over the network: ingest, then searches on 16 connections at equal recall.

Each server is started here, on loopback, with an empty folder.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import hiredis
import orjson

from benchmarks import machine
from benchmarks.datasets import Dataset
from benchmarks.measure import HEADLINE
from benchmarks.remote import (
    WRITERS,
    Collection,
    batches,
    call,
    delivered,
    encoded,
    free_port,
    nearcube_server,
    running,
)
from benchmarks.results import RESULTS, Run, save
from benchmarks.sweep import asked_recall, bracket, effort
from benchmarks.tables import service_table
from benchmarks.traffic import Connection, Http, Request, drive, http_request

K = 10
CONNECTIONS = 16
LAST_STEP = 30


@dataclass
class Loaded:
    """A running service that holds the data."""

    url: str
    ingest_seconds: float
    forms: dict[str, Callable[[int], list[Request]]]  # Each way to ask: from a step of effort to the searches.
    rows: Callable[[Any], list[int]]
    protocol: type[Connection] = Http
    version: str = ""


def version_of(program: str) -> str:
    words = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout.split()
    return next(word.removeprefix("v=") for word in words if "." in word)


@contextmanager
def nearcube(data: Dataset, options: argparse.Namespace) -> Iterator[Loaded]:
    with nearcube_server(shlex.split(options.serve)) as url, Collection(url, data) as collection:

        def searches(step: int, base64: bool) -> list[Request]:
            return collection.searches(base64=base64, k=K, recall=asked_recall(step))

        forms = {"JSON": partial(searches, base64=False), "base64": partial(searches, base64=True)}
        yield Loaded(url, collection.load(), forms, collection.rows)


@contextmanager
def chroma(data: Dataset, options: argparse.Namespace) -> Iterator[Loaded]:
    port = free_port()
    api = f"http://127.0.0.1:{port}/api/v2"
    collections = f"{api}/tenants/default_tenant/databases/default_database/collections"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as server:

        def restart() -> None:
            server.close()
            command = [options.chroma, "run", "--host", "127.0.0.1", "--port", port, "--path", folder]
            server.enter_context(
                running(command, lambda: call("GET", f"{api}/heartbeat"), ANONYMIZED_TELEMETRY="False")
            )

        def searches(step: int) -> list[Request]:
            call("PUT", url, {"new_configuration": {"hnsw": {"ef_search": K - 1 + effort(step)}}})
            restart()  # An index that is already in memory keeps its old setting.
            bodies = ({"query_embeddings": [vector], "n_results": K, "include": ["distances"]} for vector in data.test)
            return [Request(http_request(f"{url}/query", body), query=query) for query, body in enumerate(bodies)]

        restart()
        settings = {"hnsw": {"space": "ip" if data.metric == "dot" else data.metric}}
        url = f"{collections}/{call('POST', collections, {'name': 'benchmark', 'configuration': settings})['id']}"
        bodies = (
            {"ids": list(map(str, rows)), "embeddings": [encoded(data.train[row]) for row in rows]}
            for rows in batches(data.train)
        )
        writes = [Request(http_request(f"{url}/add", body), "write") for body in bodies]
        yield Loaded(
            url,
            drive(url, writes, connections=WRITERS).checked().seconds,
            {"JSON": searches},
            lambda reply: list(map(int, orjson.loads(reply)["ids"][0])),
            version=version_of(options.chroma),
        )


class Resp(Connection):
    def __init__(self) -> None:
        super().__init__()
        self.reader = hiredis.Reader()

    def data_received(self, data: bytes) -> None:
        self.reader.feed(data)
        if (reply := self.reader.gets()) is not False:
            self.finish(str(reply) if isinstance(reply, Exception) else None, reply)


@contextmanager
def redis(data: Dataset, options: argparse.Namespace) -> Iterator[Loaded]:
    port = free_port()
    url = f"redis://127.0.0.1:{port}"
    send = partial(drive, url, connections=CONNECTIONS, protocol=Resp)

    def searches(step: int, *flags: str) -> list[Request]:
        tail = ("WITHSCORES", "COUNT", K, "EF", K - 1 + effort(step), *flags)
        commands = (("VSIM", "benchmark", "FP32", vector.tobytes(), *tail) for vector in data.test)
        return [Request(hiredis.pack_command(command), query=query) for query, command in enumerate(commands)]

    with tempfile.TemporaryDirectory() as folder:
        command = [options.redis, "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
        with running(command, lambda: send([Request(hiredis.pack_command(("PING",)))]).checked()):
            # CAS lets Redis find each new point's neighbours on other threads.
            adds = (
                ("VADD", "benchmark", "FP32", vector.tobytes(), row, "CAS") for row, vector in enumerate(data.train)
            )
            yield Loaded(
                url,
                send([Request(hiredis.pack_command(add), "write") for add in adds]).checked().seconds,
                {"RESP": searches, "RESP, NOTHREAD": lambda step: searches(step, "NOTHREAD")},
                lambda reply: list(map(int, reply[::2])),
                Resp,
                version_of(options.redis),
            )


SERVICES = {"nearcube": nearcube, "chroma": chroma, "redis": redis}


def measure(service: Loaded, data: Dataset, seconds: float) -> Run:
    send = partial(drive, service.url, connections=CONNECTIONS, protocol=service.protocol)

    def probe(searches: Callable[[int], list[Request]], step: int, timed: bool = False) -> dict[str, float]:
        requests = searches(step)
        outcome = send(requests).checked()  # Every query once. Before a timed run, this is the warm-up.
        if timed:
            outcome = send(cycle(requests), seconds=seconds).checked()
        return {
            "recall": delivered(data, outcome, K, service.rows),
            "qps": outcome.rate(),
            "p50": outcome.milliseconds(50),
            "p99": outcome.milliseconds(99),
            "generator_busy": outcome.busy,
        }

    forms, step = {}, 11
    for form, searches in service.forms.items():
        step = bracket(partial(probe, searches), HEADLINE, step, LAST_STEP) or 0
        timed = cache(partial(probe, searches, timed=True))
        found = bracket(timed, HEADLINE, step, min(step + 3, LAST_STEP))
        forms[form] = [] if found is None else [timed(max(found - 1, 0)), timed(found)]
    return {**machine.stamp(), "version": service.version, "ingest_seconds": service.ingest_seconds, "forms": forms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="HDF5")
    parser.add_argument("--only", nargs="+", choices=SERVICES, default=list(SERVICES), help="measure just these")
    parser.add_argument("--seconds", type=float, default=3, help="how long each search setting is timed")
    parser.add_argument("--serve", default="", metavar="OPTIONS", help="more options for `nearcube serve`")
    parser.add_argument("--chroma", default="chroma", metavar="PROGRAM")
    parser.add_argument("--redis", default="redis-server", metavar="PROGRAM", help="version 8 or later")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    for data in map(Dataset.read, options.files):
        for name in options.only:
            if name != "nearcube" and not shutil.which(getattr(options, name)):
                print(f"{name} is left out: name its program with --{name}", file=sys.stderr)
            elif name == "redis" and data.metric != "cosine":
                print(f"redis is left out of {data.name}: vector sets have only the cosine metric", file=sys.stderr)
            else:
                with SERVICES[name](data, options) as service:
                    run = measure(service, data, options.seconds)
                save(options.results / "services" / data.name / f"{name}.json", [run])
    print(service_table(options.results, [path.stem for path in options.files]))


if __name__ == "__main__":
    main()
