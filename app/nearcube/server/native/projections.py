"""Random projections of vectors that the caller brings. Nothing is stored."""

from typing import Annotated, Self

import orjson
from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.model.queries import Checkpoint
from nearcube.model.vectors import SparseVectors, Vectors
from nearcube.projection import Distortion, embed, lemma_dimension
from nearcube.projection.lemma import no_reduction_note
from nearcube.server.http.frontend import TheCall
from nearcube.server.http.lanes import Lane
from nearcube.server.http.limits import MAX_PROJECTED_NUMBERS, MAX_PROJECTION_ENTRIES
from nearcube.server.native.fields import VectorsBody, as_matrix
from nearcube.server.native.replies import Encoded
from nearcube.server.native.routing import new_router
from nearcube.settings import MAX_PROJECTED_DIM, MAX_SEED, MAX_SPARSE_DIM, Kind

router = new_router("projections")

PROJECTIONS = "/v1/projections"
EPSILON = "The most by which a squared distance may change, as a share of it."
NEVER_SHRINK = "Scale the map so that no measured distance shrinks: ratios from 1 to 1 + epsilon."


class DimensionQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    points: int = Field(ge=1, examples=[10_000])
    epsilon: float = Field(gt=0, lt=1, examples=[0.1], description=EPSILON)
    never_shrink: bool = Field(False, description=NEVER_SHRINK)
    input_dim: int | None = Field(None, ge=1, description="With this, a note says if the answer is no smaller.")


class Dimension(BaseModel):
    dim: int
    note: str | None = None


class ProjectionBody(VectorsBody):
    """Give `dim`, `epsilon` or both. With `epsilon`, seeds are tried from `seed` up until the bound holds."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"vectors": [[0.9, 0.1, 0, 0.2], [0.1, 0.8, 0.3, 0]], "dim": 2},
                {
                    "vectors": [{"indices": [7, 90210], "values": [1, 2]}, {"indices": [7], "values": [3]}],
                    "epsilon": 0.5,
                },
            ]
        }
    )

    dim: int | None = Field(None, ge=1, le=MAX_PROJECTED_DIM, description="By default, the lemma's for epsilon.")
    epsilon: float | None = Field(None, gt=0, lt=1, description=EPSILON)
    kind: Kind = "gaussian"
    seed: int = Field(0, ge=0, le=MAX_SEED)
    never_shrink: bool = Field(False, description=NEVER_SHRINK)
    scale: float = Field(1, description="The scale of an earlier reply, to put more vectors in the same space.")
    input_dim: int | None = Field(None, ge=1, le=MAX_SPARSE_DIM, description="For sparse vectors; 2³² by default.")

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.dim is None and self.epsilon is None:
            raise ValueError("should have dim, epsilon or both")
        return self


class Projected(BaseModel):
    vectors: list[list[float]]
    dim: int
    kind: Kind
    seed: int
    scale: float
    distortion: Distortion
    note: str | None


@router.get(f"{PROJECTIONS}/dimension", response_model_exclude_none=True)
async def projection_dimension(query: Annotated[DimensionQuery, Query()]) -> Dimension:
    """The dimension that the Johnson-Lindenstrauss lemma needs: 4 ln n / (ε²/2 − ε³/3), rounded up."""
    dim = lemma_dimension(query.points, query.epsilon, never_shrink=query.never_shrink)
    return Dimension(dim=dim, note=no_reduction_note(dim, query.input_dim) if query.input_dim else None)


@router.post(PROJECTIONS, response_model=Projected)
async def project_vectors(call: TheCall, body: ProjectionBody) -> Response:
    """Project dense or sparse vectors, and report what that did to their squared distances."""

    def answer(checkpoint: Checkpoint) -> bytes:
        vectors = _read(body)
        dim = body.dim or lemma_dimension(len(vectors), body.epsilon or 0, never_shrink=body.never_shrink)
        _check_size(vectors, dim)
        options = body.model_dump(include={"kind", "seed", "epsilon", "never_shrink", "scale"})
        return orjson.dumps(embed(vectors, dim, **options, checkpoint=checkpoint), option=orjson.OPT_SERIALIZE_NUMPY)

    try:
        return Encoded(await call.run(Lane.PROJECTIONS, answer))
    except InvalidVectorError as error:
        raise InvalidInputError(f"vectors[{error.position}] {error.problem}") from None


def _read(body: ProjectionBody) -> Vectors:
    if not body.vectors:
        raise InvalidInputError("vectors should have at least 1 item")
    first = body.vectors[0]
    if not first:
        raise InvalidVectorError(0, "is empty, and should have at least one number")
    sparse = isinstance(first, dict)
    dim = body.input_dim or (MAX_SPARSE_DIM if sparse else len(first) // 4)
    return as_matrix(body.vectors, dim, sparse)


def _check_size(vectors: Vectors, dim: int) -> None:
    columns = len(vectors.pairs) - len(vectors) if isinstance(vectors, SparseVectors) else vectors.shape[1]
    for size, what, limit in [
        (len(vectors), "vectors", MAX_PROJECTED_NUMBERS),
        (columns, "input dimensions or non-zeros", MAX_PROJECTION_ENTRIES),
    ]:
        if size * dim > limit:
            note = no_reduction_note(dim, vectors.shape[1])
            problem = f"{size:,} {what} × dim {dim:,} passes the limit of {limit:,}"
            raise InvalidInputError(f"{problem}: {note or 'lower dim, raise epsilon, or send fewer vectors at a time'}")
