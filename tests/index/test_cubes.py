import numpy as np
import pytest
from clouds import built, cloud

from nearcube import Cube, Index

TEXTBOOK = {"dims": 5, "epsilon": 0.1, "nested": False}


@pytest.mark.parametrize(
    "cube", [None, *(Cube(**TEXTBOOK, projection=kind) for kind in ("gaussian", "rademacher", "achlioptas"))]
)
def test_near_vectors_share_a_bucket_more_often_than_far_ones(rng, cube):
    vectors = cloud(rng, 5000)
    index = built(vectors, cube=cube)

    def shared(distance):
        moved = vectors[:100] + distance * vectors.std() * rng.normal(size=(100, 48))
        return np.mean([index.hash(a).buckets == index.hash(b).buckets for a, b in zip(vectors, moved, strict=False)])

    assert shared(0.02) > shared(0.2) > shared(5) + 0.05


def test_the_textbook_cube_is_a_grid_of_side_epsilon(rng):
    vectors = cloud(rng, 1000)
    index = built(vectors, cube=Cube(**TEXTBOOK, tables=2))
    placement = index.hash(vectors[0])
    assert [(place.table, place.level) for place in placement.cubes] == [(0, 0), (1, 0)]
    for place, bucket in zip(placement.cubes, placement.buckets, strict=True):
        assert place.cell == [min(int(coordinate * 10), 9) for coordinate in place.position]
        assert bucket == int("".join(map(str, place.cell)))
    buckets = {(table, bucket) for vector in vectors for table, bucket in enumerate(index.hash(vector).buckets)}
    assert index.stats().buckets == len(buckets)


def test_crowded_cells_get_cubes_of_their_own(rng):
    vectors = cloud(rng, 20_000)
    index = built(vectors)
    assert [place.level for place in index.hash(vectors[0]).cubes][:3] == [0, 1, 2]
    assert index.stats().largest_bucket < 500


def test_a_seed_repeats_its_cubes(rng):
    vectors = cloud(rng, 2000)
    first, again, other = (built(vectors, cube=Cube(**TEXTBOOK, seed=seed)).hash(vectors[0]) for seed in (7, 7, 8))
    assert first == again != other


@pytest.mark.parametrize("cube", [None, Cube(**TEXTBOOK)])
def test_outliers_do_not_spoil_the_other_cells(rng, cube):
    vectors = cloud(rng, 10_000)
    clean = built(vectors, cube=cube).stats()
    vectors[::500] *= 1e8
    index = built(vectors, cube=cube)
    assert index.stats().buckets > 0.7 * clean.buckets
    assert index.stats().largest_bucket < 3 * clean.largest_bucket
    assert all(0 <= coordinate <= 1 for place in index.hash(vectors[0]).cubes for coordinate in place.position)


@pytest.mark.parametrize("cube", [None, Cube(**TEXTBOOK)])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_hashing_works_from_the_first_point(rng, cube, count):
    index = Index(48, cube=cube)
    index.add(cloud(rng, 5)[:count])
    placement = index.hash(np.ones(48))
    assert len(placement.buckets) == 1
    assert all(0 <= coordinate <= 1 for coordinate in placement.cubes[0].position)
