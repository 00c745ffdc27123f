"""Letting small source files share a shard.

A Parquet file costs the same however few its rows, and a program has rows in a dozen tables. So where a split has many
small files, they are read in *bundles*. Each bundle is one shard.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from graphlake.sources.catalog import Key, SourceFile
from graphlake.util.digest import digest_of

SMALL_BYTES = 256 << 10
"""A larger file always has a shard of its own."""
FEW_FILES = 32
"""So do the small files of a split that has no more than this many."""
_BUNDLE_BYTES, _COST_OF_A_FILE = 2 << 20, 16 << 10
_PREFIX = "//bundle-"  # No file's id starts like this.


def bundle_name(label: object) -> str:
    return f"{_PREFIX}{label}"


def is_bundle(shard_name: str) -> bool:
    return shard_name.startswith(_PREFIX)


def bundles_of(files: Sequence[SourceFile], present_shards: Mapping[Key, str]) -> dict[Key, str]:
    """Name the bundle of each file that belongs in one.

    A file's bundle follows from its id, and changes only when the small files of its split double or halve.

    Args:
        files: All the files of a collection.
        present_shards: The shard that has each file's rows now. It decides for a file whose size is unknown.
    """

    def is_small(file: SourceFile) -> bool:
        return file.blob.size <= SMALL_BYTES if file.blob.file else is_bundle(present_shards.get(file.key, ""))

    small, weights = list(filter(is_small, files)), Counter[str]()
    counts = Counter(file.split for file in small)
    for file in small:
        weights[file.split] += file.blob.size + _COST_OF_A_FILE
    num_bundles = {split: 1 << (weight // _BUNDLE_BYTES).bit_length() for split, weight in weights.items()}
    return {
        file.key: bundle_name(int(digest_of(file.graph_id), 16) % num_bundles[file.split])
        for file in small
        if counts[file.split] > FEW_FILES
    }
