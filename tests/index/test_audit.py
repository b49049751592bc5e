"""The second line: a collection is calibrated wrongly on purpose, and live queries must put that right."""

import shutil

import numpy as np
import pytest
from clouds import all_distances, cloud, recall_of
from serving import wait_until

from nearcube import Client
from nearcube.index.dense import calibration

POINTS, QUERIES = cloud(np.random.default_rng(0), 20_000, queries=4000)
TRUE = all_distances(POINTS, QUERIES[:400])


@pytest.fixture(scope="module")
def miscalibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miscalibrated")
    with pytest.MonkeyPatch.context() as patch, Client(path=folder) as client:
        for name in ("_STORED_MISSES", "_MADE_UP_MISSES"):
            patch.setattr(calibration, name, getattr(calibration, name) * 12)
        patch.setattr(calibration, "_FREE_WORK", 0)
        collection = client.create_collection("c", 48, "l2")
        collection.upsert(range(len(POINTS)), POINTS, [{"n": n} for n in range(len(POINTS))])
        collection.wait_until_indexed()
    return folder


@pytest.fixture
def folder(miscalibrated, tmp_path):
    return shutil.copytree(miscalibrated, tmp_path / "data")


def recall_now(collection):
    answers = collection.search_batch(QUERIES[:400], recall=0.95, include=[])
    return recall_of(np.array([[int(hit.id) for hit in hits] for hits in answers]), TRUE)


def teach(collection, audited, changing_filter=False):
    turns = iter(range(400, 10**9))

    def has_learnt():
        for turn in (next(turns) for _ in range(20)):
            conditions = {"n": {"$gt": -turn}} if changing_filter else None
            collection.search(QUERIES[400 + turn % 3600], recall=0.95, filter=conditions)
        return collection.describe()["index"]["audited_queries"] >= audited

    wait_until(has_learnt, "the audit")


def test_what_changing_filters_teach_serves_all_and_outlives_a_restart(folder):
    with Client(path=folder) as client:
        assert recall_now(client.collection("c")) < 0.92
        teach(client.collection("c"), 400, changing_filter=True)
        assert 0.8 < client.collection("c").describe()["index"]["measured_recall"] < 0.98
    with Client(path=folder) as client:
        assert 0.94 <= recall_now(client.collection("c")) < 0.99


def test_one_worker_learns_from_another(folder, start_server):
    server = start_server("--data", folder, workers=2)
    # Each client keeps its connection, and connections are dealt to the workers in turn.
    with Client(server.url) as one, Client(server.url) as other:
        teacher, pupil = one.collection("c"), other.collection("c")
        assert teacher.count() == pupil.count()
        teach(teacher, 400)
        assert pupil.describe()["index"]["audited_queries"] == 0
        pupil.search(QUERIES[0], recall=0.95)
        wait_until(lambda: pupil.describe()["index"]["audited_queries"] == 1, "the one query's audit")
        assert recall_now(pupil) >= 0.94


@pytest.mark.parametrize("content", [b"", b"\xff" * 5760, b"torn"])
def test_unreadable_evidence_is_ignored(folder, content):
    [home] = folder.glob("collections/c@*")
    (home / "recall-0").write_bytes(content)
    with Client(path=folder) as client:
        teach(client.collection("c"), 300)
        assert recall_now(client.collection("c")) >= 0.94
