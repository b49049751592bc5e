"""Sparse benchmark sets: TF-IDF of real text. Needs a Debian system after `apt-get update`; nothing is installed."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from benchmarks.recipes import wordnet_definitions

FEATURES = 2**20
# How each set cuts WordNet's definitions into features.
SETS = {
    "words": {},
    "word-pairs": {"ngram_range": (1, 2)},
    "trigrams": {"analyzer": "char", "ngram_range": (3, 3)},
}


def definitions(folder: Path) -> list[str]:
    """WordNet's definitions, fetched into `folder` the first time."""
    path = folder / "wordnet.txt"
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            path.write_text("\n".join(wordnet_definitions(Path(scratch))))
    return path.read_text().splitlines()


def passages(texts: list[str], copies: int, random: np.random.Generator) -> list[str]:
    """Runs of five definitions, each in several versions that have lost a tenth of their words."""
    runs = [" ".join(texts[start : start + 5]).split() for start in range(0, len(texts) // 4, 5)]
    return [" ".join(np.compress(random.random(len(words)) > 0.1, words)) for words in runs for _ in range(copies)]


def tf_idf(texts: list[str], name: str) -> sparse.csr_array:
    """Unit vectors over a million hashed features. Texts without a feature are left out."""
    counts = HashingVectorizer(n_features=FEATURES, alternate_sign=False, norm=None, **SETS[name]).transform(texts)
    matrix = sparse.csr_array(TfidfTransformer().fit_transform(counts), dtype=np.float32)
    return matrix[np.diff(matrix.indptr) > 0]
