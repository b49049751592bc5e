"""Near-duplicates across a whole collection."""

from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response

from nearcube.api.fields import Body, FilterDocument
from nearcube.api.jobs import Checkpoint, run_job
from nearcube.api.replies import Encoded
from nearcube.api.routing import COLLECTION, TheCollection, new_router
from nearcube.model.filters import parse_filter
from nearcube.settings import DEFAULT_RECALL

router = new_router("duplicates")
# One at a time: each uses every core, and may hold a second copy of its collection.
_threads = ThreadPoolExecutor(1, "nearcube-duplicates")


class DuplicatesBody(Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"radius": 0.05}, {"radius": 0.1, "filter": {"genre": "jazz"}}]}
    )

    radius: float = Field(allow_inf_nan=False, description="Two points are linked at this distance or less.")
    recall: float = Field(DEFAULT_RECALL, gt=0, le=1, description="The share of the links to find; 1 is all.")
    filter: FilterDocument = None


class Duplicates(BaseModel):
    groups: list[list[str]]


@router.post(f"{COLLECTION}/duplicates", response_model=Duplicates)
async def find_duplicates(request: Request, collection: TheCollection, body: DuplicatesBody) -> Response:
    """The groups of ids that links connect. Every link is verified exactly, and the work stops if the caller leaves."""

    def answer(checkpoint: Checkpoint) -> bytes:
        groups = collection.duplicates(body.radius, body.recall, parse_filter(body.filter), checkpoint)
        return b'{"groups":[%b]}' % b",".join([b"[%b]" % b",".join(ids) for ids in groups])

    return Encoded(await run_job(request, _threads, answer))
