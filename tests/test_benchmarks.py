"""The benchmarks' arithmetic and their load generator. Nothing here asserts a speed."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

import numpy as np
import pytest

from benchmarks.datasets import Dataset
from benchmarks.sweep import bracket, speed_at
from benchmarks.traffic import Request, drive, http_request


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_a_written_set_holds_the_exact_neighbours(tmp_path, metric):
    rng = np.random.default_rng(0)
    points, queries = rng.standard_normal((20_000, 4), np.float32), rng.standard_normal((3, 4), np.float32)
    Dataset.solve("set", metric, points, queries).write(tmp_path / "set.hdf5")
    data = Dataset.read(tmp_path / "set.hdf5")
    points = points.astype(np.float64)
    for query, neighbors in zip(queries, data.neighbors, strict=True):
        order = {
            "l2": np.linalg.norm(points - query, axis=1),
            "cosine": -points @ query / np.linalg.norm(points, axis=1),
            "dot": -points @ query,
        }[metric].argsort()
        assert neighbors.tolist() == order[:100].tolist()
    assert data.metric == metric


@pytest.mark.parametrize(
    ("found", "recall"),
    [([0, 1], 1), ([2, 0], 1), ([0, 3], 0.5), ([0, 0], 0.5), ([0, -1], 0.5), ([3, 4, 0], 0), ([], 0)],
)
def test_recall_counts_ties_but_not_repeats_padding_or_extra_hits(found, recall):
    data = Dataset.solve("line", "l2", [[1], [2], [-2], [3], [4]], [[0]])
    assert data.recall([found], k=2) == recall


@pytest.mark.parametrize("start", [0, 7, 20])
@pytest.mark.parametrize("first", [0, 1, 7, 20, 21])
def test_bracket_probes_both_sides_of_the_target(start, first):
    probed = []

    def probe(step):
        probed.append(step)
        return {"recall": float(step >= first), "qps": 1}

    assert bracket(probe, 0.95, start, last=20) == (first if first <= 20 else None)
    assert {max(first - 1, 0), min(first, 20)} <= set(probed)


def test_speed_is_interpolated_and_never_extrapolated():
    points = [{"recall": 0.9, "qps": 400}, {"recall": 0.91, "qps": 10}, {"recall": 0.98, "qps": 100}]
    assert speed_at(points, 0.94) == pytest.approx(200)
    assert speed_at(points, 0.5) == 400
    assert speed_at(points, 0.99) is None


class Awkward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/drop":
            self.close_connection = True
            return
        time.sleep(0.05 * (self.path == "/slow"))
        self.send_response(503 if self.path == "/busy" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def awkward():
    with ThreadingHTTPServer(("127.0.0.1", 0), Awkward) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_generator_counts_failures_and_carries_on(awkward):
    paths = ["/busy", "/drop", "/fine"]
    requests = [Request(http_request(awkward + path, path), query=query) for query, path in enumerate(paths)]
    outcome = drive(awkward, requests, connections=1)
    assert outcome.errors == {"search": ["HTTP 503", "connection lost"]}
    assert outcome.replies == {2: b'"/fine"'}


def test_at_a_fixed_rate_waiting_for_a_connection_counts_as_latency(awkward):
    outcome = drive(awkward, repeat(Request(http_request(f"{awkward}/slow", 0)), 4), connections=1, rate=1000)
    assert outcome.latencies["search"][-1] > 0.19
