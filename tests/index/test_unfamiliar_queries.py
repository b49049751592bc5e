"""The recall asked for, from the first query on, where queries are unlike the stored points."""

import numpy as np
import pytest
from clouds import METRICS, all_distances, built, cloud, recall_of, subset_of, texts
from scipy import sparse

from benchmarks import workloads
from benchmarks.datasets import distances, unit
from nearcube import Index

pytestmark = pytest.mark.usefixtures("no_audit")


def assert_delivered(index, points, queries, ks=(10,), recalls=(0.9, 0.98)):
    true = all_distances(points, queries, index.metric)
    for k in ks:
        for recall in recalls:
            assert recall_of(index.search(queries, k, recall)[0], true) >= recall - 0.01, (k, recall)


def probes_cells(index, query, **options):
    """Otherwise the index scans, and its recall proves nothing."""
    return index.inspect(query, points=1, **options).probe.probed_buckets > 0


def test_keywords_and_questions_against_passages(rng):
    passages, keywords, questions = texts(rng, 40_000, 500)
    index = built(passages, "cosine")
    assert probes_cells(index, keywords[0])
    for queries in (keywords, questions):
        assert_delivered(index, passages, queries, ks=(1, 10, 100))


@pytest.mark.parametrize("metric", METRICS)
def test_means_and_differences_within_mixed_traffic(rng, metric):
    points, usual = cloud(rng, 30_000, queries=500)
    index, kinds = built(points, metric), {"usual": usual} | workloads.derived(points, metric, 500, rng)
    assert probes_cells(index, usual[0])
    traffic = np.stack(list(kinds.values()), axis=1)
    for k, recall in [(1, 0.98), (10, 0.9), (10, 0.98), (100, 0.98)]:
        answers = index.search(traffic.reshape(-1, 48), k, recall)[0].reshape(500, len(kinds), k)
        for place, (kind, queries) in enumerate(kinds.items()):
            assert recall_of(answers[:, place], all_distances(points, queries, metric)) >= recall - 0.01, (kind, k)


def test_queries_at_another_scale(rng):
    # As in SIFT, the points all have about the same length, so a short query is about as near to one as to another.
    points, queries = (512 * unit(abs(some)) for some in cloud(rng, 30_000, queries=300))
    points *= rng.normal(1, 0.002, (len(points), 1)).astype(np.float32)
    index = built(points)
    assert probes_cells(index, queries[0])
    for scaled in workloads.rescaled(queries).values():
        assert_delivered(index, points, scaled)


@pytest.mark.parametrize("noise", [0.1, 0.5])
def test_families_of_near_copies(rng, noise):
    originals, queries = map(unit, cloud(rng, 3000, 128, queries=600))
    points = workloads.families(originals, 12, noise, rng)
    index = built(points, "cosine")
    assert probes_cells(index, queries[0])
    assert_delivered(index, points, queries, ks=(1, 10, 30), recalls=(0.9, 0.98, 0.99))


def test_images_at_many_brightnesses(rng):
    images, queries = map(abs, cloud(rng, 3000, queries=600))
    points = workloads.brightnesses(images, 12)
    assert_delivered(built(points), points, queries)


@pytest.mark.parametrize(("share", "filters"), [(1, 400), (0.5, 400), (0.5, 100)])
def test_families_under_changing_filters(rng, share, filters):
    originals, queries = map(unit, cloud(rng, 3000, 128, queries=400))
    points = workloads.families(originals, 12, 0.1, rng)
    index, masks = built(points, "cosine"), rng.random((filters, len(points))) < share
    subsets, turns = list(map(subset_of, masks)), np.arange(len(queries)) % filters
    assert probes_cells(index, queries[0], subset=subsets[0])
    rows = [index.search(query, subset=subsets[turn])[0] for query, turn in zip(queries, turns, strict=True)]
    assert recall_of(np.array(rows), all_distances(points, queries, "cosine", masks[turns])) >= 0.97


def test_families_after_merges_and_deletes(rng):
    originals, queries = map(unit, cloud(rng, 3300, 128, queries=500))
    points = workloads.families(originals, 12, 0.3, rng)
    index, gone = built(points[:37_200], "cosine"), rng.random(len(points)) < 0.05
    index.add(points[37_200:38_900], remove=np.flatnonzero(gone))
    index.optimize()
    index.add(points[38_900:])
    gone[37_200:] = False
    assert recall_of(index.search(queries)[0], all_distances(points, queries, "cosine", ~gone)) >= 0.97


@pytest.mark.parametrize("metric", METRICS)
def test_short_and_unseen_sparse_queries(rng, metric):
    documents = rng.lognormal(size=(900, 400)) * (rng.random((900, 400)) < 0.3)
    versions = unit(np.repeat(documents[:700], 17, axis=0) * (rng.random((700 * 17, 400)) > 0.1)).astype(np.float32)
    points, held_out = np.delete(versions, slice(None, None, 17), axis=0), versions[:3400:17]
    short = held_out * (rng.random(held_out.shape) < 0.05)
    index = Index(400, metric, sparse=True)
    index.add(sparse.csr_array(points))
    index.optimize()
    assert probes_cells(index, sparse.csr_array(held_out[:1]))
    for queries in (held_out, short[short.any(axis=1)], unit(documents[700:]).astype(np.float32)):
        limits = np.sort(distances(queries, points, metric))[:, 9, None]
        assert (index.search(sparse.csr_array(queries))[1] <= limits + 1e-6).mean() >= 0.97
