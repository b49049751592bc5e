"""Redraw the plots and rewrite the tables of docs/benchmarks.md from the saved measurements."""

import argparse
import math
import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from benchmarks.clients import import_table, search_table
from benchmarks.contenders import CONTENDERS
from benchmarks.machine import ROOT
from benchmarks.markdown import table
from benchmarks.results import RESULTS, curve
from benchmarks.sweep import frontier
from benchmarks.tables import Field, growth_table, library_field, library_tables, promise_table, service_table

RECALLS = [0.8, 0.9, 0.95, 0.98, 0.99, 0.995]


def plot(field: Field, sets: list[str], mode: str, path: Path) -> None:
    columns = min(3, len(sets))
    rows = math.ceil(len(sets) / columns)
    figure, lines = Figure(figsize=(max(8, 4 * columns), 3.4 * rows + 0.6), layout="constrained"), {}
    for place, data in enumerate(sets, 1):
        axes = figure.add_subplot(rows, columns, place, title=data, xscale="logit", yscale="log")
        for name, by_set in field.items():
            points = frontier(curve(by_set[data][0], 10, mode)) if data in by_set else []
            if points := [point for point in points if 0.8 <= point["recall"] <= 0.998]:
                (lines[name],) = axes.plot(
                    [point["recall"] for point in points],
                    [point["qps"] for point in points],
                    marker=".",
                    color=f"C{list(CONTENDERS).index(name)}",
                    linewidth=3 if name == "nearcube" else 1.2,
                )
        axes.set_xticks(RECALLS, [f"{recall:g}" for recall in RECALLS])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set(xlim=(0.85, 0.997), xlabel="recall@10", ylabel="queries per second")
        axes.grid(alpha=0.3)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    # A fixed salt and no date, so that the same measurements give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nearcube"}):
        figure.savefig(path, metadata={"Date": None})


def conditions(field: Field, sets: list[str]) -> str:
    rows = []
    for data in sets:
        runs = [by_set[data][0] for by_set in field.values() if data in by_set]
        first, *_, last = sorted(2 * [run["date"] for run in runs])
        machines = "; ".join(sorted({run["machine"] for run in runs}))
        rows.append([data, "{:,} × {}".format(*runs[0]["shape"]), runs[0]["distance"], machines, f"{first} to {last}"])
    return table(["", "points", "metric", "machine", "measured (UTC)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="the folder that holds benchmarks.md")
    options = parser.parse_args()
    results, page = options.results, options.docs / "benchmarks.md"
    measured = sorted(folder.name for folder in (results / "library").iterdir())
    questions = [name for name in measured if name.endswith("-questions")]
    sets = [name for name in measured if name not in questions]
    field = library_field(results, sets)
    for mode in ("single", "batch"):
        plot(field, sets, mode, options.docs / f"benchmarks-{mode}.svg")
    blocks = {
        "conditions": conditions(library_field(results, measured), measured),
        "questions": library_tables(results, questions, brief=True),
        "library": library_tables(results, sets),
        "services": service_table(results, sets),
        "import": import_table(results),
        "client": search_table(results),
        "promise": promise_table(results),
        "growth": growth_table(results),
    }
    between_marks = re.compile(rf"(<!-- ({'|'.join(blocks)}) -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(between_marks.sub(lambda found: f"{found[1]}{blocks[found[2]]}\n{found[3]}", page.read_text()))
    print(page)


if __name__ == "__main__":
    main()
