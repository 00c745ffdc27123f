"""Modules on their way through the whole pipeline."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

from graphlake import Lake
from graphlake.hlo import rows as hlo_rows
from graphlake.tpugraphs import format as tpugraphs_format
from graphlake.tpugraphs.format import TPUGRAPHS
from graphlake.xla.drafting import ModuleDraft, array_shape
from graphlake.xla.synthetic import write_sample
from tests.lakes import (
    STAGES,
    assert_same_tables,
    build,
    graph_ids,
    graphlake,
    only_stages,
    parquet_files,
    rejected,
    spoil,
    table,
)
from tests.reference import DATA, needs_reference_data
from tests.test_docs import CHECKOUT, blocks
from tests.xla.modules import (
    FIVE_ARRAYS,
    REFERENCE_PROTOS,
    VECTOR,
    XLA_DATA,
    expected_of,
    layout_tuning,
    module_in,
    names_of,
    short_name,
    stage_of,
    tile_tuning,
    written,
)

KEEP = {"options": {"keep_unused_inputs": True}}


def id_of(path):
    return f"{path.parent.name}/{path.name.removesuffix('.pb')}"


def names_in(lake, name, graph_id):
    rows = table(lake, name).filter(graph_id=graph_id)
    return set(rows.join(table(lake, "instructions"), ["collection", "split", "graph_id", "node_id"])["name"])


def names_that_run(module, kept):
    """Of the instructions of the entry, and of what its kept loops, branches and calls enter: no reducer's."""
    running = {module.entry}
    for caller, called in reversed(list(zip(module.calls.sources, module.calls.targets, strict=True))):
        enters = module.opcodes[caller] in ("while", "conditional", "call") and module.instructions[caller].name in kept
        if enters and module.computation_of[caller] in running:
            running.add(called)
    return names_of(module, np.isin(module.computation_of, list(running)))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A lake of every reference proto, a copy that keeps unused inputs, and the first one's export."""
    if not REFERENCE_PROTOS:
        pytest.skip("the reference data (../shared/data) is absent")
    place = tmp_path_factory.mktemp("programs")
    for path in (*REFERENCE_PROTOS, *(DATA / "tpugraphs/pb").glob("*.pb")):
        written(place / "source" / short_name(path), path.read_bytes())
    build(place / "source", place / "lake")
    build(None, shutil.copytree(place / "lake", place / "keeping"), **KEEP)
    assert graphlake("export", place / "out", "--lake", place / "lake", "--workers", 1).exit_code == 0
    return place


@pytest.mark.parametrize("path", REFERENCE_PROTOS, ids=short_name)
def test_a_reference_program(reference, path):
    lake, graph_id, stage, expected = reference / "lake", id_of(path), stage_of(path), expected_of(path)
    assert table(lake, "instructions").filter(graph_id=graph_id)["name"].to_list() == expected[stage]["names"]
    exported, arrays = (
        dict(np.load(each))
        for each in (reference / f"out/npz/xla/programs/none/{graph_id}.npz", path.with_name(f"{stage}.arrays"))
    )
    assert exported.keys() == set(FIVE_ARRAYS)
    for name in FIVE_ARRAYS:
        np.testing.assert_array_equal(exported[name], arrays[name], name, strict=True)

    [memory] = table(lake, "graph_memory").filter(graph_id=graph_id).to_dicts()
    if stage == "unoptimized":
        dead = expected["dead_code"]
        assert names_in(lake, "removed_nodes", graph_id) == {*dead["removed"], *dead["unused_parameters"]}
        assert names_in(reference / "keeping", "removed_nodes", graph_id) == set(dead["removed"])
        assert memory["kind"] == "estimate"
        kept, module = names_in(lake, "pruned_nodes", graph_id), module_in(path)
        arguments = names_of(module, module.nodes_with(["parameter"]) & (module.computation_of == module.entry))
        assert names_in(lake, "commands", graph_id) == (kept & names_that_run(module, kept)) | arguments
    elif live_peak := expected.get("xla_memory", {}).get("live_peak"):
        assert (memory["kind"], memory["peak_bytes"]) == ("scheduled", pytest.approx(live_peak, rel=0.02))


def test_protos_with_runs_equal_the_datasets_files(reference):
    lake = Lake(reference / "lake")
    [graph] = lake.dataset("layout-custom", "train", view="full")
    rows = expected_of(XLA_DATA / "dataset/expected.json")["layout"]["rows_in_the_real_npz"]
    real = np.load(DATA / "tpugraphs/npz/layout/xla/default/valid/unet_3d.4x4.bf16.npz")
    exported = np.load(reference / f"out/npz/layout/custom/train/{graph.graph_id}.npz")
    assert set(exported) == set(real)
    for name in real:
        np.testing.assert_array_equal(exported[name], real[name] if name in FIVE_ARRAYS else real[name][rows], name)
    assert len(names_in(reference / "lake", "nodes", graph.graph_id)) == len(real["node_opcode"])
    kernels = expected_of(XLA_DATA / "dataset/expected.json")["tile"]
    assert {each.graph_id: each.num_configs for each in lake.dataset("tile-custom", "train")} == {
        f"op_tuning_data/{fingerprint}": kernel["configs"] for fingerprint, kernel in kernels.items()
    }
    assert graphlake("verify", "--lake", reference / "lake", "--workers", 1).output.endswith("No problems.\n")


