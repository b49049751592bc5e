"""A LangChain vector store. Its async methods are LangChain's own, which run these on a thread."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from nearcube.client import Client, Hit, Point
from nearcube.client.inputs import as_ids, as_list
from nearcube.client.results import schema_of
from nearcube.errors import InvalidInputError, NotFoundError
from nearcube.extras import needs_extra
from nearcube.settings import Metric

with needs_extra("langchain", "langchain-core"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

# For vectors of length 1, each of these is their cosine.
_SIMILARITIES: dict[Metric, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "l2": lambda distance: 1 - distance**2 / 2,
    "dot": lambda distance: -distance,
}


class NearcubeVectorStore(VectorStore):
    """Documents as the points of a collection, which the first write creates with `metric`, or else cosine.

    A document's text is kept in its point's metadata, under `text_key`. Searches take the client's options,
    such as `filter` and `recall`. In a collection with named vectors, `using` names the one for the embedding.
    """

    def __init__(
        self,
        collection: str,
        embedding: Embeddings,
        client: Client | None = None,
        *,
        metric: Metric | None = None,
        text_key: str = "page_content",
        using: str | None = None,
    ) -> None:
        if not isinstance(client, Client | None):
            raise InvalidInputError(f"client should be a nearcube.Client, not {type(client).__name__}")
        self._client = client or Client()
        self.collection = self._client.collection(collection)
        self._embedding, self._metric, self._text_key, self._using = embedding, metric, text_key, using

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        collection: str = "langchain",
        batch_size: int | None = None,
        **options: Any,
    ) -> Self:
        store = cls(collection, embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,
        **unknown: Any,
    ) -> list[str]:
        """Add or replace documents. LangChain passes `batch_size`, and the client sizes its own requests."""
        if unknown:
            raise InvalidInputError(f"add_texts takes texts, metadatas and ids, and not {', '.join(unknown)}")
        texts = _listed(texts, "texts", str)
        metadatas = [{}] * len(texts) if metadatas is None else _listed(metadatas, "metadatas", Mapping | None)
        metadatas = [metadata or {} for metadata in metadatas]
        ids = [None] * len(texts) if ids is None else _listed(ids, "ids", object)
        if not len(texts) == len(metadatas) == len(ids):
            raise InvalidInputError(f"there are {len(texts)} texts, {len(metadatas)} metadatas and {len(ids)} ids")
        if any(self._text_key in metadata for metadata in metadatas):
            raise InvalidInputError(f"the metadata key {self._text_key!r} is where the text goes; set another text_key")
        if not texts:
            return []
        names = as_ids(str(uuid.uuid4()) if given is None else given for given in ids)
        documents = [{**metadata, self._text_key: text} for metadata, text in zip(metadatas, texts, strict=True)]
        vectors = self._embedding.embed_documents(texts)
        if len(vectors) != len(texts):
            raise InvalidInputError(f"the embedding gave {len(vectors)} vectors for {len(texts)} texts")
        self.collection.upsert(names, {self._prepare(len(vectors[0])): vectors}, documents)
        return names

    def _vector(self) -> tuple[str, Metric]:
        """The name and the metric of the vector that holds the embeddings."""
        schema = schema_of(self.collection.describe())
        name = schema.resolve(self._using)
        return name, schema.vectors[name].metric

    def _prepare(self, dim: int) -> str:
        """Create the collection if need be, and name its vector. One with another metric is a conflict."""
        with suppress(NotFoundError):
            name, metric = self._vector()
            if self._metric in (metric, None):
                return name
        name = self._using or ""
        self._client.create_collection(self.collection.name, vectors={name: {"dim": dim, "metric": self._metric}})
        return name

    def delete(self, ids: list[str] | None = None, **options: Any) -> bool:
        """Delete by `ids` or by `filter`. With neither, it refuses rather than deletes everything."""
        _unless_missing(lambda: [self.collection.delete(ids, **options)])
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(self._document, _unless_missing(lambda: self.collection.get(ids, include=["metadata"]))))

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(self, embedding: list[float], k: int = 4, **options: Any) -> list[Document]:
        return list(map(self._document, self._search(embedding, k, **options)))

    def similarity_search_with_score(self, query: str, k: int = 4, **options: Any) -> list[tuple[Document, float]]:
        """The scores are distances: smaller is nearer."""
        hits = self._search(self._embedding.embed_query(query), k, **options)
        return [(self._document(hit), hit.distance) for hit in hits]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **options)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        hits = self._search(embedding, max(k, fetch_k), include=["metadata", "vector"], **options)
        name = self._vector()[0] if hits and hits[0].vectors is not None else ""
        vectors: list[Any] = [hit.vector if hit.vectors is None else hit.vectors[name] for hit in hits]
        chosen = maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        return [self._document(hits[position]) for position in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        metrics = _unless_missing(lambda: [self._vector()[1]])
        similarity = _SIMILARITIES[metrics[0] if metrics else "cosine"]
        return lambda distance: min(max(similarity(distance), 0.0), 1.0)

    def _search(self, vector: list[float], k: int, **options: Any) -> list[Hit]:
        return _unless_missing(lambda: self.collection.search(vector, k, using=self._using, **options))

    def _document(self, point: Point | Hit) -> Document:
        metadata = point.metadata or {}
        # Import reads a column of titles such as 1984 as numbers.
        if not isinstance(text := metadata.pop(self._text_key, None), str | int | float):
            others = [key for key, value in metadata.items() if isinstance(value, str)]
            raise InvalidInputError(
                f"point {point.id!r} has no text under {self._text_key!r}; set text_key to the key that holds it"
                + (f", such as one of {others!r:.200}" if others else "")
            )
        return Document(id=point.id, page_content=str(text), metadata=metadata)


def _listed(values: Iterable[Any], what: str, kind: Any) -> list[Any]:
    if isinstance(values, Mapping):
        raise InvalidInputError(f"{what} should be a list, and not a dict")
    listed = as_list(values, what)
    for position, value in enumerate(listed):
        if not isinstance(value, kind):
            raise InvalidInputError(f"{what}[{position}] cannot be of type {type(value).__name__}")
    return listed


def _unless_missing(read: Callable[[], list[Any]]) -> list[Any]:
    """Until the first write there is no collection, and the store is simply empty."""
    try:
        return read()
    except NotFoundError:
        return []
