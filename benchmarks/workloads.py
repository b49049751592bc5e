"""Points and queries that differ from each other, as they do in real applications."""

import numpy as np

from benchmarks.datasets import unit
from nearcube.settings import Metric


def families(points: np.ndarray, copies: int, noise: float, random: np.random.Generator) -> np.ndarray:
    """Each point several times, with noise of that length: the chunks or versions of one document."""
    repeated = np.repeat(points, copies, axis=0)
    return repeated + noise * unit(random.standard_normal(repeated.shape, np.float32))


def brightnesses(images: np.ndarray, levels: int) -> np.ndarray:
    return (images[:, None] * np.linspace(0.6, 1.4, levels, dtype=np.float32)[:, None]).reshape(-1, images.shape[1])


def derived(points: np.ndarray, metric: Metric, count: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Queries that applications compute from stored points."""

    def some(each: int = 1) -> np.ndarray:
        chosen = points[random.choice(len(points), (count, each), replace=False)]
        return (unit(chosen) if metric == "cosine" else chosen).mean(axis=1)

    return {
        "means of 3": some(3),
        "means of 10": some(10),
        "differences": some() - some(),
        "analogies": some() - some() + some(),
    }


def rescaled(queries: np.ndarray) -> dict[str, np.ndarray]:
    """Under `l2`, queries that were prepared in another way than the points."""
    return {"scaled to length 1": unit(queries), "a fifth as long": queries / 5, "thrice as long": queries * 3}
