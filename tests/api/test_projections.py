import json
from dataclasses import asdict

import numpy as np
import pytest
from serving import ok, packed, refusal

from nearcube.projection import embed, project


def post(client, **body):
    return client.post("/v1/projections", content=json.dumps(body))


def test_the_dimension(client):
    def ask(**query):
        return client.get("/v1/projections/dimension", params=query)

    assert ok(ask(points=10_000, epsilon=0.1)) == ok(ask(points=10_000, epsilon=0.1, input_dim=9000)) == {"dim": 7895}
    assert "no smaller than the input's 384" in ok(ask(points=10_000, epsilon=0.1, input_dim=384))["note"]
    assert ok(ask(points=10_000, epsilon=0.1, never_shrink=True))["dim"] > 4 * 7895
    for epsilon in (0, 1, "nan", 1e-200):
        assert "epsilon" in refusal(ask(points=10, epsilon=epsilon))
    assert "points" in refusal(ask(points=0, epsilon=0.1))


@pytest.mark.parametrize("kind", ["gaussian", "rademacher", "achlioptas", "hadamard"])
@pytest.mark.parametrize("options", [{"dim": 16, "seed": 9}, {"epsilon": 0.6}, {"epsilon": 0.9, "never_shrink": True}])
def test_the_reply_is_what_python_gives(client, rng, kind, options):
    vectors = rng.normal(size=(20, 300))
    reply = ok(post(client, vectors=[packed(vectors[0]), *vectors[1:].tolist()], kind=kind, **options))
    expected = asdict(embed(vectors, kind=kind, **options))
    assert np.array_equal(np.float32(reply.pop("vectors")), expected.pop("vectors"))
    assert reply == expected


def test_later_vectors_join_the_same_space(client, rng):
    vectors = rng.normal(size=(10, 50)).tolist()
    first = ok(post(client, vectors=vectors, dim=8, never_shrink=True))
    later = ok(post(client, vectors=vectors[3:4], **{key: first[key] for key in ("dim", "kind", "seed", "scale")}))
    np.testing.assert_allclose(later["vectors"][0], first["vectors"][3], atol=1e-4)


def test_sparse_vectors(client):
    vectors = [{"indices": [9, 2], "values": [1, 0.5]}, {"indices": [], "values": []}]
    reply = ok(post(client, vectors=vectors, dim=4, kind="hadamard", input_dim=10))
    np.testing.assert_allclose(reply["vectors"], project([[0, 0, 0.5, *[0] * 6, 1], [0] * 10], 4, "hadamard"))
    assert reply["distortion"]["pairs"] == 1


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"vectors": [[1, 2]]}, "dim, epsilon or both"),
        ({"vectors": [], "dim": 2}, "vectors should have at least 1"),
        ({"vectors": [[]], "dim": 2}, "vectors[0] is empty"),
        ({"vectors": [[1, 2], [1]], "dim": 2}, "vectors[1] has 1 dimensions"),
        ({"vectors": [[1, 2], [1, float("nan")]], "dim": 2}, "vectors[1] holds NaN"),
        ({"vectors": [[1, 2], {"indices": [1], "values": [1]}], "dim": 2}, "vectors[1] is sparse"),
        ({"vectors": [{"indices": [1], "values": [1]}, [1, 2]], "dim": 2}, "vectors[1] should be sparse"),
        ({"vectors": [{"indices": [1, 1], "values": [1, 2]}], "dim": 2}, "vectors[0] has the index 1 twice"),
        ({"vectors": [{"indices": [1], "values": [True]}], "dim": 2}, "vectors[0].values[0] should be"),
        ({"vectors": [[1, 2]], "dim": 2, "kind": "cauchy"}, "kind should be"),
        ({"vectors": [[1, 2]], "dim": 2, "scale": 0}, "scale should be"),
        ({"vectors": [[1, 2]] * 100, "epsilon": 0.001}, "no smaller than the input's 2"),
        ({"vectors": np.eye(30).tolist(), "dim": 2, "epsilon": 0.1}, "no seed from 0 to 31"),
    ],
)
def test_refusals(client, body, problem):
    assert problem in refusal(post(client, **body))
