"""Nearcube beside other libraries, in process, on any ann-benchmarks HDF5 files.

Nearcube is measured on every run. A peer is measured only if this machine has no result for it yet, unless --fresh.
"""

import argparse
import sys
import zlib
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter

import h5py

from benchmarks import machine
from benchmarks.contenders import CONTENDERS
from benchmarks.markdown import figure
from benchmarks.measure import TARGETS, Job
from benchmarks.results import RESULTS, Run, headline_speed, load, save
from benchmarks.tables import library_tables


def identify(path: Path) -> Run:
    with h5py.File(path) as file:
        return {
            "shape": list(file["train"].shape),
            "distance": file.attrs["distance"],
            "checksum": zlib.crc32(file["test"][:10].tobytes()),
        }


def contest(path: Path, name: str, options: argparse.Namespace) -> None:
    """Bring one contender's results on one set up to date. Its best build setting is kept first in its file."""
    kind, file = CONTENDERS[name], options.results / "library" / path.stem / f"{name}.json"
    ours = kind.package == "nearcube"
    if name == "nearcube-avx2" and "AVX-512" not in machine.stamp()["machine"]:
        print(f"{name} is left out: this CPU has no AVX-512 to compare it with", file=sys.stderr)
        return
    try:
        conditions = {
            "machine": machine.stamp()["machine"],
            "version": "" if ours else version(kind.package),
            **identify(path),
        }
    except PackageNotFoundError:
        print(f"{name} is left out: {kind.package} is not installed", file=sys.stderr)
        return

    def run(build: dict, known: dict, to_beat: float = 0) -> Run:
        start = perf_counter()
        result = Job(str(path.resolve()), name, build, sorted({10, *options.k}), known, to_beat).run()
        speed = headline_speed(result) or result.get("exact", {}).get("single", {}).get("qps")
        summary = f"{figure(speed)} queries/s, built in {result['build_seconds']:.1f} s"
        print(f"{path.stem} {name} {build or ''}: {summary} ({perf_counter() - start:.0f} s in all)", file=sys.stderr)
        return {"build": build, **machine.stamp(), **conditions, **result}

    earlier = load(file)
    runs = [cached for cached in earlier if conditions.items() <= cached.items()]
    if ours or options.fresh or not runs:
        # Settings that won elsewhere are still the likeliest, but what was out of reach there is tried again.
        best = earlier[0] if earlier else {"build": kind.builds[0], "known": {}}
        known = {key: settings for key, settings in best["known"].items() if settings or (runs and not ours)}
        runs[:1] = [run(best["build"], known)]
        save(file, runs)
    for build in kind.builds[: options.explore]:
        if all(cached["build"] != build for cached in runs):
            rival = run(build, {}, to_beat=headline_speed(runs[0]))
            runs.insert(0 if headline_speed(rival) > headline_speed(runs[0]) else len(runs), rival)
            save(file, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="HDF5")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="measure just these")
    parser.add_argument("--fresh", action="store_true", help="measure each peer again, with its best build setting")
    parser.add_argument("--explore", type=int, default=0, metavar="N", help="try each peer's first N build settings")
    parser.add_argument(
        "-k", nargs="+", type=int, choices=TARGETS, default=list(TARGETS), help="hits a query, besides 10"
    )
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    if missing := [str(path) for path in options.files if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    failed = False
    for path in options.files:
        for name in options.only:
            try:
                contest(path, name, options)
            except ChildProcessError as error:
                failed = True
                print(f"{name} failed on {path.stem}: {error}", file=sys.stderr)
    print(library_tables(options.results, [path.stem for path in options.files]))
    sys.exit(failed)


if __name__ == "__main__":
    main()
