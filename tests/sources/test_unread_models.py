"""A file that looks like a model, and that no format reads, is named in a warning."""

import json
import shutil

import pytest

from graphlake.engine.update_plan import Update, UpdatePlan
from graphlake.lake.folder import LakeFolder
from graphlake.lake.settings import Source
from graphlake.lake.state import LakeState
from graphlake.sources.finder import Finder
from graphlake.sources.scan import scan_sources
from tests.lakes import STAGES, build, graphlake
from tests.xla.modules import small_proto, written


@pytest.mark.parametrize("name", ["net.pth", "NET.PT", "export/saved_model.pb"])
def test_a_source_with_nothing_else_names_it(tmp_path, name):
    path = written(tmp_path / "source" / name, b"weights")
    archive = shutil.make_archive(tmp_path / "models", "zip", tmp_path / "source")
    for source, shown in ((tmp_path / "source", path), (path, path), (archive, f"{archive}/{name}")):
        result = graphlake("run", source, "--lake", tmp_path / "lake", "--workers", 1)
        assert (result.exit_code, f"Warning: Skipped {shown}: it looks like" in result.stderr) == (1, True)


def test_many_checkpoints_take_few_lines_and_start_no_run(tmp_path):
    source, lake = tmp_path / "source", tmp_path / "lake"
    written(source / "step.pb", small_proto())
    for name in (*(f"checkpoints/{step}.pt" for step in range(100)), "z/saved_model.pb"):
        written(source / name, b"weights")
    warnings = build(source, lake).warnings
    assert (len(warnings), warnings[3]) == (5, "Skipped 97 more files for the same cause.")
    assert "saved_model.pb: it looks like a TensorFlow SavedModel" in warnings[4]

    written(source / "checkpoints/0.pt", b"better weights")
    tick = UpdatePlan(LakeState(LakeFolder.at(lake)), STAGES, Update(may_read=False))
    assert (tick.stale(), tick.scan.unread) == ({}, {})
    result = graphlake("status", "--check", "--json", "--lake", lake)
    assert (result.exit_code, len(json.loads(result.stdout)["skipped_files"])) == (0, 101)


def test_a_format_that_claims_the_file_silences_the_warning(tmp_path):
    for name in ("net.pth", "net.pt"):
        written(tmp_path / "source" / name, b"weights")
    sources = [Source(str(tmp_path / "source"), "train")]
    scan = scan_sources(LakeFolder.at(tmp_path / "lake"), sources, [Finder("mine", (".pth",))], 0)
    assert list(scan.skipped) == [str(tmp_path / "source/net.pt")]
