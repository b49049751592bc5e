"""What the mathematics promises, checked against SciPy in float64."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

from nearcube import InvalidInputError
from nearcube.projection import almost_orthogonal, embed, lemma_dimension, project, randomized_svd

every_kind = pytest.mark.parametrize("kind", ["gaussian", "rademacher", "achlioptas", "hadamard"])


def ratios(before, after):
    return pdist(after, "sqeuclidean") / pdist(np.float32(before), "sqeuclidean")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("points", "epsilon", "dim"), [(10_000, 0.1, 7895), (10**6, 0.5, 664), (2, 0.9, 18), (1, 0.1, 1)]
)
def test_the_lemmas_dimension(points, epsilon, dim):
    assert lemma_dimension(points, epsilon) == dim


@every_kind
def test_distances_and_inner_products_are_kept_at_the_lemmas_dimension(rng, kind):
    vectors = unit(np.r_[rng.normal(size=(40, 3000)), np.eye(20, 3000), rng.random((20, 3000))])
    # An inner product is a difference of the squared lengths of x + y and x - y, so the negatives count too.
    images = project(vectors, lemma_dimension(2 * len(vectors), 0.25), kind)
    assert abs(ratios(vectors, images) - 1).max() <= 0.25
    assert abs(images @ images.T - vectors @ vectors.T).max() <= 0.25


@every_kind
def test_a_separating_margin_is_kept(rng, kind):
    margin, normal, labels = 0.4, unit(rng.normal(size=4000)), rng.choice([-1, 1], 200)
    aside = rng.normal(size=(200, 4000))
    points = margin * labels[:, None] * normal + np.sqrt(1 - margin**2) * unit(aside - np.outer(aside @ normal, normal))
    dim = lemma_dimension(2 * 201, margin / 2)
    assert (labels * (unit(project(points, dim, kind)) @ unit(project(normal, dim, kind)))).min() >= margin / 2


def test_five_dimensions_do_not_keep_distances(rng):
    distortion = embed(rng.normal(size=(300, 384)), 5).distortion
    assert distortion.min_ratio < 0.05 < 4 < distortion.max_ratio


@every_kind
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_reported_distortion_is_the_real_one(rng, kind, form):
    vectors = rng.normal(size=(120, 200)) * (rng.random((120, 200)) < 0.2)
    embedding = embed(form(vectors), 50, kind, 5)
    true, found = ratios(vectors, embedding.vectors), embedding.distortion
    assert (found.pairs, found.sampled, embedding.seed, embedding.note) == (len(true), False, 5, None)
    assert [found.min_ratio, found.max_ratio, found.mean_ratio, found.epsilon] == pytest.approx(
        [true.min(), true.max(), true.mean(), abs(true - 1).max()]
    )


def test_many_pairs_are_sampled(rng):
    vectors = rng.normal(size=(1500, 40))
    embedding = embed(vectors, 20)
    true, found = ratios(vectors, embedding.vectors), embedding.distortion
    assert (found.pairs, found.sampled) == (100_000, True)
    assert true.min() - 1e-9 <= found.min_ratio < np.quantile(true, 0.001)
    assert found.mean_ratio == pytest.approx(true.mean(), abs=0.01)


def test_seeds_are_tried_in_order_until_the_bound_holds(rng):
    vectors = rng.normal(size=(30, 500))
    changes = [abs(ratios(vectors, project(vectors, 100, seed=seed)) - 1).max() for seed in range(32)]
    epsilon = sorted(changes)[1] + 1e-6
    embedding = embed(vectors, 100, epsilon=epsilon)
    assert embedding.seed == np.argmax(np.array(changes) <= epsilon) > 0
    assert np.array_equal(embedding.vectors, project(vectors, 100, seed=embedding.seed))
    with pytest.raises(InvalidInputError, match="no seed from 0 to 31"):
        embed(vectors, 100, epsilon=min(changes) * 0.99)


@every_kind
@pytest.mark.parametrize("options", [{"epsilon": 0.5}, {"dim": 10}, {"epsilon": 0.5, "scale": 3.0}])
def test_never_shrink(rng, kind, options):
    vectors = rng.normal(size=(50, 2000))
    embedding = embed(vectors, kind=kind, never_shrink=True, **options)
    true = ratios(vectors, embedding.vectors)
    assert 1 <= true.min() < 1.001
    assert true.max() <= 1 + options.get("epsilon", np.inf)
    assert np.array_equal(
        project(vectors, embedding.dim, kind, embedding.seed, scale=embedding.scale), embedding.vectors
    )


def test_equal_vectors_and_needless_projections():
    embedding = embed(np.ones((3, 8)), epsilon=0.5, never_shrink=True)
    assert (embedding.distortion.pairs, embedding.distortion.epsilon) == (0, 0)
    assert "no smaller than the input's 8" in embedding.note


@pytest.mark.parametrize(("count", "dim"), [(50, 63), (500, 100), (5000, 137)])
def test_exponentially_many_vectors_are_almost_orthogonal(count, dim):
    found = almost_orthogonal(count, 0.5)
    assert found.vectors.shape == (count, dim)
    assert set(np.unique(found.vectors)) == {-1, 1}
    signs = found.vectors.astype(np.float32)
    assert float(abs(np.triu(signs @ signs.T, 1)).max()) / dim == found.max_cosine <= 0.5


def test_too_many_almost_orthogonal_vectors_are_refused():
    with pytest.raises(InvalidInputError, match="raise dim or epsilon"):
        almost_orthogonal(1000, 0.1, dim=20)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("shape", "rank"), [((300, 120), 8), ((40, 500), 8), ((6, 20), 6), ((20, 3), 3)])
def test_the_randomised_svd_is_nearly_the_best(rng, form, shape, rank):
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    values = 0.8 ** np.arange(min(shape))
    matrix = left * values @ right
    u, s, vt = randomized_svd(form(matrix), rank)
    np.testing.assert_allclose(s, values[:rank], rtol=1e-4)
    np.testing.assert_allclose([u.T @ u, vt @ vt.T], [np.eye(rank)] * 2, atol=1e-5)
    assert np.linalg.norm(matrix - u * s @ vt) <= 1.001 * np.linalg.norm(values[rank:]) + 1e-5
