"""Near-duplicates across a whole collection."""

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from nearcube.model.filters import parse_filter
from nearcube.model.queries import Duplicates
from nearcube.server.http.bodies import Body
from nearcube.server.http.frontend import TheCall
from nearcube.server.http.lanes import Lane
from nearcube.server.native.fields import FilterDocument, Using
from nearcube.server.native.replies import reply
from nearcube.server.native.routing import COLLECTION, TheCollection, new_router
from nearcube.settings import DEFAULT_RECALL

router = new_router("duplicates")


class DuplicatesBody(Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"radius": 0.05}, {"radius": 0.1, "filter": {"genre": "jazz"}}]}
    )

    radius: float = Field(allow_inf_nan=False, description="Two points are linked at this distance or less.")
    recall: float = Field(DEFAULT_RECALL, gt=0, le=1, description="The share of the links to find; 1 is all.")
    filter: FilterDocument = None
    using: Using = None


class Groups(BaseModel):
    groups: list[list[str]]


@router.post(f"{COLLECTION}/duplicates", response_model=Groups)
async def find_duplicates(call: TheCall, collection: TheCollection, body: DuplicatesBody) -> Response:
    """The groups of ids that links connect. Every link is verified exactly, and the work stops if the caller leaves."""
    query = Duplicates(body.radius, body.recall, parse_filter(body.filter), body.using)
    return await call.run(Lane.DUPLICATES, lambda checkpoint: reply({"groups": collection.read(query, checkpoint)}))
