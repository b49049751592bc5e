"""Markdown tables from the saved measurements."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.contenders import CONTENDERS
from benchmarks.markdown import figure, sections, table, times
from benchmarks.measure import HEADLINE
from benchmarks.results import Run, curve, headline_speed, load
from benchmarks.sweep import speed_at

# For each contender, then each set: its runs, the best build setting first.
Field = dict[str, dict[str, list[Run]]]


def library_field(results: Path, sets: Sequence[str]) -> Field:
    field = {
        name: {data: runs for data in sets if (runs := load(results / "library" / data / f"{name}.json"))}
        for name in CONTENDERS
    }
    return {name: by_set for name, by_set in field.items() if by_set}


def comparison(field: Field, sets: Sequence[str], read: Callable[[list[Run]], float | None], smaller=False) -> str:
    """One figure for each contender and set, with Nearcube's advantage over it in brackets and as a mean."""
    values = {name: {data: read(runs) for data, runs in by_set.items()} for name, by_set in field.items()}
    ours, rows = values.get("nearcube", {}), []
    for name, theirs in values.items():
        shared = [data for data in theirs if theirs[data] and ours.get(data) and name != "nearcube"]
        ratios = {data: (ours[data] / theirs[data]) ** (-1 if smaller else 1) for data in shared}
        cells = [figure(theirs.get(data)) + (f" ({times(ratios[data])})" if data in ratios else "") for data in sets]
        if any(theirs.values()):
            rows.append([name, *cells, times(geometric_mean(ratios.values())) if ratios else ""])
    return table(["", *sets, "geometric mean"], rows) if rows else ""


def quickest_build(runs: list[Run]) -> float | None:
    return min((run["build_seconds"] for run in runs if headline_speed(run)), default=None)


def library_tables(results: Path, sets: Sequence[str], brief: bool = False) -> str:
    field = library_field(results, sets)

    def speeds(k: int, mode: str, recall: float) -> str:
        return comparison(field, sets, lambda runs: speed_at(curve(runs[0], k, mode), recall))

    def exact(mode: str) -> str:
        return comparison(field, sets, lambda runs: runs[0].get("exact", {}).get(mode, {}).get("qps"))

    def settings(runs: list[Run]) -> str:
        return f"{', '.join(map(str, runs[0]['build'].values()))} (of {len(runs)})" if runs else "–"

    modes = {"single": "One query a call", "batch": "Batches"}
    parts = {f"{title}, k = 10, recall {HEADLINE}": speeds(10, mode, HEADLINE) for mode, title in modes.items()}
    if brief:
        return sections(parts | {"One query a call, k = 10, recall 0.99": speeds(10, "single", 0.99)})
    parts["Seconds from vectors to searchable"] = comparison(field, sets, quickest_build, smaller=True)
    parts["Memory in MB, vectors included"] = comparison(field, sets, lambda runs: runs[0]["megabytes"], smaller=True)
    for k, recall in [(10, 0.99), (1, HEADLINE), (1, 0.99), (100, HEADLINE), (100, 0.99)]:
        parts |= {f"{title}, k = {k}, recall {recall}": speeds(k, mode, recall) for mode, title in modes.items()}
    parts |= {f"{title}, k = 10, exact": exact(mode) for mode, title in modes.items()}
    rows = [
        [
            f"{name} {next(iter(by_set.values()))[0]['version']}: {', '.join(CONTENDERS[name].builds[0])}",
            *(settings(by_set.get(data, [])) for data in sets),
        ]
        for name, by_set in field.items()
        if CONTENDERS[name].builds[0]
    ]
    parts["Each peer's best build setting, of those tried"] = table(["", *sets], rows) if rows else ""
    return sections(parts)


def service_table(results: Path, sets: Sequence[str]) -> str:
    rows = []
    for data in sets:
        runs = {file.stem: load(file)[0] for file in sorted((results / "services" / data).glob("*.json"))}
        chroma = runs.get("chroma")
        baseline = chroma and speed_at(chroma["forms"]["JSON"], HEADLINE)
        for name, run in runs.items():
            seconds = run["ingest_seconds"]
            ingest = [figure(seconds), times(chroma and chroma["ingest_seconds"] / seconds)]
            for form, points in run["forms"].items():
                rate, upper = speed_at(points, HEADLINE), points[-1] if points else {}
                search = [figure(rate), times(rate and baseline and rate / baseline)]
                latency = [figure(upper.get("p50")), figure(upper.get("p99")), f"{upper.get('generator_busy', 0):.0%}"]
                rows.append([f"{data}: {name} {run['version']}".strip() + f", {form}", *search, *latency, *ingest])
    header = ["", "searches/s", "to Chroma", "p50 ms", "p99 ms", "generator's core", "ingest s", "to Chroma"]
    return table(header, rows) if rows else ""


def promise_table(results: Path) -> str:
    runs = load(results / "promise.json")
    rows = [[f"{run['data']}: {run['queries']}", *(f"{got:.3f}" for got in run["delivered"].values())] for run in runs]
    return table(["", *runs[0]["delivered"]], rows) if runs else ""


def growth_table(results: Path) -> str:
    rows = [
        [
            f"{run['data']}, {run['size']:,} × {run['dim']}",
            figure(run["build_seconds"]),
            *(figure(speed_at(curve(run, 10, mode), HEADLINE)) for mode in ("single", "batch")),
            *map(figure, (run["size"] * run["dim"] * 4e-6, run["megabytes"], run["peak_megabytes"])),
        ]
        for run in load(results / "growth.json")
    ]
    header = ["", "build s", "queries/s", "in batches", "vectors MB", "resident MB", "peak MB, with the input"]
    return table(header, rows) if rows else ""
