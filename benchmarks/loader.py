"""An epoch through the PyTorch loader, and one of padded NumPy batches, against the same reads with the bare reader.

    python benchmarks/loader.py LAKE [--graphs N] [--configs N]

Needs the torch extra. An epoch takes every graph of a kind's train splits once, with its nodes, its edges and some
sampled configs. All ways run in this process and take turns, and the figures are medians of CPU time. A first epoch
reads the nodes from Parquet; a later one finds in memory what fits there.
Fails if either kind of batches takes over 1.5 times as long.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch

from graphlake import Lake
from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.reader.dataset import Dataset
from graphlake.reader.recent import RECENT
from graphlake.training.loader import loader

MAX_RATIO = 1.5
VIEWS = {"layout": ("focus", "pruned"), "tile": ("pruned",)}
REPEATS = {"first": 3, "later": 21}


def bare_epoch(data: Dataset, configs: int) -> None:
    rng = np.random.default_rng(0)
    for position in rng.permutation(len(data)):
        graph = data[position]
        _ = graph.node_feat, graph.node_opcode, graph.edge_index, graph.node_config_ids
        graph.sample_configs(configs, rng)


def batched_epoch(batches: Iterable[object]) -> None:
    for _ in batches:
        pass


def median_seconds(epochs: list[Callable[[], None]], which: str) -> list[float]:
    seconds: list[list[float]] = [[] for _ in epochs]
    for _ in range(REPEATS[which]):
        for epoch, times in zip(epochs, seconds, strict=True):
            RECENT.forget(lambda key: which == "first")
            start = time.process_time()
            epoch()
            times.append(time.process_time() - start)
    return list(map(statistics.median, seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lake")
    parser.add_argument("--graphs", type=int, default=4, help="in a batch")
    parser.add_argument("--configs", type=int, default=32, help="of each graph")
    args = parser.parse_args()
    torch.set_num_threads(1)

    lake, missed = Lake(args.lake), False
    for kind, views in VIEWS.items():
        collections = [
            name for name, splits in lake.splits().items() if TPU_COLLECTIONS.get(name) == kind and "train" in splits
        ]
        for view in views if collections else ():
            data = lake.dataset(collections, "train", view=view)
            ways = {
                "loader": loader(data, args.graphs, args.configs),
                "padded": data.batches(args.graphs, args.configs, pad=True),
            }
            epochs = [partial(bare_epoch, data, args.configs), *(partial(batched_epoch, way) for way in ways.values())]
            epochs[0]()  # Fills the cache on disk.
            for which in REPEATS:
                bare, *batched = median_seconds(epochs, which)
                print(f"{kind}, {view}, {len(data):,} graphs, {which} epoch: bare {bare * 1e3:.1f} ms")
                for name, seconds in zip(ways, batched, strict=True):
                    missed |= (is_over := seconds > MAX_RATIO * bare)
                    verdict = f"{seconds / bare:.2f} times{'  OVER THE LIMIT' * is_over}"
                    print(f"  {name} {seconds * 1e3:.1f} ms: {verdict}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
