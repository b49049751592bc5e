"""A look inside the index: where a vector lands, and what the console draws."""

from pydantic import ConfigDict, Field
from starlette.responses import Response

from nearcube.errors import InvalidInputError
from nearcube.index import Placement
from nearcube.index.picture import Picture
from nearcube.model.limits import MAX_INSPECTED_POINTS
from nearcube.model.queries import Hash, Inspect
from nearcube.server.http.bodies import Body
from nearcube.server.http.frontend import TheCall
from nearcube.server.http.lanes import Lane
from nearcube.server.native.fields import PointId, Using, Vector, unpacked
from nearcube.server.native.replies import reply
from nearcube.server.native.routing import COLLECTION, TheCollection, new_router
from nearcube.server.native.search import EXAMPLE, Options

router = new_router("monitoring")


class HashBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"vector": EXAMPLE}]})

    vector: Vector
    using: Using = None


class InspectBody(Options):
    """With a `vector` or an `id`, the search is run and traced."""

    model_config = ConfigDict(json_schema_extra={"examples": [{}, {"vector": EXAMPLE, "k": 2}]})

    vector: Vector | None = None
    id: PointId | None = None
    points: int = Field(4000, ge=1, le=MAX_INSPECTED_POINTS, description="How many points to sample.")


@router.post(f"{COLLECTION}/hash", response_model=Placement)
async def hash_vector(call: TheCall, collection: TheCollection, body: HashBody) -> Response:
    """A vector's place in each cube, and its bucket."""
    return await call.run(Lane.LOOKUPS, lambda _: reply(collection.read(Hash(unpacked(body.vector), body.using))))


@router.post(f"{COLLECTION}/inspect", response_model=Picture)
async def inspect_collection(call: TheCall, collection: TheCollection, body: InspectBody) -> Response:
    """The sizes of the buckets, sampled points in the top cube, and the buckets that a search probes."""
    if body.vector is not None and body.id is not None:
        raise InvalidInputError("the body should have vector or id, and not both")
    query = Inspect(body.id if body.vector is None else unpacked(body.vector), body.to_search(), body.points)
    return await call.run(Lane.MEDIUM_READS, lambda checkpoint: reply(collection.read(query, checkpoint)))
