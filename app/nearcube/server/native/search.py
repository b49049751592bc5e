"""Nearest-neighbour search."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.model.filters import parse_filter
from nearcube.model.queries import Checkpoint, Nearest, NearestBatch, Search
from nearcube.server.http.bodies import Body
from nearcube.server.http.frontend import TheCall
from nearcube.server.http.lanes import search_lane
from nearcube.server.native.fields import (
    FilterDocument,
    Parts,
    PointId,
    Using,
    Vector,
    VectorsBody,
    as_matrix,
    as_query,
    include_of,
)
from nearcube.server.native.replies import Encoded, Point, encode_answers, encode_hits
from nearcube.server.native.routing import COLLECTION, TheCollection, new_router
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
    using: Using = None

    def to_search(self) -> Search:
        return Search(self.k, self.recall, self.radius, parse_filter(self.filter), include_of(self.include), self.using)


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


class BatchBody(Options, VectorsBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"vectors": [EXAMPLE, [0, 1, 0, 0]], "k": 1}]})


class Hit(Point):
    distance: float


class Answer(BaseModel):
    hits: list[Hit]


class Answers(BaseModel):
    results: list[Answer]


@router.post(f"{COLLECTION}/search", response_model=Answer)
async def search(call: TheCall, collection: TheCollection, body: SearchBody) -> Response:
    """The nearest points, nearest first, with exact distances."""
    schema = collection.schema
    query = Nearest(body.id or as_query(body.vector or b"", schema, body.using), body.to_search())
    if (hits := collection.read_quickly(query)) is not None:
        return Encoded(encode_hits(hits, schema))

    def answer(checkpoint: Checkpoint) -> bytes:
        return encode_hits(collection.read(query, checkpoint), schema)

    return Encoded(await call.run(search_lane(1, query.search), answer))


@router.post(f"{COLLECTION}/search/batch", response_model=Answers)
async def search_batch(call: TheCall, collection: TheCollection, body: BatchBody) -> Response:
    """Many searches with the same options, spread over the cores."""
    options, schema = body.to_search(), collection.schema
    field = schema.vectors[schema.resolve(options.using)]

    def answer(checkpoint: Checkpoint) -> bytes:
        try:
            vectors = as_matrix(body.vectors, field.dim, field.sparse)
        except InvalidVectorError as error:
            raise InvalidInputError(f"vectors[{error.position}] {error.problem}") from None
        if not len(vectors):
            return b'{"results":[]}'
        table = collection.read(NearestBatch(vectors, options), checkpoint)
        return b'{"results":[%b]}' % b",".join(encode_answers(table, schema))

    return Encoded(await call.run(search_lane(len(body.vectors), options), answer))
