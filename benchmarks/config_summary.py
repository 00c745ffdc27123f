"""`graph.config_summary` of all the configs of a lake's largest layout graph.

    python benchmarks/config_summary.py LAKE

Each round opens the lake anew. The first one may also have to fill the reader's cache, so it is shown apart.
Fails if the median of the others takes a second.
"""

import argparse
import statistics
import sys
import time

import polars as pl

import graphlake

MAX_SECONDS = 1
ROUNDS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lake")
    lake = graphlake.Lake(parser.parse_args().lake)
    sizes = lake.table("layout_choices").group_by("collection", "split", "graph_key").agg(pl.sum("num_configs"))
    collection, split, graph_key, _ = sizes.top_k(1, by="num_configs").collect().row(0)
    seconds = []
    for _ in range(ROUNDS):
        graph = lake.dataset(collection, split)[graph_key]
        start = time.perf_counter()
        graph.config_summary()
        seconds.append(time.perf_counter() - start)
    first, later = seconds[0], statistics.median(seconds[1:])
    print(f"{graph_key}: {graph.num_configs:,} configs, {len(graph.node_config_ids):,} slots")
    print(f"  first {first:.2f} s, then {later:.2f} s")
    if later >= MAX_SECONDS:
        sys.exit("The limit was missed.")


if __name__ == "__main__":
    main()
