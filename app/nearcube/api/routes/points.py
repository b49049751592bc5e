"""Writing, reading, listing and deleting points."""

import asyncio
import base64
from concurrent.futures import Future
from typing import Annotated, Any, NotRequired, Self

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator, with_config
from starlette.responses import Response
from typing_extensions import TypedDict

from nearcube.api.fields import (
    STRICT,
    Batch,
    Body,
    FilterDocument,
    Parts,
    PointId,
    SparseVector,
    Vector,
    as_matrix,
    include_of,
)
from nearcube.api.limits import MAX_BATCH
from nearcube.api.replies import Encoded, encode_points, reply
from nearcube.api.routing import COLLECTION, TheCollection, new_router
from nearcube.collection.checks import point_error
from nearcube.collection.collection import no_such_point
from nearcube.collection.records import Include
from nearcube.errors import InvalidInputError
from nearcube.model.filters import Filter, parse_filter

router = new_router("points")

POINTS = f"{COLLECTION}/points"
POINT = f"{POINTS}/{{id:anything}}"
# Up to this many points are checked on the event loop.
SMALL_BATCH = 128

IdInPath = Annotated[str, Path(alias="id", examples=["so-what"], description="Percent-encoded.")]
_FILTER_JSON: TypeAdapter[dict[str, Any] | None] = TypeAdapter(FilterDocument)


@with_config(STRICT)
class NewPoint(TypedDict):
    id: PointId
    vector: Vector
    metadata: NotRequired[dict[str, Any] | None]


class UpsertBody(Body):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "points": [
                        {"id": "so-what", "vector": [0.9, 0.1, 0, 0.2], "metadata": {"genre": "jazz", "year": 1959}},
                        {"id": "teardrop", "vector": [0.1, 0.8, 0.3, 0], "metadata": {"genre": "pop", "year": 1998}},
                    ]
                }
            ]
        }
    )

    points: Annotated[list[NewPoint], Batch]


class GetBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"ids": ["so-what", "teardrop"]}]})

    ids: Annotated[list[PointId], Batch]
    include: Parts = Field(["metadata", "vector"])


class DeleteBody(Body):
    """Either `ids` or `filter`. An empty one deletes nothing."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"ids": ["teardrop"]}, {"filter": {"genre": "pop"}}]})

    ids: Annotated[list[PointId], Batch] | None = None
    filter: FilterDocument = None

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if (self.ids is None) == (self.filter is None):
            raise ValueError("should have either ids or filter, and not both")
        return self


class PatchBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"metadata": {"live": True, "year": None}}]})

    metadata: dict[str, Any] = Field(description="A JSON merge patch: keys are set, and null removes one.")


class PageQuery(BaseModel):
    # A misspelt filter must not pass for no filter.
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(100, ge=1, le=MAX_BATCH)
    cursor: str = Field("", description="From the previous page.")
    filter: str = Field("{}", description="A filter, as JSON.")
    include: Parts = ["metadata", "vector"]


class Point(BaseModel):
    id: str
    vector: list[float] | SparseVector | None = None
    metadata: dict[str, Any] | None = None


class Found(BaseModel):
    points: list[Point]


class Page(Found):
    cursor: str | None = Field(description="Null on the last page.")


class Upserted(BaseModel):
    upserted: int


class Deleted(BaseModel):
    deleted: int


@router.post(POINTS, response_model=Upserted)
async def upsert_points(collection: TheCollection, body: UpsertBody) -> Response:
    """Add points, or replace those with the same ids: all of them or none, durably."""
    points = body.points

    def queue() -> Future[int]:
        ids = [point["id"] for point in points]
        vectors = as_matrix(
            [point["vector"] for point in points],
            collection.settings,
            lambda position, problem: point_error(position, ids[position], f"vector {problem}"),
        )
        return collection.upsert(ids, vectors, [point.get("metadata") for point in points])

    queued = queue() if len(points) <= SMALL_BATCH else await asyncio.to_thread(queue)
    return reply({"upserted": await asyncio.wrap_future(queued)})


@router.post(f"{POINTS}/get", response_model=Found)
async def get_points(collection: TheCollection, body: GetBody) -> Response:
    """Those of the points that exist, in the order asked for."""
    points = await asyncio.to_thread(lambda: encode_points(collection.get(body.ids, include_of(body.include))))
    return Encoded(b'{"points":[%b]}' % points)


@router.get(POINT, response_model=Point)
async def get_point(collection: TheCollection, point_id: IdInPath) -> Response:
    """One point, with its vector as it was sent, in float32."""
    points = await asyncio.to_thread(collection.get, [point_id], Include(vector=True))
    if not points.ids:
        raise no_such_point(point_id)
    return Encoded(encode_points(points))


@router.get(POINTS, response_model=Page)
async def list_points(collection: TheCollection, query: Annotated[PageQuery, Query()]) -> Response:
    """The points in order of id, a page at a time."""
    after, tree = _read_cursor(query.cursor), _read_filter(query.filter)

    def answer() -> bytes:
        points, last = collection.page(after, query.limit, tree, include_of(query.include))
        cursor = b"null" if last is None else b'"%b"' % base64.urlsafe_b64encode(last.encode()).rstrip(b"=")
        return b'{"points":[%b],"cursor":%b}' % (encode_points(points), cursor)

    return Encoded(await asyncio.to_thread(answer))


@router.patch(POINT, response_model=Point)
async def patch_point(collection: TheCollection, point_id: IdInPath, body: PatchBody) -> Response:
    """Change some of a point's metadata, and return all of it."""
    return reply({"id": point_id, "metadata": await asyncio.wrap_future(collection.patch(point_id, body.metadata))})


@router.post(f"{POINTS}/delete")
async def delete_points(collection: TheCollection, body: DeleteBody) -> Deleted:
    """Delete points by id or by filter, and count those that existed."""
    if (tree := parse_filter(body.filter)) is not None:
        return Deleted(deleted=await asyncio.to_thread(collection.delete_matching, tree))
    return Deleted(deleted=await asyncio.wrap_future(collection.delete(body.ids or [])))


def _read_cursor(cursor: str) -> str:
    try:
        return base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True).decode()
    except ValueError:
        raise InvalidInputError("cursor should be one that an earlier page returned") from None


def _read_filter(text: str) -> Filter | None:
    try:
        return parse_filter(_FILTER_JSON.validate_json(text))
    except ValidationError:
        raise InvalidInputError("filter should be a JSON object") from None
