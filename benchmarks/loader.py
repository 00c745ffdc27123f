"""An epoch through the loader against the same reads with the bare reader.

    python benchmarks/loader.py LAKE [--graphs N] [--configs N]

Needs the torch extra. An epoch takes every graph of a kind's train splits once, with its nodes, its edges and some
sampled configs. Both ways run in this process and take turns, and the figures are medians of CPU time. A first epoch
reads the nodes from Parquet; a later one finds in memory what fits there.
Fails if the loader takes over 1.5 times as long.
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


def loader_epoch(batches: Iterable[object]) -> None:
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
            batches = loader(data, args.graphs, args.configs)
            epochs = [partial(bare_epoch, data, args.configs), partial(loader_epoch, batches)]
            epochs[0]()  # Fills the cache on disk.
            for which in REPEATS:
                bare, loaded = median_seconds(epochs, which)
                missed |= (is_over := loaded > MAX_RATIO * bare)
                print(
                    f"{kind}, {view}, {len(data):,} graphs, {which} epoch: {loaded * 1e3:.1f} ms, "
                    f"bare {bare * 1e3:.1f} ms: {loaded / bare:.2f} times{'  OVER THE LIMIT' * is_over}",
                    flush=True,
                )
    sys.exit(missed)


if __name__ == "__main__":
    main()
