"""The maps never change, and every way of applying one agrees."""

import hashlib
import math
from statistics import NormalDist

import numpy as np
import pytest
from scipy import sparse

from nearcube import InvalidInputError
from nearcube.projection import project

KINDS = ["gaussian", "rademacher", "achlioptas", "hadamard"]
# If one of these fails, users' stored projections no longer match new ones. Mend the code, never the digest.
DIGESTS = {
    "gaussian": "65e3bca2f23a383f",
    "rademacher": "32cbeb36a480d8ed",
    "achlioptas": "5119da0f08c8fdbc",
    "hadamard": "34aab4966b165b82",
}


def draw(key, place):
    word = (key + (place + 1) * 0x9E3779B97F4A7C15) % 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def gaussian_steps(place):
    return NormalDist().inv_cdf((place + 0.5) / 4096) * 1.00016 * 4096


def documented_column(kind, seed, feature, dim, input_dim):
    """The definition in docs/projections.md, in plain Python."""
    key = draw(draw(seed, 0), feature)
    if kind == "rademacher":
        return [(-1) ** (draw(key, axis // 64) >> axis % 64 & 1) for axis in range(dim)]
    if kind == "hadamard":
        rows = list(dict.fromkeys(draw(draw(seed, 1), place) % input_dim for place in range(10 * dim)))[:dim]
        return [(-1) ** (((feature & row).bit_count() + draw(key, 0)) % 2) for row in rows]
    places = [draw(key, axis // 4) >> 16 * (axis % 4) & 4095 for axis in range(dim)]
    if kind == "gaussian":
        return [round(gaussian_steps(place)) / 4096 for place in places]
    return [math.sqrt(2048 / 683) * ((place >= 3413) - (place < 683)) for place in places]


@pytest.mark.parametrize("kind", KINDS)
def test_a_map_is_pinned_bit_for_bit(kind):
    # Adding 0.0 makes the two zeros one.
    entries = project(np.eye(300), 70, kind, seed=2024) + 0.0
    assert hashlib.sha256(entries.astype("<f4").tobytes()).hexdigest()[:16] == DIGESTS[kind]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "feature"), [(0, 0), (7, 123_456), (2**63 - 1, 2**32 - 1)])
def test_a_map_follows_its_definition(kind, seed, feature):
    column = project({"indices": [feature], "values": [16]}, 256, kind, seed)
    assert column.tolist() == np.float32(documented_column(kind, seed, feature, 256, 2**32)).tolist()


def test_no_maths_library_could_round_a_gaussian_entry_differently():
    assert min(abs(gaussian_steps(place) % 1 - 0.5) for place in range(4096)) > 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_entries_have_their_distribution(kind):
    entries = project(np.eye(1024), 1024, kind).astype(np.float64) * 32
    fourth_moment = 1 if kind in ("rademacher", "hadamard") else 3
    assert [np.mean(entries**power) for power in (1, 2, 4)] == pytest.approx([0, 1, fourth_moment], abs=0.04)
    assert np.mean(entries == 0) == pytest.approx(2 / 3 if kind == "achlioptas" else 0, abs=0.002)
    assert abs(entries @ entries.T / 1024 - np.eye(1024)).max() < 0.2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("input_dim", "dim"), [(1, 1), (5, 40), (100, 33), (5000, 1000)])
def test_dense_sparse_and_single_vectors_share_one_map(rng, kind, input_dim, dim):
    vectors = rng.normal(size=(6, input_dim)) * (rng.random((6, input_dim)) < 0.3)
    expected = project(vectors, dim, kind, 3)
    assert expected.shape == (6, dim)
    assert expected.dtype == np.float32
    for form in (sparse.csr_array, sparse.coo_matrix, sparse.csc_array, np.asfortranarray):
        np.testing.assert_allclose(project(form(vectors), dim, kind, 3), expected, atol=1e-4)
    for single in (vectors[2].tolist(), sparse.coo_array(vectors[2])):
        np.testing.assert_allclose(project(single, dim, kind, 3), expected[2], atol=1e-4)


def test_scipy_input_is_read_as_scipy_reads_it_and_left_alone():
    matrix = sparse.csr_array(([1.0, 2.0, 4.0], [3, 0, 3], [0, 3]), shape=(1, 5))
    np.testing.assert_allclose(project(matrix, 8), project([[2, 0, 0, 5, 0]], 8), atol=1e-6)
    assert matrix.indices.tolist() == [3, 0, 3]


def test_hadamard_spreads_a_spike_that_a_sparse_map_distorts():
    def worst_change(kind):
        return abs((project(np.eye(1000), 32, kind) ** 2).sum(axis=1) - 1).max()

    assert worst_change("hadamard") < 1e-5
    assert worst_change("achlioptas") > 0.5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("number", "problem"), [(np.nan, "NaN"), (np.inf, "overflow"), (1e39, "overflow")])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_bad_number_is_named(kind, number, problem, form):
    with pytest.raises(InvalidInputError, match=f"vector 1 .*{problem}"):
        project(form([[1, 2, 3], [1, number, 3]]), 1, kind)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (([[1, 2], [3]], 2), "same length"),
        (([[]], 2), "at least one number"),
        (([1, 2], 0), "dim should be"),
        (([1, 2], 2, "cauchy"), "kind should be one of gaussian, rademacher, achlioptas, hadamard"),
        (([1, 2], 2, "gaussian", -1), "seed should be"),
        (({"indices": [4, 1, 4], "values": [1, 2, 3]}, 2), "index 4 twice"),
        (({"indices": [2**32], "values": [1]}, 2), "from 0 to 4294967295"),
        (({"indices": [1, -1], "values": [1, 1]}, 2), "index -1"),
        (({"indices": [1.5], "values": [1]}, 2), "whole indices"),
        (({"indices": [1, 2], "values": [1]}, 2), "2 indices and 1 values"),
        (([{"indices": [1], "values": [1]}, [1, 2]], 2), "vector 1 should be sparse"),
    ],
)
def test_bad_arguments_are_named(arguments, problem):
    with pytest.raises(InvalidInputError, match=problem):
        project(*arguments)
