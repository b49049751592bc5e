"""Reads, as data. A `Query[R]` is answered with an `R`, from one snapshot."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Generic, NamedTuple, TypeVar

from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.model.filters import Filter, parse_filter
from nearcube.model.limits import MAX_RESULT_BYTES, MAX_RESULTS
from nearcube.model.points import Points
from nearcube.model.results import Description, Hits, HitTable, Page
from nearcube.model.schema import Schema, VectorField
from nearcube.model.vectors import SparseVectors, Vectors
from nearcube.settings import DEFAULT_RECALL, MAX_K, check_whole

R = TypeVar("R")
# Long work calls this now and then, from any thread. It raises to end the work.
Checkpoint = Callable[[], None]

# A number in a reply, with its comma.
BYTES_PER_NUMBER = 12


def carry_on() -> None:
    """The checkpoint of work that nobody ends."""


class Include(NamedTuple):
    """Which parts of a point to read, besides its id. `vector` stands for all of its vectors."""

    metadata: bool = True
    vector: bool = False

    @classmethod
    def parse(cls, parts: Sequence[str]) -> "Include":
        if isinstance(parts, str) or not all(part in ("metadata", "vector", "vectors") for part in parts):
            raise InvalidInputError(f'include should list "metadata", "vector", both or neither, not {parts!r:.100}')
        return cls("metadata" in parts, "vector" in parts or "vectors" in parts)


class Search(NamedTuple):
    """The options of a search for neighbours."""

    k: int = 10
    recall: float = DEFAULT_RECALL
    radius: float | None = None
    filter: Filter | None = None
    include: Include = Include()
    # Which named vector; see `Schema.resolve`.
    using: str | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Search":
        """Check options as users give them. None means the default."""
        given = {key: value for key, value in options.items() if value is not None}
        if unknown := given.keys() - cls._fields:
            raise InvalidInputError(f"{min(unknown):.100} is not a known field: use {', '.join(cls._fields)}")
        if "filter" in given:
            given["filter"] = parse_filter(given["filter"])
        if "include" in given:
            given["include"] = Include.parse(given["include"])
        search = cls(**given)
        check_effort(search.k, search.recall)
        if search.radius is not None:
            check_radius(search.radius)
        return search


class Query(Generic[R]):
    __slots__ = ()


@dataclass(slots=True)
class Nearest(Query[Hits]):
    """The neighbours of one vector; or, given an id, those of a stored point, without the point itself."""

    target: Vectors | str
    search: Search = field(default_factory=Search)


@dataclass(slots=True)
class NearestBatch(Query[HitTable]):
    vectors: Vectors
    search: Search = field(default_factory=Search)


@dataclass(slots=True)
class Get(Query[Points]):
    """Those of the points that exist, in the order asked for."""

    ids: Sequence[str]
    include: Include = field(default_factory=Include)


@dataclass(slots=True)
class Scroll(Query[Page]):
    """The first points whose ids sort after `after`, by code point."""

    after: str = ""
    limit: int = 100
    filter: Filter | None = None
    include: Include = field(default_factory=Include)


@dataclass(slots=True)
class Count(Query[int]):
    filter: Filter | None = None


@dataclass(slots=True)
class Duplicates(Query[list[list[str]]]):
    """The groups of ids that links of at most `radius` connect."""

    radius: float
    recall: float = DEFAULT_RECALL
    filter: Filter | None = None
    using: str | None = None


@dataclass(slots=True)
class Describe(Query[Description]):
    pass


@dataclass(slots=True)
class Hash(Query[Any]):
    """Where a vector lands, as an `index.Placement`."""

    vector: Vectors
    using: str | None = None


@dataclass(slots=True)
class Inspect(Query[Any]):
    """An `index.picture.Picture` of about `points` points, with the search for `target` traced in it."""

    target: Vectors | str | None = None
    search: Search = field(default_factory=Search)
    points: int = 4000


def check_effort(k: int, recall: float) -> None:
    if type(k) is not int or not 1 <= k <= MAX_K:
        check_whole("k", k, 1, MAX_K)
    if not (type(recall) is float or isinstance(recall, Real)) or isinstance(recall, bool) or not 0 < recall <= 1:
        raise InvalidInputError(f"recall should be above 0 and at most 1, not {recall!r:.50}")


def check_radius(radius: float) -> None:
    if not isinstance(radius, Real) or isinstance(radius, bool) or math.isnan(radius):
        raise InvalidInputError(f"radius should be a number, not {radius!r:.50}")


def check_query_vector(vector: Any, settings: VectorField) -> Vectors:
    """One vector, as a matrix of one line."""
    try:
        matrix = settings.check(vector)
    except InvalidVectorError as error:
        raise InvalidInputError(f"vector {error.problem}") from None
    if not len(matrix):
        raise InvalidInputError(f"vector has 0 dimensions, and should have {settings.dim}")
    if len(matrix) > 1:
        raise InvalidInputError(f"vector should be one vector, not {len(matrix):,}")
    return matrix


def check_query_vectors(vectors: Any, settings: VectorField, k: int) -> Vectors:
    try:
        matrix = settings.check(vectors)
    except InvalidVectorError as error:
        raise InvalidInputError(f"vectors[{error.position}] {error.problem}") from None
    if len(matrix) * k > MAX_RESULTS:
        raise InvalidInputError(f"vectors × k asks for {len(matrix) * k:,} hits, and the limit is {MAX_RESULTS:,}")
    return matrix


def check_reply_size(size: int) -> None:
    if size > MAX_RESULT_BYTES:
        raise InvalidInputError(
            f"the reply would pass the limit of {MAX_RESULT_BYTES >> 20} MiB: ask for fewer points, or include less"
        )


def reply_size(points: Points) -> int:
    """The bytes that count towards the limit on a reply."""
    values = [column.values for column in (points.vectors or {}).values()]
    numbers = sum(2 * len(each.pairs) if isinstance(each, SparseVectors) else each.size for each in values)
    return sum(map(len, points.ids)) + sum(map(len, points.metadata or ())) + numbers * BYTES_PER_NUMBER


def dense_numbers(schema: Schema) -> int:
    """How many numbers a point's dense vectors hold at most."""
    return sum(vector.dim for vector in schema.vectors.values() if not vector.sparse)
