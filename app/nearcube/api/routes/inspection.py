"""What the console draws."""

from pydantic import ConfigDict, Field
from starlette.responses import Response

from nearcube.api.fields import PointId, Vector, as_vector
from nearcube.api.replies import reply
from nearcube.api.routes.search import EXAMPLE, Options
from nearcube.api.routing import COLLECTION, TheCollection, new_router
from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.index.picture import Picture

router = new_router("monitoring")


class InspectBody(Options):
    """With a `vector` or an `id`, the search is run and traced."""

    model_config = ConfigDict(json_schema_extra={"examples": [{}, {"vector": EXAMPLE, "k": 2}]})

    vector: Vector | None = None
    id: PointId | None = None
    points: int = Field(4000, ge=1, le=20_000, description="How many points to sample.")


@router.post(f"{COLLECTION}/inspect", response_model=Picture)
def inspect_collection(collection: TheCollection, body: InspectBody) -> Response:
    """The sizes of the buckets, sampled points in the top cube, and the buckets that a search probes."""
    if body.vector is not None and body.id is not None:
        raise InvalidInputError("the body should have vector or id, and not both")
    vector = None if body.vector is None else as_vector(body.vector, collection.settings)
    try:
        return reply(collection.inspect(vector, body.id, body.to_search(), body.points))
    except InvalidVectorError as error:
        raise InvalidInputError(f"vector {error.problem}") from None
