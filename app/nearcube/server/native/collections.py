"""Creating, describing and deleting collections."""

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from nearcube.database.listing import listing
from nearcube.model.limits import MAX_SHARDS
from nearcube.model.queries import Describe
from nearcube.model.results import Stats
from nearcube.model.schema import Schema
from nearcube.server.http.bodies import Body
from nearcube.server.http.frontend import TheCall
from nearcube.server.http.lanes import Lane
from nearcube.server.native.replies import reply
from nearcube.server.native.routing import COLLECTION, COLLECTIONS, Name, TheCollection, new_router
from nearcube.settings import MAX_DIM, MAX_SPARSE_DIM, Cube, CubeProjection, Metric

router = new_router("collections")


class CubeBody(Body):
    """How vectors are hashed into cells. The defaults suit almost all data."""

    dims: int = Field(Cube.dims, description="The cube's dimensions, 1 to 8.")
    epsilon: float = Field(Cube.epsilon, description="A cell's side as a fraction of the cube's, 0.001 to 1.")
    tables: int = Field(Cube.tables, description="Independent cubes, 1 to 16.")
    nested: bool = Field(Cube.nested, description="Whether a crowded cell gets a cube of its own.")
    projection: CubeProjection = Cube.projection
    seed: int = Cube.seed


class VectorBody(Body):
    dim: int = Field(MAX_SPARSE_DIM, ge=1, description=f"Up to {MAX_DIM:,}; if sparse, optional and up to 2³².")
    sparse: bool = Field(False, description="Whether vectors are indices and values.")
    metric: Metric = "cosine"
    cube: CubeBody | None = None


class CollectionBody(VectorBody):
    """Either the settings of one vector with no name, or `vectors`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"dim": 4, "metric": "cosine"}]})

    vectors: dict[str, VectorBody] | None = Field(
        None,
        description="The settings of each vector that a point may have, by name.",
        examples=[{"title": {"dim": 384}, "terms": {"sparse": True, "metric": "dot"}}],
    )
    shards: int | None = Field(None, ge=1, le=MAX_SHARDS, description="On a cluster; by default, one for each node.")


class VectorSettings(BaseModel):
    dim: int
    metric: Metric
    cube: Cube
    sparse: bool
    index: Stats | None = None


class Summary(BaseModel):
    """The settings at the top are those of the vector with no name, if there is one."""

    name: str
    dim: int | None = None
    metric: Metric | None = None
    vectors: dict[str, VectorSettings] | None = None
    count: int


class Description(Summary):
    cube: Cube | None = None
    sparse: bool | None = None
    shards: int
    indexing: bool = Field(description="True while background work is pending. Searches are right meanwhile.")
    indexing_error: str | None = Field(description="Why that work failed, while it waits to be tried again.")
    index: Stats = Field(description="Over all the vectors.")


class Listing(BaseModel):
    collections: list[Summary]


class Dropped(BaseModel):
    deleted: str


@router.put(COLLECTION, response_model=Description, responses={201: {"model": Description, "description": "Created."}})
async def create_collection(call: TheCall, name: Name, body: CollectionBody) -> Response:
    """Create a collection. Repeating the call is harmless; other settings under the same name give 409."""
    schema = Schema.from_dict(body.model_dump(exclude={"shards"}, exclude_unset=True))
    created = await call.run(Lane.CATALOG, lambda _: call.service.database.create(name, schema, body.shards))
    response = await describe_collection(call, name, await call.collection(name))
    response.status_code = 201 if created else 200
    return response


@router.get(COLLECTION, response_model=Description)
async def describe_collection(call: TheCall, name: str, collection: TheCollection) -> Response:
    """The settings, the number of points, and the state of the index."""
    return await call.run(Lane.LOOKUPS, lambda _: reply({"name": name, **collection.read(Describe()).to_dict()}))


@router.get(COLLECTIONS, response_model=Listing)
async def list_collections(call: TheCall) -> Response:
    """Every collection that is in service, by name."""
    return await call.run(Lane.SURVEYS, lambda _: reply({"collections": listing(call.service.database)}))


@router.delete(COLLECTION)
async def delete_collection(call: TheCall, name: Name) -> Dropped:
    """Delete a collection and all its points."""
    await call.run(Lane.CATALOG, lambda _: call.service.database.drop(name))
    return Dropped(deleted=name)
