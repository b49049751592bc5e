"""Build the benchmark's real data sets, as ann-benchmarks HDF5 files, from public packages and models.

Needs a Debian system after `apt-get update`, `micromamba`, and the `datasets` extra. Nothing is installed.
"""

import argparse
import gzip
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import QUERIES, Dataset, unit
from nearcube.settings import Metric

Split = tuple[np.ndarray, np.ndarray]


def debian_files(scratch: Path, packages: list[str], pattern: str) -> list[Path]:
    subprocess.run(["apt-get", "-qq", "download", *packages], cwd=scratch, check=True)
    for archive in scratch.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", archive, scratch / "tree"], check=True)
    return sorted(path for path in (scratch / "tree").rglob(pattern) if not path.is_symlink())


def split(vectors: np.ndarray, most: int | None = None) -> Split:
    """Draw the queries at random. The points stay in the source's order, which is how users would load them."""
    queries, points = np.split(np.random.default_rng(0).permutation(len(vectors)), [QUERIES])
    return vectors[np.sort(points[:most])], vectors[queries]


def wordnet_senses(scratch: Path) -> list[tuple[str, str]]:
    """WordNet 3.0 (Princeton University): each sense's first headword, and its definition without the examples."""
    entries = "".join(path.read_text() for path in debian_files(scratch, ["wordnet-base"], "data.*"))
    lines = (line.partition(" | ") for line in entries.splitlines())
    return [
        (head.split()[4].partition("(")[0].replace("_", " "), gloss.partition(";")[0].strip())
        for head, _, gloss in lines
        if gloss
    ]


def wordnet_definitions(scratch: Path) -> list[str]:
    return [definition for _, definition in wordnet_senses(scratch)]


def embed(tokens: list[list[int]], dim: int, model: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Mean-pool a model's token vectors. Batches hold texts of one length, so nothing is padded."""
    lengths = np.array([len(text) for text in tokens])

    def batches() -> Iterator[np.ndarray]:
        for length in np.unique(lengths):
            (rows,) = np.nonzero(lengths == length)
            yield from np.array_split(rows, 1 + len(rows) // 64)

    vectors = np.empty((len(tokens), dim), np.float32)
    for rows in batches():
        vectors[rows] = model(np.array([tokens[row] for row in rows])).mean(axis=1)
    return unit(vectors)


def fashion(scratch: Path) -> Split:
    """The pixels of Fashion-MNIST (Zalando Research), with its own split."""
    test, train = (
        np.frombuffer(gzip.decompress(path.read_bytes())[16:], np.uint8).reshape(-1, 28 * 28)
        for path in debian_files(scratch, ["dataset-fashion-mnist"], "*-images-*")
    )
    return train, test[:QUERIES]


def embed_minilm(texts: list[str]) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from transformers import AutoTokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    session = InferenceSession(hf_hub_download(name, "onnx/model_quantized.onnx"))

    def model(ids: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "token_type_ids": np.zeros_like(ids), "attention_mask": np.ones_like(ids)}
        return session.run(None, inputs)[0]

    return embed(AutoTokenizer.from_pretrained(name)(texts)["input_ids"], 384, model)


def embed_mpnet(texts: list[str], longest: int = 512) -> np.ndarray:
    """Texts of more than `longest` tokens are left out."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-mpnet-base-v2"
    network = AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def model(ids: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(ids)).last_hidden_state.numpy()

    tokens = AutoTokenizer.from_pretrained(name)(texts)["input_ids"]
    return embed([text for text in tokens if len(text) <= longest], 768, model)


def minilm(scratch: Path) -> Split:
    """Every WordNet definition, embedded by all-MiniLM-L6-v2."""
    return split(embed_minilm(wordnet_definitions(scratch)))


def mpnet(scratch: Path) -> Split:
    """Every second WordNet definition, if it has at most 15 tokens, embedded by all-mpnet-base-v2."""
    return split(embed_mpnet(wordnet_definitions(scratch)[::2], longest=15))


def asking(form: str, embed_texts: Callable[[list[str]], np.ndarray], scratch: Path) -> np.ndarray:
    """Queries about random WordNet headwords."""
    headwords = sorted({headword for headword, _ in wordnet_senses(scratch)})
    return embed_texts([form.format(word) for word in np.random.default_rng(0).choice(headwords, QUERIES, False)])


def words(scratch: Path, most: int | None = None) -> Split:
    """The word vectors of spaCy's en_core_web_lg (Explosion), at their own lengths."""
    package = "spacy-model-en_core_web_lg=3.8.0"
    options = ["--quiet", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix", scratch / "model"]
    subprocess.run(["micromamba", "create", *options, package], check=True)
    table = np.load(next(scratch.rglob("vocab/vectors")))
    return split(table[table.any(axis=1)], most)


def sift(scratch: Path) -> Split:
    """A million SIFT descriptors of the MATE and KDE Plasma wallpapers."""
    import cv2

    extractor = cv2.SIFT_create(nfeatures=150_000, contrastThreshold=0.004)
    descriptors = []
    for path in debian_files(scratch, ["mate-backgrounds", "plasma-workspace-wallpapers"], "*.jpg"):
        if "Elephants_" in path.name:  # One picture again, at other sizes.
            continue
        _, found = extractor.detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None)
        if found is not None:
            descriptors.append(found)
    return split(np.vstack(descriptors), most=1_000_000)


RECIPES: dict[str, tuple[Callable[[Path], Split], Metric]] = {
    "fashion": (fashion, "l2"),
    "minilm": (minilm, "cosine"),
    "mpnet": (mpnet, "cosine"),
    "words": (words, "cosine"),
    "words-dot": (partial(words, most=100_000), "dot"),
    "sift": (sift, "l2"),
}
# Other queries for the points of the set that their name starts with.
QUERY_RECIPES: dict[str, Callable[[Path], np.ndarray]] = {
    "minilm-questions": partial(asking, "What does {} mean?", embed_minilm),
    "minilm-keywords": partial(asking, "{}", embed_minilm),
    "mpnet-questions": partial(asking, "What does {} mean?", embed_mpnet),
}


def make(name: str, folder: Path) -> Path:
    path = folder / f"{name}.hdf5"
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            if name in RECIPES:
                recipe, metric = RECIPES[name]
                points, queries = recipe(Path(scratch))
            else:
                base = Dataset.read(make(name.partition("-")[0], folder))
                metric, points, queries = base.metric, base.train, QUERY_RECIPES[name](Path(scratch))
        Dataset.solve(name, metric, points, queries).write(path)
    return path


def main() -> None:
    names = [*RECIPES, *QUERY_RECIPES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files go; those already there are kept")
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.sets:
        print(make(name, options.folder), flush=True)


if __name__ == "__main__":
    main()