@needs_reference_data
def test_a_dump_gives_each_module_once(tmp_path):
    record = build(XLA_DATA / "xla_dump", tmp_path)
    assert len(graph_ids(tmp_path)) == len(list((XLA_DATA / "xla_dump").glob("*.hlo.pb")))
    assert (rejected(tmp_path), record.warnings) == ({}, [])


def effects_module():
    """Side effects count where they can run, and only there."""
    draft = ModuleDraft("effects")
    draft.begin("uncalled")
    draft.add("rng", VECTOR, name="never_runs")
    draft.add("negate", VECTOR, draft.parameter(VECTOR, name="never_given"), name="never_returned")
    printing = draft.begin("printing")
    value = draft.parameter(VECTOR, name="printed")
    draft.add("custom-call", VECTOR, value, name="print", custom_call_has_side_effect=True)
    draft.add("constant", array_shape(), name="nothing")
    draft.begin("main")
    x = draft.parameter(VECTOR, name="x")
    draft.parameter(VECTOR, name="unused")
    draft.add("call", array_shape(), x, calls=[printing], name="logs")
    draft.add("custom-call", VECTOR, x, name="pure")
    draft.add("dot", VECTOR, x, x, name="dead_dot")
    first = draft.add("abs", VECTOR, x, name="first")
    draft.add("sine", VECTOR, x, name="second", control_ids=[first.id])
    draft.add("tanh", VECTOR, x, name="result")
    return draft.proto


def test_pruning_goes_by_flags_and_control_edges(tmp_path):
    written(tmp_path / "source/effects.pb", effects_module())
    build(tmp_path / "source", lake := tmp_path / "lake")
    dead = {"never_runs", "never_given", "never_returned", "pure", "dead_dot"}
    assert names_in(lake, "removed_nodes", "source/effects") == dead | {"unused"}
    assert "with a control edge" in graphlake("explain", "source/effects", "first", "--lake", lake).output
    assert "side effect" in graphlake("explain", "source/effects", "printed", "--lake", lake).output
    graphlake("export", tmp_path / "out", "--pruned", "--lake", lake, "--workers", 1)
    exported = np.load(tmp_path / "out/npz/xla/programs/none/source/effects.npz")
    assert (len(exported["node_opcode"]), exported["node_config_ids"].tolist()) == (8, [])

    (tmp_path / "source/effects.pb").rename(tmp_path / "elsewhere")
    graphlake("forget", tmp_path / "source", "--lake", lake)
    build(None, lake, **KEEP)
    assert names_in(lake, "removed_nodes", "source/effects") == dead


def test_a_program_has_the_tables_of_a_graph_without_configs(tmp_path):
    write_sample(tmp_path / "model")
    build(tmp_path / "model", lake := tmp_path / "lake")
    filled = {each.name for each in STAGES.public_tables if len(table(lake, each.name))}
    assert filled == {
        *("graphs", "nodes", "edges", "instructions", "operands", "pruned_nodes", "pruned_edges", "removed_nodes"),
        *("tensors", "feature_stats", "opcode_stats", "commands", "buffers", "buffer_accesses", "graph_memory"),
        *("costs", "graph_costs"),
    }
    assert table(lake, "graphs")["collection", "split", "graph_id", "num_configs"].rows() == [
        ("xla-programs", "none", "model/mlp", 0)
    ]
    [graph] = Lake(lake).dataset("xla-programs", "none")
    assert graph.node_ids.tolist() == table(lake, "pruned_nodes")["node_id"].to_list()
    assert build(None, lake).executed == {}

    graphlake("export", tmp_path / "out", "--lake", lake, "--workers", 1)
    assert "program's export" in build([tmp_path / "model", tmp_path / "out"], lake).warnings[0]
    assert rejected(lake) == {}


@pytest.fixture
def mixed(demo_source, tmp_path):
    """Protos with runs beside `.npz` files, in buckets that they share."""
    source = shutil.copytree(demo_source / "npz/tile/xla/train", tmp_path / "source")
    shutil.copy(min((demo_source / "npz/layout/xla/default/train").iterdir()), source / "arrays.npz")
    for number in range(12):
        written(source / f"kernels{number}.pb", tile_tuning(1, 2, 3))
    written(source / "tuned.pb", layout_tuning())
    return source


