import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from nearcube import AsyncClient, Client
from nearcube.errors import ConflictError, InvalidInputError, NearcubeError
from nearcube.integrations.langchain import NearcubeVectorStore


@pytest.fixture
def place(blocking, name):
    """A collection's name and its client."""
    return {"collection": name, "client": blocking}


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, place):
        return NearcubeVectorStore(embedding=self.get_embeddings(), **place)


class Compass(Embeddings):
    def embed_query(self, text):
        return {"north": [0, 1], "nearly north": [0.28, 0.96], "north-west": [-0.6, 0.8], "south": [0, -1]}[text]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


TEXTS = ["north", "nearly north", "north-west", "south"]


def texts_of(documents):
    return [document.page_content for document in documents]


@pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
def test_relevance_is_the_cosine_under_every_metric(place, metric):
    NearcubeVectorStore.from_texts(TEXTS, Compass(), metric=metric, **place)
    reopened = NearcubeVectorStore(embedding=Compass(), **place)
    scores = [score for _, score in reopened.similarity_search_with_relevance_scores("north")]
    assert scores == pytest.approx([1, 0.96, 0.8, 0], abs=1e-6)


def test_retrievers_filter_and_diversify(place):
    store = NearcubeVectorStore.from_texts(TEXTS, Compass(), [{"n": n} for n in range(4)], **place)
    filtered = store.as_retriever(search_kwargs={"k": 1, "filter": {"n": {"$gte": 2}}})
    assert texts_of(filtered.invoke("north")) == ["north-west"]
    diverse = store.as_retriever(search_type="mmr", search_kwargs={"k": 2, "fetch_k": 3, "lambda_mult": 0.1})
    assert texts_of(diverse.invoke("north")) == ["north", "north-west"]
    store.delete(filter={"n": {"$lt": 3}})
    assert texts_of(store.similarity_search("north")) == ["south"]


def test_a_named_vector_holds_the_embeddings(place):
    vectors = {"image": {"dim": 3}, "text": {"dim": 2, "metric": "l2"}}
    place["client"].create_collection(place["collection"], vectors=vectors)
    with pytest.raises(InvalidInputError, match="using should name"):
        NearcubeVectorStore.from_texts(TEXTS, Compass(), **place)
    store = NearcubeVectorStore.from_texts(TEXTS, Compass(), using="text", **place)
    assert [score for _, score in store.similarity_search_with_relevance_scores("north", 2)] == pytest.approx([1, 0.96])
    assert texts_of(store.max_marginal_relevance_search("north", 2, 3, 0.1)) == ["north", "north-west"]


def test_nothing_is_lost_by_a_careless_call(place):
    store = NearcubeVectorStore.from_texts(TEXTS, Compass(), **place)
    with pytest.raises(InvalidInputError, match="ids or filter"):
        store.delete()
    with pytest.raises(InvalidInputError, match="text_key"):
        store.add_documents([Document("north", metadata={"page_content": "mine"})])
    with pytest.raises(ConflictError, match="metric"):
        NearcubeVectorStore.from_texts(TEXTS, Compass(), metric="l2", **place)
    assert store.collection.count() == 4


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.similarity_search("north"),
        lambda store: store.similarity_search_with_relevance_scores("north"),
        lambda store: store.max_marginal_relevance_search("north"),
        lambda store: store.get_by_ids(["a"]),
        lambda store: store.delete(["a"]),
        lambda store: store.add_texts(TEXTS),
    ],
)
def test_a_wrong_url_is_no_empty_store(server, call):
    with Client(f"{server.url}/v1") as client, pytest.raises(NearcubeError, match="no /v1 at its end"):
        call(NearcubeVectorStore("notes", Compass(), client))


@pytest.mark.parametrize("metadata", [{}, {"page_content": None}, {"page_content": ["north"]}])
def test_a_point_without_text_is_no_empty_document(place, metadata):
    place["client"].create_collection(place["collection"], 2).upsert(["a"], [[0, 1]], [metadata | {"text": "north"}])
    store = NearcubeVectorStore(embedding=Compass(), **place)
    for read in (store.similarity_search, store.max_marginal_relevance_search, lambda _: store.get_by_ids(["a"])):
        with pytest.raises(InvalidInputError, match=r"set text_key .*\['text'\]"):
            read("north")
    store = NearcubeVectorStore(embedding=Compass(), text_key="text", **place)
    assert texts_of(store.similarity_search("north")) == ["north"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.add_texts("north"), "texts should be a list"),
        (lambda store: store.add_texts([Document("north")]), r"texts\[0\] cannot be of type Document"),
        (lambda store: store.add_texts(TEXTS, ids="abcd"), "ids should be a list"),
        (lambda store: store.add_texts(TEXTS, ids=[]), "4 texts, 4 metadatas and 0 ids"),
        (lambda store: store.add_texts(["north"], {"n": 1}), "metadatas should be a list"),
        (lambda store: store.add_texts(["north"], metadata=[{"n": 1}]), "and not metadata"),
        (lambda store: store.add_documents([Document("north")], ids="a"), "ids should be a list"),
        (lambda store: store.delete("abcd"), "ids should be a list"),
        (lambda store: store.get_by_ids("abcd"), "ids should be a list"),
        (lambda store: store.similarity_search("north", fliter={"n": 1}), "fliter"),
        (lambda store: NearcubeVectorStore("notes", Compass(), AsyncClient()), "not AsyncClient"),
    ],
)
def test_a_misshapen_argument_is_refused(place, call, message):
    store = NearcubeVectorStore.from_texts(TEXTS, Compass(), ids=list("abcd"), batch_size=2, **place)
    with pytest.raises(InvalidInputError, match=message):
        call(store)
    assert store.collection.count() == 4
