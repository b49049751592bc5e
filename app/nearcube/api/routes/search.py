"""Nearest-neighbour search, and a look at where a vector lands."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from nearcube.api.fields import (
    Batch,
    Body,
    FilterDocument,
    Parts,
    PointId,
    SparseVector,
    Vector,
    as_matrix,
    as_vector,
    include_of,
)
from nearcube.api.protocol import leave_short_cut
from nearcube.api.replies import Encoded, encode_answers, encode_hits, reply
from nearcube.api.routing import COLLECTION, TheCollection, new_router
from nearcube.collection.records import Hits, Search
from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.index import Placement
from nearcube.model.filters import parse_filter
from nearcube.settings import DEFAULT_RECALL, MAX_K

router = new_router("search")

EXAMPLE: Any = [0.8, 0.2, 0.1, 0.1]


class Options(Body):
    k: int = Field(10, ge=1, le=MAX_K, description="How many hits.")
    recall: float = Field(DEFAULT_RECALL, gt=0, le=1, description="The mean share of true neighbours; 1 is exact.")
    radius: float | None = Field(None, allow_inf_nan=False, description="Only hits at this distance or less.")
    filter: FilterDocument = None
    # A tuple, because pydantic would copy a default list for every request.
    include: Parts = Field(("metadata",))  # type: ignore[arg-type]

    def to_search(self) -> Search:
        return Search(self.k, self.recall, self.radius, parse_filter(self.filter), include_of(self.include))


class SearchBody(Options):
    """Either `vector`, or the `id` of a stored point, which is then left out of its own hits."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"vector": EXAMPLE, "k": 2}, {"id": "so-what", "filter": {"genre": "pop"}}]}
    )

    vector: Vector | None = None
    id: PointId | None = None

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if (self.vector is None) == (self.id is None):
            raise ValueError("should have either vector or id, and not both")
        return self


class BatchBody(Options):
    model_config = ConfigDict(json_schema_extra={"examples": [{"vectors": [EXAMPLE, [0, 1, 0, 0]], "k": 1}]})

    vectors: Annotated[list[Vector], Batch]


class HashBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"vector": EXAMPLE}]})

    vector: Vector


class Hit(BaseModel):
    id: str
    distance: float
    vector: list[float] | SparseVector | None = None
    metadata: dict[str, Any] | None = None


class Answer(BaseModel):
    hits: list[Hit]


class Answers(BaseModel):
    results: list[Answer]


@router.post(f"{COLLECTION}/search", response_model=Answer)
async def search(collection: TheCollection, body: SearchBody) -> Response:
    """The nearest points, nearest first, with exact distances."""
    options = body.to_search()
    try:
        if body.id is not None:
            return await _on_thread(partial(collection.search_near, body.id, options))
        vector = as_vector(body.vector or b"", collection.settings)
        hits = collection.search_quickly(vector, options)
        return Encoded(encode_hits(hits)) if hits else await _on_thread(partial(collection.search, vector, options))
    except InvalidVectorError as error:
        raise InvalidInputError(f"vector {error.problem}") from None


@router.post(f"{COLLECTION}/search/batch", response_model=Answers)
async def search_batch(collection: TheCollection, body: BatchBody) -> Response:
    """Many searches with the same options, spread over the cores."""

    def answer() -> bytes:
        vectors = as_matrix(body.vectors, collection.settings, InvalidVectorError)
        options = body.to_search()
        answers = encode_answers(collection.search_batch(vectors, options)) if len(vectors) else ()
        return b'{"results":[%b]}' % b",".join(answers)

    try:
        return Encoded(await asyncio.to_thread(answer))
    except InvalidVectorError as error:
        raise InvalidInputError(f"vectors[{error.position}] {error.problem}") from None


@router.post(f"{COLLECTION}/hash", response_model=Placement)
def hash_vector(collection: TheCollection, body: HashBody) -> Response:
    """A vector's place in each cube, and its bucket."""
    return reply(collection.hash(as_vector(body.vector, collection.settings)))


async def _on_thread(find: Callable[[], Hits]) -> Response:
    await leave_short_cut()
    return Encoded(await asyncio.to_thread(lambda: encode_hits(find())))
