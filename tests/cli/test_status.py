"""What `status` and `verify` tell programs."""

import json
import re

import pytest

from graphlake import Lake
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import STAGES, build, graphlake, only_stages, save, table
from tests.test_docs import CHECKOUT


@pytest.fixture
def lake(tmp_path):
    save(tmp_path / "source/tile/xla/valid/a.npz", tile_graph(1, 5))
    build(tmp_path / "source", tmp_path / "lake")
    return tmp_path / "lake"


def report(lake, *command):
    result = graphlake(*command, "--json", "--lake", lake)
    return result.exit_code, json.loads(result.stdout)


def documented_keys(heading):
    section = (CHECKOUT / "docs/operating.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return {key for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE) for key in re.findall(r"\w+", cell)}


def test_a_sound_lake(lake):
    status, found = report(lake, "status", "--check")
    assert found.keys() == documented_keys("Status")
    assert found.pop("tables") == {
        name: {"rows": len(table(lake, name)), "bytes": sum(p.stat().st_size for p in lake.glob(f"{name}/*/*/*"))}
        for name in (declared.name for declared in STAGES.public_tables)
    }
    assert status == 0
    assert found == {
        "ok": True,
        "lake": str(lake),
        "version": Lake(lake).version,
        "sources": [str(lake.with_name("source"))],
        "collections": {"tile-xla": {"valid": 1}},
        "rejected_files": [],
        "missing_files": [],
        "skipped_files": [],
        "lagging": {},
        "needs_attention": [],
    }
    shown = set(graphlake("status", "--lake", lake).output.split())
    assert {"nodes", "rejected_files", "normalizers"} <= shown
    assert shown.isdisjoint({"nnet3_nodes", "nnet3_pruned_edges", "instructions", "operands"})


def test_check_fails_on_lag_and_on_a_rejected_file(lake):
    save(path := lake.with_name("source") / "tile/xla/valid/b.npz", tile_graph(2, 5))
    build(None, lake, stages=only_stages("ingest"))
    status, found = report(lake, "status", "--check")
    assert (status, found["ok"], found["lagging"]["pruned_nodes"]) == (1, False, ["tile-xla"])

    path.write_text("bad")
    build(None, lake)
    status, found = report(lake, "status")
    [rejection] = found["rejected_files"]
    assert (status, found["ok"], found["lagging"]) == (0, False, {})
    assert "not a zip file" in rejection.pop("cause")
    assert rejection == {"collection": "tile-xla", "split": "valid", "source_path": str(path)}
    assert graphlake("status", "--check", "--lake", lake).exit_code == 1


def test_verify_and_lost_rows(lake):
    status, found = report(lake, "verify", "--workers", 1)
    assert found.keys() == documented_keys("Verifying")
    assert (status, found["ok"], found["problems"], found["graphs_compared"]) == (0, True, [], 1)
    assert found["files_checked"] == len(list(lake.rglob("*.parquet")))

    (gone := next(lake.glob("edges/*/*/*.parquet"))).unlink()
    (source := lake.with_name("source")).rename(lake.with_name("away"))
    status, found = report(lake, "verify", "--workers", 1)
    assert (status, found["ok"], f"{gone}: missing" in found["problems"]) == (1, False, True)
    assert str(source) in found["needs_attention"][0]

    build(None, lake)
    status, found = report(lake, "status", "--check")
    assert (status, "set aside" in found["needs_attention"][0]) == (1, True)
