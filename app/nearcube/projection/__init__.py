"""The mathematics of random projection, as pure functions."""

from nearcube.projection.lemma import (
    AlmostOrthogonal,
    Distortion,
    Embedding,
    almost_orthogonal,
    embed,
    lemma_dimension,
)
from nearcube.projection.matrices import project
from nearcube.projection.svd import randomized_svd

__all__ = [
    "AlmostOrthogonal",
    "Distortion",
    "Embedding",
    "almost_orthogonal",
    "embed",
    "lemma_dimension",
    "project",
    "randomized_svd",
]
