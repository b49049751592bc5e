"""The field types that request bodies share."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
import pybase64
from pydantic import Field, GetPydanticSchema, TypeAdapter, with_config
from pydantic_core import core_schema
from typing_extensions import TypedDict

from nearcube.errors import InvalidVectorError
from nearcube.model.limits import MAX_BATCH, MAX_ID_LENGTH
from nearcube.model.queries import Include
from nearcube.model.schema import Schema
from nearcube.model.vectors import Vectors, as_sparse, check_vectors, from_bytes
from nearcube.server.http.bodies import STRICT, Body, LongList
from nearcube.settings import MAX_DIM, MAX_SPARSE_DIM


def _pack(vector: "list[float] | str | SparseVector") -> "bytes | SparseVector":
    if not isinstance(vector, str):
        try:
            return vector if isinstance(vector, dict) else struct.pack(f"<{len(vector)}f", *vector)
        except OverflowError:
            raise ValueError("holds a number too large for float32") from None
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
Parts = Annotated[
    list[Literal["metadata", "vector", "vectors"]], Field(max_length=16, description="What to return besides ids.")
]
Using = Annotated[str | None, Field(description="Which named vector; needed if there are several.")]


def list_adapter(item: Any) -> TypeAdapter[list[Any]]:
    """For a piece of a long list."""
    return TypeAdapter(Annotated[list[item], Field(fail_fast=True)], config=STRICT)


_VECTORS = list_adapter(Vector)


class VectorsBody(Body):
    long_key = b"vectors", 2

    vectors: Annotated[list[Vector], Batch]

    def long_lists(self) -> Iterator[LongList]:
        yield LongList(("vectors",), self.vectors, _VECTORS)


def include_of(parts: Sequence[str]) -> Include:
    return Include("metadata" in parts, "vector" in parts or "vectors" in parts)


def unpacked(vector: bytes | SparseVector) -> Any:
    """One vector in a form that the database checks."""
    return np.frombuffer(vector, "<f4") if isinstance(vector, bytes) else vector


def as_query(vector: bytes | SparseVector, schema: Schema, using: str | None) -> Any:
    """The same, with a sparse vector packed, since only then can the database tell that its search is quick."""
    if isinstance(vector, dict) and (field := schema.vectors[schema.resolve(using)]).sparse:
        with suppress(InvalidVectorError):  # The database says what is wrong.
            return as_sparse(vector, field.dim)
    return unpacked(vector)


def as_matrix(vectors: Sequence[Any], dim: int, sparse: bool) -> Vectors:
    """Stack vectors. `InvalidVectorError` names the first that is of another kind or size."""
    if sparse:
        return as_sparse(vectors, dim)
    for position, vector in enumerate(vectors):
        if not isinstance(vector, bytes) or len(vector) != 4 * dim:
            try:
                check_vectors([unpacked(vector)], dim, "l2", sparse)
            except InvalidVectorError as error:
                raise InvalidVectorError(position, error.problem) from None
    return from_bytes(b"".join(vectors), dim, sparse)
