"""The storage classes that commands record with, and the one module that may use Dagster's private parts."""

import ast
import re
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest

import graphlake
from graphlake.assets import dagster_internals
from graphlake.lake.folder import LakeFolder
from graphlake.pipelines.home import dagster_home, open_instance

PARTS = dg.StaticPartitionsDefinition(["p", "q"])
# Each makes up its own times and ids.
VARYING = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{40}|\d{4}-\d\d-\d\d[ T][\d:.]+|\d+\.\d+(e-\d+)?m?s?|\d+ms")
OWN_WORDS = {"LOGS_CAPTURED", "STEP_FAILURE", "PIPELINE_FAILURE"}


def contents(folder, open_in):
    """What another process finds in every table of every database."""

    @dg.asset(
        partitions_def=PARTS,
        code_version="1",
        check_specs=[dg.AssetCheckSpec("fine", asset="first", partitions_def=PARTS)],
    )
    def first(context):
        context.log.warning("words")
        context.log_event(dg.AssetObservation("files", partition="p", tags={"c": "d"}))
        yield dg.MaterializeResult(metadata={"rows": 1}, tags={"a": "b"})
        yield dg.AssetCheckResult(passed=context.partition_key == "p")

    @dg.asset(partitions_def=PARTS, code_version="1", deps=[first])
    def second(context):
        if context.partition_key == "q":
            raise dg.Failure("no luck")

    with open_in(dagster_home(LakeFolder.at(folder))) as instance:
        runs = [
            dg.materialize([first, second], None, instance, partition_key=key, raise_on_error=False) for key in "pqp"
        ]
        instance.report_runless_asset_event(dg.AssetMaterialization("first", partition="q"))
        for shard in (*(run.run_id for run in runs), "index"):
            with closing(sqlite3.connect(next(folder.rglob(f"{shard}.db")))) as database:
                yield database.execute("PRAGMA journal_mode").fetchall()
                for name, kind, text in database.execute(
                    "SELECT name, type, sql FROM sqlite_master ORDER BY name"
                ).fetchall():
                    rows = database.execute(f"SELECT * FROM {name}").fetchall() if kind == "table" else []
                    yield (
                        text,
                        [
                            VARYING.sub("", str(row).replace(str(folder), ""))
                            for row in rows
                            if OWN_WORDS.isdisjoint(row)
                        ],
                    )


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:.*partitions_def")
def test_the_databases_are_as_dagster_makes_them(tmp_path):
    theirs = list(contents(tmp_path / "theirs", lambda home: dg.DagsterInstance.from_config(str(home))))
    assert list(contents(tmp_path / "ours", open_instance)) == theirs


def test_databases_stay_open_until_the_instance_is_disposed_of(tmp_path, monkeypatch):
    def record():
        run = instance.add_run(dg.DagsterRun("job", run_id=str(uuid.uuid4())))
        instance.report_runless_asset_event(dg.AssetMaterialization("table", tags={"dagster/data_version": "1"}))
        return instance.get_run_by_id(run.run_id), instance.fetch_materializations(dg.AssetKey("table"), 9).records

    with open_instance(home := dagster_home(LakeFolder.at(tmp_path))) as instance:
        record()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3.dbapi2, "connect", pytest.fail)
            run, events = record()
        assert (run.job_name, len(events)) == ("job", 2)
        assert list(home.rglob("*-wal"))
    assert not list(home.rglob("*-wal"))


def test_a_storage_that_the_user_names_is_used(tmp_path):
    home = dagster_home(LakeFolder.at(tmp_path / "lake"))
    with (home / "dagster.yaml").open("a") as config:
        config.write(f"storage:\n  sqlite:\n    base_dir: {tmp_path / 'theirs'}\n")
    with open_instance(dagster_home(LakeFolder.at(tmp_path / "lake"))) as instance:
        instance.add_run(dg.DagsterRun("job"))
    assert ((tmp_path / "theirs/history/runs.db").exists(), (home / "history").exists()) == (True, False)


def private_uses(path):
    """Private modules of Dagster, its storage objects, and private attributes of anything but `self`."""
    text = path.read_text()
    uses = re.findall(r"\bdagster_shared\b|\b(?:dagster|dg)(?:\.\w+)*\._\w+|from dagster import .*\b_\w+", text)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute):
            is_private = re.fullmatch(r"_(?!asdict|replace)[a-z]\w*", node.attr) and ast.unparse(node.value) != "self"
            if is_private or node.attr in ("event_log_storage", "run_storage", "schedule_storage"):
                uses.append(ast.unparse(node))
    return uses


def test_one_module_holds_every_use_of_dagsters_private_parts():
    package = Path(graphlake.__file__).parent
    files = [path for name in ("assets", "pipelines", "cli") for path in (package / name).glob("*.py")]
    found = {path.name: uses for path in files if (uses := private_uses(path))}
    assert found.pop(Path(dagster_internals.__file__).name)
    assert found == {}