@pytest.mark.integration
def test_protos_share_collections_with_npz_files(mixed, tmp_path):
    build(mixed, lake := tmp_path / "lake")
    modules = {f"kernels{number}/{fingerprint:016x}" for number in range(12) for fingerprint in (1, 2, 3)} | {"tuned"}
    assert set(graph_ids(lake)) == modules | {path.stem for path in mixed.glob("*.npz")}
    assert set(graph_ids(lake, "instructions")) == modules
    files = pl.read_parquet(lake / "graphs/collection=tile-custom", include_file_paths="file")
    assert files.group_by("file").agg(pl.col("source_path").str.ends_with(".pb").n_unique())["source_path"].max() == 2
    assert graphlake("verify", "--lake", lake, "--workers", 1).output.endswith("No problems.\n")
    assert Lake(lake).dataset("tile-custom", "train")["kernels3/0000000000000002"].num_configs == 2

    graphlake("export", tmp_path / "out", "--lake", lake, "--workers", 1)
    build(tmp_path / "out", again := tmp_path / "again")
    assert graph_ids(again) == sorted(each.replace("/", "-") for each in graph_ids(lake))


@pytest.mark.integration
def test_a_proto_that_turns_bad_keeps_its_rows(mixed, tmp_path):
    build(mixed, lake := tmp_path / "lake")
    before = shutil.copytree(lake, tmp_path / "before")
    for name in ("kernels0.pb", "tuned.pb"):
        (mixed / name).write_bytes((mixed / name).read_bytes()[:-3])
    build(mixed, lake)
    assert rejected(lake).keys() == {"kernels0.pb", "tuned.pb"}
    for name in ("graphs", "instructions", "tile_configs", "pruned_nodes"):
        assert table(lake, name).equals(table(before, name))
    for name in ("kernels0.pb", "tuned.pb"):
        (mixed / name).unlink()
    build(mixed, lake, allow_delete=True)
    build(mixed, tmp_path / "fresh")
    assert_same_tables(lake, tmp_path / "fresh")


def test_each_graph_keeps_its_configs_when_a_shared_shard_has_several_row_groups(mixed, tmp_path, monkeypatch):
    def runtimes(lake):
        build(mixed, lake, only=["tile-custom"], stages=only_stages("ingest", "xla_ingest"))
        return {
            graph.graph_id: graph.runtime_ns.tolist()
            for graph in Lake(lake).dataset("tile-custom", "train", view="full")
        }

    monkeypatch.setitem(tpugraphs_format._TILE_BUCKETS, "train", 1)
    (mixed / "kernels0.pb").rename(mixed / "zz.pb")
    expected = runtimes(tmp_path / "one group")
    monkeypatch.setattr(hlo_rows, "ROW_GROUP_ROWS", 1)
    assert runtimes(tmp_path / "many groups") == expected


def test_several_modules_with_layout_runs_are_refused(tmp_path):
    several = type(tile_tuning())(modules=[layout_tuning(fingerprint=number) for number in (1, 2)])
    written(tmp_path / "source/several.pb", several)
    build(tmp_path / "source", tmp_path / "lake")
    assert "layout runs of 2 modules" in rejected(tmp_path / "lake")["several.pb"]


@pytest.mark.integration
def test_a_new_guest_makes_its_host_read_nothing_again(demo_source, tmp_path):
    build(demo_source / "npz/tile", tmp_path, stages=type(STAGES)([TPUGRAPHS]))
    before = parquet_files(tmp_path)
    assert ("tile-xla", "ingest") not in build(None, tmp_path).executed
    assert before.items() <= parquet_files(tmp_path).items()
    assert Lake(tmp_path).table("instructions").collect().is_empty()
    assert build(None, tmp_path, stages=type(STAGES)(STAGES.stages)).executed == {}


@pytest.mark.parametrize(("name", "check"), [("instructions", "cover_nodes"), ("operands", "match_edges")])
@pytest.mark.integration
def test_lost_rows_fail_a_check_in_a_hosts_collection_too(tmp_path, monkeypatch, name, check):
    written(tmp_path / "source/tuned.pb", layout_tuning())
    spoil(monkeypatch, name, lambda rows: rows.head(0))
    assert check in graphlake("run", tmp_path / "source", "--lake", tmp_path / "lake", "--workers", 1).output


@pytest.mark.integration
def test_the_page_with_real_jax(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [script], consoles, [query] = (blocks("docs/xla.md", language) for language in ("python", "console", "sql"))
    Path("train.py").write_text(script)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(CHECKOUT)}
    subprocess.run([sys.executable, "train.py"], env=environment, check=True)
    for command, *expected in (part.splitlines() for part in "".join(consoles).split("$ graphlake ")[1:]):
        result = graphlake(*command.split())
        printed = [line.split() for line in result.output.replace(f"{tmp_path}/", "").splitlines()]
        assert result.exit_code == 0
        assert [line for line in expected if line != "…" and line.split() not in printed] == []
    assert "gelu" in script.splitlines()[7]
    unused = "xla-programs/none/model/written", "step.1", "parameter", None, None, "unused_input"
    assert unused in duckdb.sql(query).fetchall()
