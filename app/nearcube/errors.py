"""The exceptions that Nearcube raises on purpose."""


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


class StorageError(NearcubeError):
    """The stored data could not be read or written."""


class DiskFullError(StorageError):
    """A write was refused for lack of space."""
