"""A real server in a subprocess, and a thin handle on one of its collections."""

import base64
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np

PATIENCE = 300  # Seconds; the very first start compiles the kernels.
NEARCUBE = [sys.executable, "-m", "nearcube"]


def clean_environment(extra=None):
    kept = {key: value for key, value in os.environ.items() if not key.startswith("NEARCUBE_")}
    return kept | {"NEARCUBE_WORKERS": "1"} | (extra or {})


def run_nearcube(*arguments, env=None):
    command = [*NEARCUBE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=clean_environment(env))


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


class Server:
    """`nearcube serve` on a free port, ready once constructed. `client` is an httpx.Client aimed at it."""

    def __init__(self, *arguments, env=None, key=None, launcher=(), workers=1):
        self._command = [*launcher, *NEARCUBE, "serve", "--port", "0", *map(str, arguments)]
        settings = {"NEARCUBE_WORKERS": str(workers)} | ({"NEARCUBE_API_KEY": key} if key else {})
        self._environment = clean_environment((env or {}) | settings)
        self._logs = tempfile.TemporaryDirectory()
        self._log = Path(self._logs.name, "log")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # A connection for each request sends each to another worker than the last.
        limits = httpx.Limits(max_keepalive_connections=20 if workers == 1 else 0)
        self.client = httpx.Client(headers=headers, timeout=PATIENCE, trust_env=False, limits=limits)
        self.start()

    def start(self):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._environment)
        self.url = self.client.base_url = wait_until(self._announced_url, "the server to start")

    def _announced_url(self):
        assert self.process.poll() is None, self.log
        return (match := re.search(r"Ready at (http://[\w.:\[\]]+)", self.log)) and match[1]

    @property
    def log(self):
        """What the server has printed since its last start."""
        return self._log.read_text(encoding="utf-8")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def create(self, dim=None, metric="l2", name=None, **settings):
        """With a `dim`, or else with `vectors`."""
        collection = Remote(self.client, name or f"c{uuid.uuid4().hex}")
        ok(self.client.put(collection.path, json=({"dim": dim, "metric": metric} if dim else {}) | settings))
        return collection

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop()
        self._logs.cleanup()


def ok(response):
    assert response.is_success, f"{response.status_code} {response.text[:500]}"
    return response.json()


def refusal(response, status=422):
    """The message of a reply that has to be an error with this status."""
    assert response.status_code == status, f"{response.status_code} {response.text[:500]}"
    assert response.json()["error"]["code"]
    return response.json()["error"]["message"]


def packed(vector):
    return base64.b64encode(np.asarray(vector, "<f4").tobytes()).decode()


def ids_of(points):
    return [point["id"] for point in points]


class Remote:
    """One collection over HTTP. `post` returns the response; the other methods insist on success."""

    def __init__(self, client, name):
        self.client = client
        self.name = name
        self.path = f"/v1/collections/{name}"

    def post(self, action, body):
        sent = {"content": body} if isinstance(body, bytes | str) else {"json": body}
        return self.client.post(f"{self.path}/{action}", **sent)

    def point_path(self, point_id):
        return f"{self.path}/points/{quote(str(point_id), safe='').replace('.', '%2E')}"

    def upsert(self, ids, vectors, metadata=None):
        points = [{"id": point_id, "vector": packed(vector)} for point_id, vector in zip(ids, vectors, strict=True)]
        for point, document in zip(points, metadata or [], strict=False):
            point["metadata"] = document
        for start in range(0, len(points), 10_000):
            ok(self.post("points", {"points": points[start : start + 10_000]}))

    def get(self, point_id):
        return ok(self.client.get(self.point_path(point_id)))

    def patch(self, point_id, metadata):
        return ok(self.client.patch(self.point_path(point_id), json={"metadata": metadata}))

    def delete(self, **body):
        return ok(self.post("points/delete", body))["deleted"]

    def write(self, *operations):
        return ok(self.post("write", {"operations": operations}))["results"]

    def search(self, vector, **options):
        return ok(self.post("search", {"vector": np.asarray(vector, float).tolist(), **options}))["hits"]

    def search_batch(self, vectors, **options):
        results = ok(self.post("search/batch", {"vectors": [packed(vector) for vector in vectors], **options}))
        return [result["hits"] for result in results["results"]]

    def list_all(self, limit=10_000, **query):
        points, cursor = [], ""
        while cursor is not None:
            page = ok(self.client.get(f"{self.path}/points", params={"limit": limit, "cursor": cursor, **query}))
            points, cursor = points + page["points"], page["cursor"]
        return points

    def describe(self):
        return ok(self.client.get(self.path))

    def count(self):
        return self.describe()["count"]

    def settle(self):
        wait_until(lambda: not self.describe()["indexing"], "indexing to finish")
