"""`nearcube list` and `nearcube search`."""

import json
import sys
from typing import Annotated

from typer import BadParameter, Option

from nearcube.cli.remote import (
    FilterOption,
    JsonOption,
    Name,
    PathOption,
    UrlOption,
    connected,
    print_json,
    print_table,
    read_filter,
    vectors_of,
)
from nearcube.settings import DEFAULT_RECALL


def list_collections(url: UrlOption = None, path: PathOption = None, as_json: JsonOption = False) -> None:
    """List the collections."""
    with connected(url, path, as_json) as client:
        found = client.list_collections()
    if as_json:
        return print_json({"collections": found})
    rows = []
    for entry in found:
        vectors = vectors_of(entry)
        dims = ", ".join(f"{name} {each['dim']}".lstrip() for name, each in vectors.items())
        rows.append(
            [entry["name"], f"{entry['count']:,}", dims, ", ".join(each["metric"] for each in vectors.values())]
        )
    print_table(["NAME", "POINTS", "DIM", "METRIC"], rows)


def search(
    name: Name,
    vector: Annotated[
        str | None, Option(help="Numbers, such as '[0.1, 0.2]'; - reads them from standard input.")
    ] = None,
    point_id: Annotated[str | None, Option("--id", help="Search near this stored point instead.")] = None,
    k: Annotated[int, Option("-k", "--k", help="How many hits.")] = 10,
    recall: Annotated[float, Option(help="The mean share of true neighbours; 1 is exact.")] = DEFAULT_RECALL,
    radius: Annotated[float | None, Option(help="Only hits at this distance or less.")] = None,
    filter: FilterOption = None,
    using: Annotated[str | None, Option(help="Which named vector to search.")] = None,
    url: UrlOption = None,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the nearest points."""
    if (vector is None) == (point_id is None):
        raise BadParameter("give either --vector or --id")
    from nearcube.files.records import read_vector

    with connected(url, path, as_json) as client:
        query = None
        if vector is not None:
            text = (sys.stdin.read() if vector == "-" else vector).strip()
            query = read_vector(text if text.startswith(("[", "(", "{")) else f"[{text}]")
        hits = client.collection(name).search(
            query, k, id=point_id, recall=recall, radius=radius, filter=read_filter(filter), using=using
        )
    if as_json:
        return print_json(
            {"hits": [{"id": hit.id, "distance": hit.distance, "metadata": hit.metadata} for hit in hits]}
        )
    rows = [[hit.id, f"{hit.distance:.6g}", json.dumps(hit.metadata, ensure_ascii=False)] for hit in hits]
    print_table(["ID", "DISTANCE", "METADATA"], rows)
