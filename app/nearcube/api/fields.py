"""The field types that request bodies share."""

import struct
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pybase64
from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, with_config
from pydantic_core import core_schema
from typing_extensions import TypedDict

from nearcube.api.limits import MAX_BATCH, MAX_ID_LENGTH
from nearcube.collection.records import Include, Settings, Vectors
from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.model.vectors import as_sparse, from_bytes
from nearcube.settings import MAX_DIM, MAX_SPARSE_DIM

# Strict, so that true and "1" are never taken for numbers.
STRICT = ConfigDict(strict=True, extra="forbid")


class Body(BaseModel):
    model_config = STRICT


def _pack(vector: "list[float] | str | SparseVector") -> "bytes | SparseVector":
    if isinstance(vector, list):
        try:
            return struct.pack(f"<{len(vector)}f", *vector)
        except OverflowError:
            raise ValueError("holds a number too large for float32") from None
    if isinstance(vector, dict):
        return vector
    try:
        packed = pybase64.b64decode(vector, validate=True)
    except ValueError:
        raise ValueError("should be a list of numbers, or base64 of little-endian float32") from None
    if len(packed) % 4:
        raise ValueError(f"is base64 of {len(packed)} bytes, and float32 needs a multiple of 4")
    return packed


@with_config(STRICT)
class SparseVector(TypedDict):
    """The features that are not zero, in any order, and their values."""

    indices: Annotated[list[Annotated[int, Field(ge=0, lt=MAX_SPARSE_DIM)]], Field(fail_fast=True)]
    values: Annotated[list[float], Field(fail_fast=True)]


def _vector_schema(source: Any, handler: Any) -> core_schema.CoreSchema:
    numbers = core_schema.list_schema(core_schema.float_schema(strict=True), max_length=MAX_DIM, fail_fast=True)
    sparse = (handler.generate_schema(SparseVector), "function-sparse")
    either = core_schema.union_schema([core_schema.str_schema(strict=True), sparse, numbers], mode="left_to_right")
    return core_schema.no_info_after_validator_function(_pack, either)


def _id_schema(source: Any, handler: Any) -> core_schema.CoreSchema:
    text = core_schema.str_schema(min_length=1, max_length=MAX_ID_LENGTH, strict=True)
    spelt = core_schema.no_info_after_validator_function(str, core_schema.int_schema(strict=True))
    return core_schema.union_schema(
        [text, core_schema.chain_schema([spelt, text])],
        mode="left_to_right",
        custom_error_type="id_type",
        custom_error_message=f"should be an integer, or a string of 1 to {MAX_ID_LENGTH:,} characters",
    )


# Validation turns either form of a dense vector into its float32 bytes.
Vector = Annotated[
    bytes | SparseVector,
    GetPydanticSchema(_vector_schema),
    Field(description="Numbers, or base64 of little-endian float32; if sparse, indices and values."),
]
PointId = Annotated[
    str, GetPydanticSchema(_id_schema), Field(description="An integer stands for its decimal spelling.")
]
Batch = Field(max_length=MAX_BATCH, fail_fast=True)
FilterDocument = Annotated[
    dict[str, Any] | None, Field(description='Conditions on metadata, such as {"year": {"$gte": 1990}}.')
]
Parts = Annotated[list[Literal["metadata", "vector"]], Field(max_length=16, description="What to return besides ids.")]


def include_of(parts: Sequence[str]) -> Include:
    return Include("metadata" in parts, "vector" in parts)


def as_vector(vector: bytes | SparseVector, settings: Settings) -> Vectors:
    try:
        if settings.sparse:
            return as_sparse(vector if isinstance(vector, dict) else [vector], settings.dim)
        return np.frombuffer(_dense(0, vector, settings.dim), "<f4")
    except InvalidVectorError as error:
        raise InvalidInputError(f"vector {error.problem}") from None


def as_matrix(
    vectors: Sequence[bytes | SparseVector], settings: Settings, fault: Callable[[int, str], Exception]
) -> Vectors:
    """Stack vectors. `fault` makes the error from a bad one's position and problem."""
    dim = settings.dim
    try:
        if settings.sparse:
            return as_sparse(vectors, dim)
        return from_bytes(b"".join([_dense(*numbered, dim) for numbered in enumerate(vectors)]), dim, sparse=False)
    except InvalidVectorError as error:
        raise fault(error.position, error.problem) from None


def _dense(position: int, vector: bytes | SparseVector, dim: int) -> bytes:
    if not isinstance(vector, bytes):
        raise InvalidVectorError(position, "is sparse, and should be dense")
    if len(vector) != 4 * dim:
        raise InvalidVectorError(position, f"has {len(vector) // 4} dimensions, and should have {dim}")
    return vector
