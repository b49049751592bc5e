"""Writing, patching and deleting points. Each write applies whole or not at all, and is durable when it returns."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from nearcube.database.interface import Collection
from nearcube.errors import InvalidInputError
from nearcube.model import metadata as documents
from nearcube.model.ids import no_such_point
from nearcube.model.limits import MAX_BATCH
from nearcube.model.operations import Compound, Operation, Patch, in_operation
from nearcube.model.points import Points
from nearcube.server.http.bodies import Body
from nearcube.server.http.calls import Call
from nearcube.server.http.frontend import TheCall
from nearcube.server.native.operations import MERGE_PATCH, DeleteBody, OperationBody, PatchBody, UpsertBody, WriteBody
from nearcube.server.native.replies import Point, reply
from nearcube.server.native.routing import COLLECTION, POINT, POINTS, IdInPath, TheCollection, new_router

router = new_router("points")


class PointPatchBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"metadata": {"live": True, "year": None}}]})

    metadata: dict[str, Any] = Field(description=MERGE_PATCH)


class Upserted(BaseModel):
    upserted: int


class Patched(BaseModel):
    patched: int


class Deleted(BaseModel):
    deleted: int


class Written(BaseModel):
    results: list[Upserted | Patched | Deleted]


@router.post(POINTS, response_model=Upserted)
async def upsert_points(call: TheCall, collection: TheCollection, body: UpsertBody) -> Response:
    """Add points, or replace those with the same ids."""
    return reply((await _apply(call, collection, [body]))[0])


@router.post(f"{POINTS}/patch", response_model=Patched)
async def patch_points(call: TheCall, collection: TheCollection, body: PatchBody) -> Response:
    """Change some of the metadata or vectors of points, by id or by filter, and count those that existed."""
    return reply((await _apply(call, collection, [body]))[0])


@router.post(f"{POINTS}/delete", response_model=Deleted)
async def delete_points(call: TheCall, collection: TheCollection, body: DeleteBody) -> Response:
    """Delete points by id or by filter, and count those that existed."""
    return reply((await _apply(call, collection, [body]))[0])


@router.post(f"{COLLECTION}/write", response_model=Written)
async def write(call: TheCall, collection: TheCollection, body: WriteBody) -> Response:
    """Apply upserts, patches and deletes in order, all or none. No reader sees them half done."""
    bodies = [step.chosen[1] for step in body.operations]
    return reply({"results": await _apply(call, collection, bodies, Compound)})


@router.patch(POINT, response_model=Point)
async def patch_point(call: TheCall, collection: TheCollection, point_id: IdInPath, body: PointPatchBody) -> Response:
    """Change some of a point's metadata, and return all of it."""
    [outcome] = await call.write(
        collection, 1, lambda: [Patch(Points.of([point_id], metadata=[body.metadata]), returning=True)]
    )
    if not outcome.metadata:
        raise no_such_point(point_id)
    return reply({"id": point_id, "metadata": documents.decode(outcome.metadata[point_id])})


async def _apply(
    call: Call, collection: Collection, bodies: list[OperationBody], kind: type[list[Operation]] = list
) -> list[dict[str, int]]:
    """Make one write of the bodies, and return the reply for each."""
    if (size := sum(body.size for body in bodies)) > MAX_BATCH:
        raise InvalidInputError(f"operations list {size:,} points in all, and the limit is {MAX_BATCH:,}")

    def build() -> list[Operation]:
        operations = kind()
        try:
            operations.extend(body.to_operation(collection.schema) for body in bodies)
        except InvalidInputError as error:
            raise in_operation(error, len(operations), len(bodies)) from None
        return operations

    outcomes = await call.write(collection, size + len(bodies), build)
    return [{body.counted: outcome.points} for body, outcome in zip(bodies, outcomes, strict=True)]
