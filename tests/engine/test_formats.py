"""A format that changes no file of the package gets all that the built-in ones have."""

import shutil
import tarfile
from dataclasses import replace

import pytest

from graphlake import GraphlakeError, Lake
from graphlake.pipelines.definitions import LakeResource, definitions_for
from graphlake.registry import load_registry
from graphlake.tpugraphs.synthetic import tile_graph
from tests.engine import toy_format
from tests.lakes import build, graphlake, rejected, save

WITH_TOYS = load_registry([toy_format])


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "chain.toy").write_text("a b\nb c\n")
    (folder / "pair.toy").write_text("x y\n")
    with tarfile.open(folder / "more.tar", "w") as archive:
        archive.add(folder / "pair.toy", "inside/packed.TOY")
    return folder


def sizes(lake):
    return dict(Lake(lake).table("toy_sizes").select("graph_id", "edges").collect().rows())


def command(tmp_path, *arguments):
    return graphlake(*arguments, "--lake", tmp_path / "lake", "--workers", 1, "--plugin", "tests.engine.toy_format")


@pytest.mark.integration
def test_the_commands_take_it_beside_a_built_in_one(source, tmp_path):
    save(source / "kernel.npz", tile_graph(1))
    result = command(tmp_path, "run", source)
    assert (result.exit_code, "holds 4 files" in result.output) == (0, True)
    assert sizes(tmp_path / "lake") == {"chain": 2, "packed": 1, "pair": 1}
    assert Lake(tmp_path / "lake").table("pruned_nodes").collect()["graph_id"].unique().to_list() == ["kernel"]
    assert "compared 4 graphs" in command(tmp_path, "verify").output

    assert not build(None, tmp_path / "lake").executed
    without_plugin = graphlake("verify", "--lake", tmp_path / "lake", "--workers", 1)
    assert (without_plugin.exit_code, "the plugin of its format is not loaded" in without_plugin.output) == (1, True)
    assert command(tmp_path, "verify").exit_code == 0
    assert len(sizes(tmp_path / "lake")) == 3


def test_it_is_incremental_and_loses_nothing(source, tmp_path):
    build(source, lake := tmp_path / "lake", stages=WITH_TOYS)
    (source / "chain.toy").write_text("a b\nb c\nc d\n")
    (source / "pair.toy").write_text("broken")
    executed = build(source, lake, stages=WITH_TOYS).executed
    assert executed == {("toys", "toy"): 2, ("toys", "rejections"): 1, ("toys", "toy_sizes"): 1}
    assert rejected(lake) == {"pair.toy": "a line is not two names"}
    shutil.rmtree(source)
    shutil.rmtree(lake / "_graphlake/manifests")
    build(None, lake, stages=WITH_TOYS)
    assert sizes(lake) == {"chain": 3, "packed": 1, "pair": 1}


def test_verify_compares_its_content(source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        honest = type(toy_format.TOY_EDGES).from_records
        patch.setattr(type(toy_format.TOY_EDGES), "from_records", lambda table, rows: honest(table, rows)[:1])
        build(source, tmp_path / "lake", stages=WITH_TOYS)
    assert f"1 problem:\n  {source}/chain.toy: toy_edges differs" in command(tmp_path, "verify").output
    build(None, tmp_path / "lake", stages=WITH_TOYS)
    assert sizes(tmp_path / "lake")["chain"] == 2


def test_it_is_in_the_lineage():
    specs = definitions_for(LakeResource(path="lake"), plugins=[toy_format]).resolve_all_asset_specs()
    deps = {spec.key.path[0]: sorted(dep.asset_key.path[0] for dep in spec.deps) for spec in specs}
    assert (deps["toy_edges"], deps["toy_sizes"]) == (["toy_files"], ["toy_edges", "toy_graphs"])
    assert "toy_graphs" in deps["rejected_files"]
    assert all("toys" in spec.partitions_def.get_partition_keys() for spec in specs if spec.partitions_def)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (replace(toy_format.TOY, collections={"tile-xla": ()}), "collection name 'tile-xla' is taken"),
        (replace(toy_format.TOY, name="ingest"), "stage name 'ingest' is taken"),
        (toy_format.SIZES, "reads toy_graphs, which no stage writes"),
    ],
)
def test_what_does_not_fit_is_refused(stage, message):
    with pytest.raises(GraphlakeError, match=message):
        load_registry([stage])
