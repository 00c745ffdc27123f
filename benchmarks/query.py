"""One config of one graph, from the view `layouts`.

    python benchmarks/query.py LAKE

It asks for the middle config of the layout graph with the most configs and slots, on a new connection each time.
Fails if that takes a second, or reads a tenth of `layout_configs`. Linux only, for the count of bytes.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

import graphlake

MAX_SECONDS = 1
MAX_SHARE_READ = 0.1
ROUNDS = 5

LARGEST = """
    SELECT graph_key, sum(num_configs) FILTER (slot = 0) // 2 FROM layout_choices
    GROUP BY ALL ORDER BY sum(num_configs) DESC LIMIT 1
"""
ONE_CONFIG = "FROM layouts WHERE graph_key = ? AND config_id = ?::INTEGER"
EFFECTS = "FROM layout_effects WHERE graph_key = ?"
SUMMARY = "FROM config_summary WHERE graph_key = ?"


def cost(work: Callable[[], object]) -> tuple[float, float, int]:
    """Seconds, CPU seconds and bytes read."""

    def meters() -> tuple[float, float, int]:
        return time.perf_counter(), time.process_time(), psutil.Process().io_counters().read_chars

    before, _, after = meters(), work(), meters()
    return after[0] - before[0], after[1] - before[1], after[2] - before[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lake", type=Path)
    lake = graphlake.Lake(path := parser.parse_args().lake)
    if not (key := lake.duckdb().execute(LARGEST).fetchone()):
        sys.exit(f"{path} has no layout graph.")

    def ask(query: str, parameters: tuple[object, ...]) -> None:
        lake.duckdb().execute(query, parameters).fetchall()

    def report(label: str, work: Callable[[], object], rounds: int = ROUNDS) -> tuple[float, float]:
        seconds, cpu, read = map(statistics.median, zip(*(cost(work) for _ in range(rounds)), strict=True))
        print(f"  {label:34}{seconds:6.2f} s{cpu:6.2f} s of CPU{read / 1e6:7.1f} MB read")
        return seconds, read

    size = sum(file.stat().st_size for file in path.glob("layout_configs/*/*/*.parquet"))
    print(f"{key[0]}, config {key[1]:,}; layout_configs has {size / 1e6:.0f} MB")
    _, to_connect = report("connecting", lake.duckdb)
    seconds, read = report("with one config of layouts", partial(ask, ONE_CONFIG, key))
    report("with the graph's layout_effects", partial(ask, EFFECTS, key[:1]), 1)
    report("with the graph's config_summary", partial(ask, SUMMARY, key[:1]), 1)
    if seconds >= MAX_SECONDS or read - to_connect >= MAX_SHARE_READ * size:
        sys.exit("A limit was missed.")


if __name__ == "__main__":
    main()
