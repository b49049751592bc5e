"""A collection's settings: the vectors that its points may have, by name."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from nearcube.errors import ConflictError, InvalidInputError
from nearcube.model.ids import check_name
from nearcube.model.limits import MAX_NAMED_VECTORS
from nearcube.model.vectors import Vectors, check_vectors
from nearcube.settings import MAX_DIM, MAX_SPARSE_DIM, Cube, Metric, check_choice, check_whole


@dataclass(frozen=True)
class VectorField:
    dim: int
    metric: Metric = "cosine"
    cube: Cube = field(default_factory=Cube)
    sparse: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.sparse, bool):
            raise InvalidInputError(f"sparse should be true or false, not {self.sparse!r:.50}")
        check_whole("dim", self.dim, 1, MAX_SPARSE_DIM if self.sparse else MAX_DIM)
        check_choice("metric", self.metric, Metric)
        object.__setattr__(self, "dim", int(self.dim))

    @classmethod
    def from_dict(cls, given: Any) -> "VectorField":
        """From `dim`, `metric`, `cube` and `sparse`. Only `dim` is required, and only if the vector is dense."""
        settings = _known(given, cls, "a vector")
        if "dim" not in settings and not settings.get("sparse"):
            raise InvalidInputError("dim is required for dense vectors")
        if not isinstance(cube := settings.get("cube", {}), Cube):
            settings["cube"] = Cube(**_known(cube, Cube, "cube"))
        return cls(**{"dim": MAX_SPARSE_DIM, **settings})

    def check(self, vectors: Any) -> Vectors:
        """One vector or many as a matrix. Raises `InvalidVectorError` for the first that does not fit."""
        return check_vectors(vectors, self.dim, self.metric, self.sparse)


@dataclass(frozen=True)
class Schema:
    """A collection that was made with a plain `dim` has one vector, named ""."""

    vectors: Mapping[str, VectorField]

    def __post_init__(self) -> None:
        if not 1 <= len(self.vectors) <= MAX_NAMED_VECTORS:
            raise InvalidInputError(f"vectors should name 1 to {MAX_NAMED_VECTORS} vectors, not {len(self.vectors)}")
        for name in self.vectors.keys() - {""}:
            check_name(name, "a vector's name")

    @classmethod
    def single(cls, dim: int, metric: Metric = "cosine", cube: Cube | None = None, sparse: bool = False) -> "Schema":
        return cls({"": VectorField(dim, metric, cube or Cube(), sparse)})

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> "Schema":
        """From `{"vectors": {name: settings}}`, or from the settings of one unnamed vector. None means not given."""
        given = {key: value for key, value in given.items() if value is not None}
        if (named := given.pop("vectors", None)) is None:
            return cls({"": VectorField.from_dict(given)})
        if given:
            raise InvalidInputError(f"{_listed(given)} should be given for each of the vectors, and not beside them")
        if not isinstance(named, Mapping):
            raise InvalidInputError('vectors should be like {"title": {"dim": 384}}')
        vectors = {}
        for name, settings in named.items():
            try:
                vectors[name] = VectorField.from_dict(settings)
            except InvalidInputError as error:
                raise InvalidInputError(f"vectors.{name!s:.128}: {error}") from None
        return cls(vectors)

    def to_dict(self) -> dict[str, Any]:
        return {"vectors": {name: asdict(vector) for name, vector in self.vectors.items()}}

    @property
    def is_plain(self) -> bool:
        """Whether its only vector is the unnamed one, so that points are shown with `vector` and not `vectors`."""
        return len(self.vectors) == 1 and "" in self.vectors

    def resolve(self, using: str | None) -> str:
        """The name of the vector that a query means. It may leave out that of the unnamed vector, or the only one."""
        if using is None and ("" in self.vectors or len(self.vectors) == 1):
            return "" if "" in self.vectors else next(iter(self.vectors))
        if not isinstance(using, str) or using not in self.vectors:
            wrong = "" if using is None else f", not {using!r:.130}"
            raise InvalidInputError(f"using should name one of the collection's vectors ({self.names}){wrong}")
        return using

    @property
    def names(self) -> str:
        """For messages."""
        return _listed(map(repr, self.vectors))

    def check_same(self, collection: str, wanted: "Schema") -> None:
        """Raise `ConflictError`, naming the differences, unless the schemas are equal."""
        has, wants = self.to_dict()["vectors"], wanted.to_dict()["vectors"]
        if has.keys() != wants.keys():
            differences = [f"the vectors {self.names}, not {wanted.names}"]
        else:
            differences = [
                f"{key} {value}{f' for {name!r}' if name else ''}, not {wants[name][key]}"
                for name in has
                for key, value in has[name].items()
                if value != wants[name][key]
            ]
        if differences:
            raise ConflictError(f"collection {collection!r} already exists with {' and '.join(differences)}")


def _known(given: Any, kind: Any, what: str) -> dict[str, Any]:
    names = [each.name for each in fields(kind)]
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"{what} should be an object with {_listed(names)}")
    if unknown := [key for key in given if key not in names]:
        raise InvalidInputError(f"{unknown[0]!s:.100} is not a known field of {what}: use {_listed(names)}")
    return {key: value for key, value in given.items() if value is not None}


def _listed(words: Iterable[str]) -> str:
    return ", ".join(words)
