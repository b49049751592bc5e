"""The exceptions that Nearcube raises on purpose, and the one table of how front ends name them."""

from typing import NamedTuple


class NearcubeError(Exception):
    """The root of every Nearcube exception."""


class InvalidInputError(NearcubeError, ValueError):
    """An argument was refused, and nothing was changed."""


class InvalidVectorError(InvalidInputError):
    """One vector of a batch was refused."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position = position
        self.problem = problem

    def __str__(self) -> str:
        return f"vector {self.position} {self.problem}"


class InvalidPointError(InvalidInputError):
    """One point of a batch was refused."""

    def __init__(self, position: int, point_id: str, problem: str) -> None:
        super().__init__(position, point_id, problem)
        self.position = position
        self.point_id = point_id
        self.problem = problem

    def __str__(self) -> str:
        return f"points[{self.position}] (id {self.point_id!r}): {self.problem}"


class NotFoundError(NearcubeError):
    """There is no such collection or point."""


class ConflictError(NearcubeError):
    """The name is taken by a collection with other settings."""


class AccessError(NearcubeError):
    """The API key is missing or wrong, or may not do this."""


class MissingExtraError(NearcubeError, ImportError):
    """An optional dependency is not installed."""


class UnavailableError(NearcubeError):
    """The service cannot do this now, and trying again later may work."""


class PartialWriteError(UnavailableError):
    """A write failed on its way, and may have been applied in whole or in part."""


class StorageError(NearcubeError):
    """The stored data could not be read or written."""


class DiskFullError(StorageError):
    """A write was refused for lack of space."""


class DamagedError(StorageError):
    """Stored data failed its checksum, or is missing. Its collection is out of service."""


class ErrorKind(NamedTuple):
    error: type[NearcubeError]
    code: str
    http_status: int
    exit_status: int


# A class comes before those that it derives from.
ERROR_KINDS = (
    ErrorKind(InvalidInputError, "invalid_input", 422, 3),
    ErrorKind(ConflictError, "conflict", 409, 3),
    ErrorKind(NotFoundError, "not_found", 404, 4),
    ErrorKind(AccessError, "access_denied", 403, 5),
    ErrorKind(PartialWriteError, "partial_write", 503, 6),
    ErrorKind(UnavailableError, "unavailable", 503, 6),
    ErrorKind(DiskFullError, "disk_full", 507, 1),
    ErrorKind(DamagedError, "damaged", 503, 1),
    ErrorKind(StorageError, "storage_failure", 503, 1),
)


def kind_of(error: BaseException) -> ErrorKind | None:
    return next((kind for kind in ERROR_KINDS if isinstance(error, kind.error)), None)
