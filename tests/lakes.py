"""Making, changing and comparing lakes in tests."""

from pathlib import Path

import numpy as np
import polars as pl
from click.testing import CliRunner

from graphlake.cli.main import main
from graphlake.engine.checks import named_findings
from graphlake.engine.observer import Observer
from graphlake.engine.registry import Registry
from graphlake.engine.session import open_session
from graphlake.engine.update_plan import Update
from graphlake.engine.workers import Workers
from graphlake.lake.folder import LakeFolder
from graphlake.lake.parquet import ShardWriter, columns_of
from graphlake.lake.state import LakeState
from graphlake.registry import load_registry

STAGES = load_registry()


def only_stages(*names):
    return Registry(map(STAGES.named, names))


CORE = only_stages("ingest", "nnet3_ingest", "rejections", "prune", "counts", "statistics")
"""Enough for tests of the machinery, and quicker."""


class Record(Observer):
    """What a run did."""

    def __init__(self):
        self.warnings = []
        self.executed = {}
        """Shards computed, by (collection, stage)."""

    def warn(self, message):
        self.warnings.append(message)


def build(source, lake, *, workers=1, stages=STAGES, assets_only=False, **request):
    """What `graphlake run` does, without Dagster's bookkeeping. With no source, it runs the remembered ones.

    With `assets_only`, it asks for no stage without a public table, just as Dagster does not, and records none.
    """
    record = Record()

    sources = [] if source is None else source if isinstance(source, list) else [source]
    request = Update(list(map(str, sources)), **{"with_remembered": not sources, **request})
    with open_session(LakeFolder.at(lake), stages, request, Workers(workers), record) as session:
        for collection, due in session.due():
            for stage in (stage for stage in due if stage.public_tables or not assets_only):
                result = session.build(stage, collection)
                result.raise_if_failed()
                if result.executed:
                    record.executed[collection, stage.name] = result.executed
    return record


def graphlake(*arguments):
    """The command line, in this process. An error without a plain message fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def save(path, arrays, *, compressed=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        (np.savez_compressed if compressed else np.savez)(file, **arrays)
    return path


def table(lake, name, stages=STAGES):
    """All of a table as an outside reader finds it, in key order."""
    key = next(declared.key for declared in stages.tables if declared.name == name)
    rows = pl.read_parquet(Path(lake, name), hive_partitioning=True, glob=False)
    return rows.sort("collection", "split", *key)


def keyed(rows):
    """The rows of an older lake's folders, with the graph key that they should get."""
    if "graph_id" not in rows or "graph_key" in rows:
        return rows
    key = pl.format("{}/{}/{}", "collection", "split", "graph_id").alias("graph_key")
    return rows.select(pl.exclude("collection", "split"), key, "collection", "split")


def tables(lake, *, ignoring=(), stages=STAGES):
    public = (declared.name for declared in stages.tables if not declared.internal)
    return {name: table(lake, name, stages).drop(ignoring, strict=False) for name in public}


def assert_same_tables(lake, other, *, ignoring=(), stages=STAGES):
    ours, theirs = (tables(path, ignoring=ignoring, stages=stages) for path in (lake, other))
    for name, rows in ours.items():
        assert rows.equals(theirs[name]), f"{name} differs: {rows} {theirs[name]}"


def parquet_files(lake):
    """Path → inode and time, which change if the file is written again."""
    found = ((path, path.stat()) for path in Path(lake).rglob("*.parquet"))
    return {str(path.relative_to(lake)): (status.st_ino, status.st_mtime_ns) for path, status in found}


def graph_ids(lake, name="graphs"):
    return sorted(set(table(lake, name)["graph_id"]))


def rejected(lake):
    """File name → cause."""
    return {Path(path).name: cause for path, cause in table(lake, "rejected_files")["source_path", "cause"].rows()}


def findings(lake, collection, stage):
    """By the name of each of its own checks."""
    shards = LakeState(folder := LakeFolder.at(lake)).manifests(collection)[stage.name].shards
    return {check.name: named_findings(folder, collection, shards, check) for check in stage.checks}


def spoil(monkeypatch, name, change):
    """As a bug would, pass a table's rows through `change` on their way to the file."""
    write = ShardWriter.write

    def spoiled(writer, declared, rows):
        if declared.name == name:
            rows = change(pl.from_arrow(declared.rows(rows if isinstance(rows, dict) else columns_of(rows)))).to_arrow()
        write(writer, declared, rows)

    monkeypatch.setattr(ShardWriter, "write", spoiled)
