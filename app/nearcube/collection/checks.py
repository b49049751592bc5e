"""The refusals that need no stored point, so that a cluster can make them before any shard is asked."""

from collections.abc import Sequence

from nearcube.collection.records import Batch, Include, Settings, Vectors
from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.index import check_vectors
from nearcube.model import metadata as documents
from nearcube.model.limits import MAX_RESULT_BYTES, MAX_RESULTS
from nearcube.model.metadata import Metadata

# A number in a reply, with its comma.
BYTES_PER_NUMBER = 12


def check_batch(settings: Settings, ids: Sequence[str], vectors: Vectors, metadata: Sequence[Metadata | None]) -> Batch:
    """The points as they will be stored. Of those with one id, the last wins."""
    try:
        vectors = check_vectors(vectors, settings.dim, settings.metric)
    except InvalidVectorError as error:
        raise point_error(error.position, ids[error.position], f"vector {error.problem}") from None
    encoded: list[bytes] = []
    try:
        for document in metadata:
            encoded.append(documents.encode(document))
    except InvalidInputError as error:
        raise point_error(len(encoded), ids[len(encoded)], str(error)) from None
    batch = Batch(ids, vectors, encoded)
    if len(set(ids)) < len(ids):
        return batch.take(sorted({point_id: position for position, point_id in enumerate(ids)}.values()))
    return batch


def check_hit_count(queries: int, k: int) -> None:
    if queries * k > MAX_RESULTS:
        raise InvalidInputError(f"vectors × k asks for {queries * k:,} hits, and the limit is {MAX_RESULTS:,}")


def check_reply_size(settings: Settings, points: int, include: Include, label_bytes: int = 0) -> None:
    """The size of sparse vectors is not known beforehand, so it counts among `label_bytes`."""
    numbers = points * settings.dim if include.vector and not settings.sparse else 0
    if label_bytes + numbers * BYTES_PER_NUMBER > MAX_RESULT_BYTES:
        raise InvalidInputError(
            f"the reply would pass the limit of {MAX_RESULT_BYTES >> 20} MiB: ask for fewer points, or include less"
        )


def point_error(position: int, point_id: str, problem: str) -> InvalidInputError:
    return InvalidInputError(f"points[{position}] (id {point_id!r}): {problem}")
