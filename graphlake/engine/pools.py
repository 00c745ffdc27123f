"""Pooling small shards.

A *pool* is a group of small shards of source files that is one shard of every derived table, because a Parquet file
costs the same however few its rows.
"""

from collections import Counter
from collections.abc import Sequence

import msgspec

from graphlake.lake.manifest import ShardRecord
from graphlake.lake.schema import Table
from graphlake.util.digest import digest_of

# In cells, which are rows times columns.
_SMALL, _POOL, _COST_OF_A_SHARD = 1 << 20, 1 << 23, 1 << 16


def pooled(shards: list[ShardRecord], tables: Sequence[Table]) -> list[ShardRecord]:
    """Give each small shard its pool, which follows from its name and changes only when its split doubles or halves."""
    widths = {table.name: len(table.columns) for table in tables}
    cells = [sum(file.rows * widths[table] for table, file in shard.files.items()) for shard in shards]
    totals: Counter[str] = Counter()
    for shard, size in zip(shards, cells, strict=True):
        totals[shard.split] += size + _COST_OF_A_SHARD if size <= _SMALL else 0

    def pool_of(shard: ShardRecord) -> str:
        count = 1 << (totals[shard.split] // _POOL).bit_length()
        return f"//{int(digest_of(shard.name), 16) % count}"  # No file's name starts so.

    return [
        msgspec.structs.replace(shard, pool=pool_of(shard) if size <= _SMALL else "")
        for shard, size in zip(shards, cells, strict=True)
    ]
