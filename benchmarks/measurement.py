"""All figures for one source. What is compared is timed in turn, because a machine's speed drifts."""

import os
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from baselines import inflate, load, time_on_all_cores
from installs import Cost, Install
from sources import Source
from stages import cpu_by_stage


@dataclass(frozen=True)
class Measurement:
    source: Source
    file_sizes: list[int]
    costs: dict[str, list[Cost]]
    """One for each round, by what was timed."""
    stage_seconds: dict[str, float]
    config_bytes: int
    table_bytes: int
    num_parquet_files: int

    def median(self, name: str) -> Cost:
        return Cost(*map(statistics.median, zip(*self.costs[name], strict=True)))


def measure(source: Source, ours: Install, theirs: Install | None, lake: Path, repeats: int) -> Measurement:
    files = sorted(filter(Path.is_file, source.tree.rglob("*")), key=lambda path: -path.stat().st_size)
    if not files:
        sys.exit(f"There are no files under {source.tree}.")
    timed, arrays = source.variant or source.tree, [path for path in files if path.suffix == ".npz"]
    shutil.rmtree(lake, ignore_errors=True)
    # The first run of each install compiles its kernels and warms the page cache.
    with ProcessPoolExecutor(1) as apart:
        stage_seconds = apart.submit(cpu_by_stage, source.tree, lake).result()
    sizes = (
        _bytes_of(lake, "*_configs", "layout_choices"),
        _bytes_of(lake, "[!_]*", "_graphlake/tables/*"),
        len(list(lake.rglob("*.parquet"))),
    )
    if theirs:
        theirs.run_anew(timed, lake)

    costs = defaultdict(list)
    for _ in range(repeats):
        if arrays and not source.variant:
            costs["load"].append(Cost(time_on_all_cores(load, arrays), 0))
            costs["inflate"].append(Cost(time_on_all_cores(inflate, arrays), 0))
        costs["run"].append(ours.run_anew(timed, lake))
        costs["unchanged"].append(ours.run(timed, lake))
        if theirs:
            costs["theirs"].append(theirs.run_anew(timed, lake))
        if source.variant:
            costs["tree"].append(ours.run_anew(source.tree, lake))
    shutil.rmtree(lake)
    return Measurement(source, [path.stat().st_size for path in files], dict(costs), stage_seconds, *sizes)


def report(measured: Measurement) -> Iterator[str]:
    source, run, source_bytes = measured.source, measured.median("run"), sum(measured.file_sizes)

    def timing(label: str, name: str) -> str:
        seconds = measured.median(name).seconds
        rounds = ", ".join(f"{cost.seconds:.1f}" for cost in measured.costs[name])
        ratio = {"run": "", "unchanged": f"this ÷ run: {seconds / run.seconds:.2f} "}.get(
            name, f"run ÷ this: {run.seconds / seconds:.2f} "
        )
        return f"  {label:18}{seconds:6.1f} s   {ratio}({rounds})"

    yield (
        f"{source.name} ({source.origin}): {len(measured.file_sizes):,} files, {source_bytes / 1e6:.0f} MB; "
        f"medians of {len(measured.costs['run'])} on {os.cpu_count()} cores"
    )
    labels = {
        "run": "graphlake run",
        "theirs": "the other install",
        "tree": "the plain tree",
        "load": "np.load",
        "inflate": "bare inflate",
        "unchanged": "unchanged source",
    }
    yield from (timing(label, name) for name, label in labels.items() if name in measured.costs)
    compared = (name for name in ("theirs", "tree") if name in measured.costs)
    memories = "; ".join(f"{labels[name]}: {measured.median(name).megabytes:.0f} MB" for name in compared)
    yield f"  largest process   {run.megabytes:6.0f} MB  {memories}".rstrip()
    configs = measured.config_bytes
    yield f"  config tables     {configs / 1e6:6.0f} MB  this ÷ source: {configs / source_bytes:.2f}"
    yield f"  all tables        {measured.table_bytes / 1e6:6.0f} MB  in {measured.num_parquet_files:,} files"
    slowest_first = sorted(measured.stage_seconds.items(), key=lambda stage: -stage[1])
    stages = ", ".join(f"{name} {seconds:.1f}" for name, seconds in slowest_first)
    yield f"  CPU seconds       {stages}"


def _bytes_of(lake: Path, *tables: str) -> int:
    return sum(path.stat().st_size for pattern in tables for path in lake.glob(f"{pattern}/*/*/*.parquet"))
