"""Reading and listing points."""

from typing import Annotated, Any

import orjson
from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from starlette.responses import Response

from nearcube.errors import InvalidInputError
from nearcube.model.filters import Filter, parse_filter
from nearcube.model.ids import no_such_point, read_cursor, write_cursor
from nearcube.model.limits import MAX_BATCH
from nearcube.model.queries import Checkpoint, Get, Include, Scroll
from nearcube.server.http.bodies import Body
from nearcube.server.http.frontend import TheCall
from nearcube.server.http.lanes import Lane, lookup_lane
from nearcube.server.native.fields import Batch, FilterDocument, Parts, PointId, include_of
from nearcube.server.native.replies import Encoded, Point, encode_points
from nearcube.server.native.routing import POINT, POINTS, IdInPath, TheCollection, new_router

router = new_router("points")

_FILTER_JSON: TypeAdapter[dict[str, Any] | None] = TypeAdapter(FilterDocument)


class GetBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"ids": ["so-what", "teardrop"]}]})

    ids: Annotated[list[PointId], Batch]
    include: Parts = Field(["metadata", "vector"])


class PageQuery(BaseModel):
    # A misspelt filter must not pass for no filter.
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(100, ge=1, le=MAX_BATCH)
    cursor: str = Field("", description="From the previous page.")
    filter: str = Field("{}", description="A filter, as JSON.")
    include: Parts = ["metadata", "vector"]


class Found(BaseModel):
    points: list[Point]


class Page(Found):
    cursor: str | None = Field(description="Null on the last page.")


@router.post(f"{POINTS}/get", response_model=Found)
async def get_points(call: TheCall, collection: TheCollection, body: GetBody) -> Response:
    """Those of the points that exist, in the order asked for."""

    def answer(checkpoint: Checkpoint) -> bytes:
        points = collection.read(Get(body.ids, include_of(body.include)), checkpoint)
        return b'{"points":[%b]}' % encode_points(points, collection.schema)

    return Encoded(await call.run(lookup_lane(len(body.ids)), answer))


@router.get(POINT, response_model=Point)
async def get_point(call: TheCall, collection: TheCollection, point_id: IdInPath) -> Response:
    """One point, with its vectors as they were sent, in float32."""
    query = Get([point_id], Include(vector=True))
    points = collection.read_quickly(query) or await call.run(Lane.LOOKUPS, lambda _: collection.read(query))
    if not points.ids:
        raise no_such_point(point_id)
    return Encoded(encode_points(points, collection.schema))


@router.get(POINTS, response_model=Page)
async def list_points(call: TheCall, collection: TheCollection, query: Annotated[PageQuery, Query()]) -> Response:
    """The points in order of id, a page at a time."""
    scroll = Scroll(read_cursor(query.cursor), query.limit, _read_filter(query.filter), include_of(query.include))

    def answer(checkpoint: Checkpoint) -> bytes:
        points, last = collection.read(scroll, checkpoint)
        cursor = orjson.dumps(write_cursor(last))
        return b'{"points":[%b],"cursor":%b}' % (encode_points(points, collection.schema), cursor)

    return Encoded(await call.run(lookup_lane(scroll.limit) if scroll.filter is None else Lane.MEDIUM_READS, answer))


def _read_filter(text: str) -> Filter | None:
    try:
        return parse_filter(_FILTER_JSON.validate_json(text))
    except ValidationError:
        raise InvalidInputError("filter should be a JSON object") from None
