"""`nearcube import` and `nearcube export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nearcube.cli.remote import (
    FilterOption,
    JsonOption,
    Name,
    PathOption,
    UrlOption,
    connected,
    print_json,
    read_filter,
    vectors_of,
)
from nearcube.errors import InvalidInputError, NearcubeError
from nearcube.settings import Metric


def import_points(
    name: Name,
    file: Annotated[Path, Argument(help=".npy, .fvecs, .hdf5, .parquet, .jsonl, .csv or .tsv")],
    metric: Annotated[Metric | None, Option(help="For a new collection. By default the file's own, or cosine.")] = None,
    id_column: Annotated[str | None, Option(help="By default, the column named id.")] = None,
    vector_column: Annotated[
        str | None, Option(help="A column of lists, the prefix of numbered columns, or an HDF5 data set.")
    ] = None,
    id_prefix: Annotated[
        str | None, Option(help="Put this before each id or, if the file has none, before each row's number.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="A CSV file's decimal mark, if that is unclear.")] = None,
    encoding: Annotated[str, Option(help="A text file's encoding.", show_default="UTF-8")] = "utf-8-sig",
    url: UrlOption = None,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store a file's points, creating the collection if need be. Running it again is harmless."""
    from nearcube.files.importing import Report, import_file
    from nearcube.files.source import ReadOptions

    report, options = Report(), ReadOptions(id_column, vector_column, decimal, encoding)
    with connected(url, path, as_json, vars(report), creates=True) as client:
        try:
            import_file(client, name, file, options, report, metric=metric, id_prefix=id_prefix)
            if path is not None:  # No server will go on with the work.
                client.collection(name).wait_until_indexed()
        except (NearcubeError, KeyboardInterrupt) as error:
            stored = f"The file's first {_points(report.stored)} stored" if report.stored else "Nothing is stored"
            rest = " for certain; more may be" if report.unsure else ", and the rest is not" if report.stored else ""
            error.add_note(f"{stored}{rest}. Running the import again is harmless.")
            raise
        state = client.collection(name).describe()
    if as_json:
        return print_json(
            {"collection": name, "stored": report.stored, "made_ids": report.made_ids, "count": state["count"]}
        )
    shapes = "; ".join(
        f"{vector} {each['dim']}-d, {each['metric']}".lstrip() for vector, each in vectors_of(state).items()
    )
    print(f"Imported {report.stored:,} points. {name} holds {state['count']:,} ({shapes}).")
    if report.made_ids and id_prefix is None:
        print("The file has no id column, so each id is its row's number, a dash, and a digest of the point.")


def _points(count: int) -> str:
    return "point is" if count == 1 else f"{count:,} points are"


def export_points(
    name: Name,
    file: Annotated[Path, Argument(help=".parquet, .jsonl, .csv or .tsv")],
    filter: FilterOption = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    url: UrlOption = None,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a collection to a file, from which import makes the same collection."""
    from nearcube.files.exporting import export_file

    with connected(url, path, as_json) as client:
        if file.exists() and not force:
            raise InvalidInputError(f"{file} exists; give another name, or --force to replace it")
        written = export_file(client.collection(name), file, read_filter(filter))
    if as_json:
        return print_json({"collection": name, "file": str(file), "exported": written})
    print(f"Exported {written:,} points to {file}.")
