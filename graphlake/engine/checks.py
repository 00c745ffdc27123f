"""Checks, which read a shard's files back before they are published."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import ShardRecord
from graphlake.lake.parquet import Files, ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.splits import NO_SPLIT
from graphlake.sources.catalog import Catalog, load_catalog
from graphlake.util.arrays import Mask

_MOST_FAULTS = 1000


@dataclass(frozen=True, eq=False)
class Check:
    """A check looks for faults in the rows that one shard has written to a table."""

    table: Table
    name: str
    description: str
    find: Callable[[ShardReader], Iterable[str]]
    """Given the shard's inputs and outputs, yields `<graph>: <what is wrong>`."""
    blocking: bool = True
    """A finding keeps the collection from being published. Otherwise it is a warning."""

    @property
    def key(self) -> str:
        return f"{self.table.name}.{self.name}"


def unique_key(table: Table) -> Check:
    """Return the check, which every public table has, that no two rows share a key."""
    key = ", ".join(table.key or ["collection", "split"])
    return Check(table, "unique_key", f"No two rows share ({key}).", partial(_repeated_keys, table))


def findings_in(files: Files, checks: Iterable[Check]) -> dict[str, list[str]]:
    """Run checks on a shard's files, and return the findings of each that has any, by its key.

    Only the findings of blocking checks are cut short, so that warnings can be counted.
    """
    with ShardReader(files, keep_narrow_tables=True) as shard:
        findings = {c.key: list(islice(c.find(shard), _MOST_FAULTS if c.blocking else None)) for c in checks}
    return {key: found for key, found in findings.items() if found}


def named_findings(lake: LakeFolder, collection: str, shards: Iterable[ShardRecord], check: Check) -> list[str]:
    """Return what a check found in these shards, with the split of each graph.

    A finding reads `<split>/<graph>: …` where the source has such a folder, and else `<graph> (<split>): …`.
    """
    found = [(shard.split, finding) for shard in shards for finding in shard.findings.get(check.key, [])]
    files = ((load_catalog(lake, collection) if found else None) or Catalog()).files
    in_folder = {file.key for file in files if file.path.split("/")[-2] == file.split}

    def named(split: str, finding: str) -> str:
        subject, _, fault = finding.partition(": ")
        if split == NO_SPLIT or "/" in subject:
            return finding
        return f"{split}/{finding}" if (split, subject) in in_folder else f"{subject} ({split}): {fault}"

    return [named(*each) for each in found]


def first_faults(rows: pa.Table, is_faulty: Mask) -> list[dict[str, object]]:
    """Return the first faulty row of each graph, for a check's message."""
    if not is_faulty.any():
        return []
    faulty = rows.filter(is_faulty)
    _, firsts = np.unique(faulty["graph_id"].cast(pa.string()).to_numpy(), return_index=True)
    records: list[dict[str, object]] = faulty.take(firsts).to_pylist()
    return records


def _repeated_keys(table: Table, shard: ShardReader) -> Iterator[str]:
    keys = shard.read(table, table.key).unify_dictionaries()
    if keys.num_rows < 2 or _ascends(keys):
        return
    counts = keys.group_by(table.key, use_threads=False).aggregate([([], "count_all")])
    for row in counts.filter(counts["count_all"].to_numpy() > 1).to_pylist():
        key = ", ".join(f"{name} {row[name]}" for name in table.key)
        yield f"{row[table.key[0]]}: {row['count_all']} rows have {key}"


def _ascends(keys: pa.Table) -> bool:
    """Most tables are written in key order, which proves uniqueness without hashing."""
    rising, tied = np.zeros(keys.num_rows - 1, bool), np.ones(keys.num_rows - 1, bool)
    for column in keys.columns:
        whole = column.combine_chunks()
        values = (whole.indices if pa.types.is_dictionary(whole.type) else whole).to_numpy(zero_copy_only=False)
        rising |= tied & (values[1:] > values[:-1])
        tied &= values[1:] == values[:-1]
    return bool(rising.all())
