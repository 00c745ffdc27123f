"""The training reader against the formats that people use instead.

    python benchmarks/reader.py SOURCE LAKE

LAKE is what `graphlake run SOURCE` made. The reader's cache is deleted first, so the first epoch includes filling it.

Layout: a batch of 128 random configs as float32 may take twice as long as from a warm int8 .npy memory map, and the
cache may take a fifteenth of those files. Tile: an epoch must be faster than np.load on the files, in one process each.
Both: an epoch must stay under 1 GB of private memory (measured on Linux only). Fails if a limit is missed.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import graphlake
from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.lake.folder import LakeFolder
from graphlake.reader.cache import ConfigCache
from graphlake.reader.dataset import Dataset
from graphlake.reader.graph import Graph

BATCH = 128
MAX_BATCH_RATIO = 2
MAX_CACHE_SHARE = 1 / 15
MAX_PRIVATE_BYTES = 10**9

Result = tuple[str, bool]
"""What was measured, and whether it is within its limit."""


def datasets(lake_path: str, kind: str) -> list[Dataset]:
    lake = graphlake.Lake(lake_path)
    held = lake.splits()
    return [lake.dataset(name, split) for name in held if TPU_COLLECTIONS.get(name) == kind for split in held[name]]


def source_of(source: Path, data: Dataset, graph: Graph) -> Path:
    return next(source.rglob("/".join([*data.collection.split("-"), data.split, f"{graph.graph_id}.npz"])))


def epoch(lake_path: str, kind: str) -> tuple[float, int]:
    """Seconds and peak private bytes to read every graph and every config, in random order."""
    peak, finished, process = 0, threading.Event(), psutil.Process()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.01):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", memory.rss))

    threading.Thread(target=watch, daemon=True).start()
    start, rng = time.perf_counter(), np.random.default_rng(0)
    for data in datasets(lake_path, kind):
        for position in rng.permutation(len(data)):
            graph = data[position]
            _ = graph.node_feat, graph.node_opcode, graph.edge_index, graph.node_config_ids
            ids, step = rng.permutation(graph.num_configs), BATCH if kind == "layout" else graph.num_configs
            for first in range(0, len(ids), step):
                graph.configs(ids[first : first + step])
    finished.set()
    return time.perf_counter() - start, peak


def epochs(lake_path: str, kind: str, limit_seconds: float = np.inf) -> Iterator[Result]:
    for name in ("first", "second"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            seconds, peak = fresh_process.submit(epoch, lake_path, kind).result()
        is_within = peak < MAX_PRIVATE_BYTES and seconds < limit_seconds
        yield f"{kind}, {name} epoch: {seconds:.1f} s, {peak / 1e6:.0f} MB of private memory", is_within


def write_int8(npz: Path, target: Path) -> None:
    """In pieces, because one member inflates to several GB."""
    with zipfile.ZipFile(npz) as archive, archive.open("node_config_feat.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        with target.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "|i1", "fortran_order": False, "shape": shape})
            while piece := member.read(1 << 24):
                file.write(np.frombuffer(piece, dtype).astype(np.int8).data)


def median_seconds(*calls: Callable[[], object]) -> list[float]:
    """They take turns, so that a busy machine slows them alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(20):
        for call, times in zip(calls, seconds, strict=True):
            for _ in range(20):
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
    return [float(np.median(times)) for times in seconds]


def batch_against_int8(graph: Graph, npz: Path) -> Result:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        write_int8(npz, Path(scratch, "int8.npy"))
        int8 = np.asarray(np.load(Path(scratch, "int8.npy"), mmap_mode="r"))
        int8.max()  # Touches every page.
        batch = graph.sample_configs(BATCH, rng)
        is_equal = np.array_equal(batch.features, int8[batch.config_ids])
        ours, theirs = median_seconds(
            lambda: graph.sample_configs(BATCH, rng),
            lambda: int8[rng.choice(len(int8), len(batch), replace=False)].astype(np.float32),
        )
    figures = f"{ours * 1e6:.0f} µs, from int8 {theirs * 1e6:.0f} µs: {ours / theirs:.2f} times"
    text = f"layout, a batch of {int8.shape[0]:,} configs × {int8.shape[1]} slots: {figures}"
    return (text, ours <= MAX_BATCH_RATIO * theirs) if is_equal else (f"{npz}: the lake has other values", False)


def cache_bytes(lake_path: str) -> int:
    folders = ConfigCache.of(LakeFolder.existing(lake_path)).folders
    return sum(path.stat().st_size for folder in folders for path in Path(folder).glob("*"))


def layout(source: Path, lake_path: str) -> Iterator[Result]:
    yield from epochs(lake_path, "layout")
    graphs = [(data, graph) for data in datasets(lake_path, "layout") for graph in data]
    int8_bytes = sum(graph.num_configs * len(graph.node_config_ids) * 18 for _, graph in graphs)
    size = cache_bytes(lake_path)
    text = f"layout, cache: {size / 1e6:.0f} MB, 1/{int8_bytes / size:.1f} of {int8_bytes / 1e6:.0f} MB as int8"
    yield text, size <= MAX_CACHE_SHARE * int8_bytes
    graphs.sort(key=lambda pair: pair[1].num_configs)
    largest_by_slots = {len(graph.node_config_ids): (data, graph) for data, graph in graphs}
    for _, (data, graph) in sorted(largest_by_slots.items()):
        yield batch_against_int8(graph, source_of(source, data, graph))


def tile(source: Path, lake_path: str) -> Iterator[Result]:
    paths, start = list(source.rglob("tile/*/*/*.npz")), time.perf_counter()
    for path in paths:
        with np.load(path) as arrays:
            dict(arrays)
    seconds = time.perf_counter() - start
    yield f"tile, np.load of {len(paths):,} files: {seconds:.1f} s", True
    before = cache_bytes(lake_path)
    yield from epochs(lake_path, "tile", seconds)
    yield f"tile, cache: {(cache_bytes(lake_path) - before) / 1e6:.0f} MB", True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a folder that holds the dataset's tree")
    parser.add_argument("lake")
    arguments = parser.parse_args()

    for folder in ConfigCache.of(LakeFolder.existing(arguments.lake)).folders:
        shutil.rmtree(folder, ignore_errors=True)
    kinds, missed = {TPU_COLLECTIONS.get(collection) for collection in graphlake.Lake(arguments.lake).splits()}, False
    for kind in sorted(kinds):
        for text, is_within in {"layout": layout, "tile": tile}[kind](arguments.source, arguments.lake):
            print(text + ("" if is_within else "  OVER THE LIMIT"), flush=True)
            missed |= not is_within
    sys.exit(missed)


if __name__ == "__main__":
    main()
