"""Creating, describing and deleting collections."""

import asyncio
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from nearcube.api.fields import Body
from nearcube.api.replies import reply
from nearcube.api.routing import COLLECTION, COLLECTIONS, Name, TheCatalog, TheCollection, new_router
from nearcube.collection.records import Settings
from nearcube.errors import NotFoundError, StorageError
from nearcube.index import Stats
from nearcube.model.limits import MAX_SHARDS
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


class CollectionBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"dim": 4, "metric": "cosine"}]})

    dim: int = Field(
        MAX_SPARSE_DIM, ge=1, le=MAX_SPARSE_DIM, description=f"Up to {MAX_DIM:,}; if sparse, optional and up to 2³²."
    )
    sparse: bool = Field(False, description="Whether vectors are indices and values.")
    metric: Metric = "cosine"
    cube: CubeBody | None = None
    shards: int | None = Field(None, ge=1, le=MAX_SHARDS, description="On a cluster; by default, one for each node.")

    @model_validator(mode="after")
    def _check_dim(self) -> Self:
        if not self.sparse and "dim" not in self.model_fields_set:
            raise ValueError("is for a dense collection, so dim is required")
        if not self.sparse and self.dim > MAX_DIM:
            raise ValueError(f"should have a dim from 1 to {MAX_DIM}, unless it has sparse: true")
        return self


class Summary(BaseModel):
    name: str
    dim: int
    metric: Metric
    count: int


class Description(Summary):
    cube: Cube
    sparse: bool
    shards: int
    indexing: bool = Field(description="True while background work is pending. Searches are right meanwhile.")
    index: Stats


class Listing(BaseModel):
    collections: list[Summary]


class Dropped(BaseModel):
    deleted: str


@router.put(COLLECTION, response_model=Description, responses={201: {"model": Description, "description": "Created."}})
async def create_collection(catalog: TheCatalog, name: Name, body: CollectionBody) -> Response:
    """Create a collection. Repeating the call is harmless; other settings under the same name give 409."""
    settings = Settings(body.dim, body.metric, Cube(**body.cube.model_dump()) if body.cube else Cube(), body.sparse)
    created = await asyncio.to_thread(catalog.create, name, settings, body.shards)
    response = await describe_collection(name, catalog.get(name))
    response.status_code = 201 if created else 200
    return response


@router.get(COLLECTION, response_model=Description)
async def describe_collection(name: str, collection: TheCollection) -> Response:
    """The settings, the number of points, and the state of the index."""
    return reply({"name": name, "shards": 1, **await asyncio.to_thread(collection.describe)})


@router.get(COLLECTIONS, response_model=Listing)
def list_collections(catalog: TheCatalog) -> Response:
    """Every collection that is in service, by name."""
    found: list[dict[str, Any]] = []
    for name in catalog.names():
        with suppress(NotFoundError, StorageError):
            collection = catalog.get(name)
            settings = collection.settings
            found.append({"name": name, "dim": settings.dim, "metric": settings.metric, "count": len(collection)})
    return reply({"collections": found})


@router.delete(COLLECTION)
async def delete_collection(catalog: TheCatalog, name: Name) -> Dropped:
    """Delete a collection and all its points."""
    await asyncio.to_thread(catalog.drop, name)
    return Dropped(deleted=name)
