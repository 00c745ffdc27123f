"""Time `graphlake report` on one lake of both standard corpora: the lake's page, and that of its largest graph."""

import argparse
import os
import statistics
from pathlib import Path

from installs import Install
from pipeline import CHECKOUT
from sources import STANDARD, SourceStore

import graphlake


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="as for pipeline.py")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, default=CHECKOUT / ".bench", help="where the corpora and lake are kept")
    parser.add_argument("--generator", type=Path, default=CHECKOUT.parent / "shared/tools/make_corpus.py")
    arguments = parser.parse_args()
    (scratch := arguments.scratch.resolve()).mkdir(parents=True, exist_ok=True)
    install, store = Install.this(scratch), SourceStore(scratch, arguments.scale, arguments.generator)
    lake, out = scratch / f"report-lake-{arguments.scale:g}", scratch / "report.html"
    install.cost_of("run", *(store.get(name).tree for name in STANDARD), "--lake", lake)

    graphs = graphlake.Lake(lake).table("graphs").collect()
    largest = graphs.sort("num_nodes").row(-1, named=True)
    choice = ["--graph", largest["graph_id"], "--collection", largest["collection"], "--split", largest["split"]]
    pages = {
        f"a lake of {len(graphs):,} graphs": [],
        "the same, with linked pages for 100 graphs": ["--out", f"{scratch}/report/"],
        f"a graph of {largest['num_nodes']:,} nodes and {largest['num_configs']:,} configs": choice,
    }
    for name, options in pages.items():
        before = _cpu_of_children()
        costs = [install.cost_of("report", "--lake", lake, "--out", out, *options) for _ in range(arguments.repeats)]
        seconds, megabytes = map(statistics.median, zip(*costs, strict=True))
        files = (scratch / "report").rglob("*") if "--out" in options else [out]
        cpu, size = (_cpu_of_children() - before) / arguments.repeats, sum(path.stat().st_size for path in files) / 1e6
        print(f"{name}: {seconds:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB of memory, {size:.1f} MB written")


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    main()
