"""What the files in a table's folder are called.

Hugging Face datasets, given a table's folder, ignores `split=<s>` and takes each file's split from a word in its name.
It knows only three splits, and leaves out every file that names none of them.
"""

from graphlake.lake.splits import NO_SPLIT
from graphlake.util.digest import digest_of


def file_name(split: str, shard: str | None, rows: int, checksum: str) -> str:
    """The path within a collection's folder. It holds the checksum, so a name stands for one content only."""
    # datasets fails on a split without rows, so it must leave out a file that has none.
    word = split_word(split) if rows else "empty"
    return f"split={split}/{word}-{checksum}-{digest_of(shard)[:12]}.parquet"


def split_word(split: str) -> str:
    """Rows of no split go with `test`, where they are neither dropped nor trained on."""
    return "test" if split == NO_SPLIT else split
