import functools
import importlib.util

import dagster as dg
import polars as pl
import pytest

from graphlake import Lake
from graphlake.errors import GraphlakeError
from graphlake.pipelines.definitions import defs
from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import STAGES, build, parquet_files, save, spoil, table
from tests.pipelines.deployment import COLLECTIONS, TABLES, Deployment

LINEAGE = {
    "tpugraphs_files nnet3_files xla_files pytorch_files onnx_files": ("sources", ""),
    "graphs edges instructions operands tensors": ("ingest", "onnx_files pytorch_files tpugraphs_files xla_files"),
    "nodes": ("ingest", "tpugraphs_files xla_files"),
    "tile_configs layout_configs layout_choices": ("ingest", "tpugraphs_files"),
    "assumed_sizes": ("ingest", "onnx_files pytorch_files"),
    "rejected_files": ("ingest", "graphs nnet3_files nnet3_graphs onnx_files pytorch_files tpugraphs_files xla_files"),
    "pruned_nodes pruned_edges removed_nodes": ("pruning", "edges graphs instructions layout_choices nodes"),
    "feature_stats opcode_stats": (
        "statistics",
        "graphs instructions layout_choices nodes pruned_nodes removed_nodes tile_configs",
    ),
    "runtime_stats": ("statistics", "graphs layout_configs tile_configs"),
    "layout_features": ("statistics", "graphs layout_choices nodes"),
    "nnet3_graphs nnet3_nodes nnet3_edges": ("nnet3", "nnet3_files"),
    "nnet3_pruned_nodes nnet3_pruned_edges nnet3_removed_nodes": ("nnet3", "nnet3_edges nnet3_graphs nnet3_nodes"),
    "commands buffers buffer_accesses graph_memory": (
        "analysis",
        "edges graphs instructions nnet3_graphs operands pruned_edges pruned_nodes removed_nodes tensors",
    ),
    "costs graph_costs": ("analysis", "graphs removed_nodes"),
    "focus_stats normalizers": ("training", "commands edges feature_stats graphs layout_choices nodes removed_nodes"),
    "graph_quality": (
        "training",
        "feature_stats graphs layout_configs opcode_stats pruned_edges pruned_nodes runtime_stats tile_configs",
    ),
    "folds": ("training", "graphs layout_configs pruned_edges pruned_nodes tile_configs"),
    "ranker": ("training", "layout_configs normalizers tile_configs"),
}


def test_steps_are_named_after_their_stages():
    steps = "ingest rejections prune nnet3_ingest nnet3_prune memory costs statistics "
    steps += "runtimes layout_features normalizers quality folds"
    assert {node.name for node in defs.resolve_job_def("build_lake").nodes} == set(steps.split())


def test_the_asset_graph():
    specs = defs.resolve_all_asset_specs()
    found = {s.key.path[0]: (s.group_name, " ".join(sorted(dep.asset_key.path[0] for dep in s.deps))) for s in specs}
    assert found == {name: place for names, place in LINEAGE.items() for name in names.split()}
    assert all(spec.description and spec.kinds for spec in specs)
    dg.Definitions.validate_loadable(defs)


def column_origins():
    """For each asset's column that has a lineage, the columns that it comes from."""
    return {
        (spec.key.path[0], column): {(dep.asset_key.path[0], dep.column_name) for dep in deps}
        for spec in defs.resolve_all_asset_specs()
        if (lineage := spec.metadata.get("dagster/column_lineage"))
        for column, deps in lineage.deps_by_column.items()
    }


def test_column_lineage_names_columns_of_direct_dependencies():
    origins, specs = column_origins(), {spec.key.path[0]: spec for spec in defs.resolve_all_asset_specs()}
    assert origins["pruned_nodes", "is_stable"] == {("nodes", "is_stable")}
    assert origins["removed_nodes", "opcode_name"] == {("nodes", "opcode_name"), ("instructions", "operation")}
    assert origins["buffers", "graph_key"] == {("graphs", "graph_key"), ("nnet3_graphs", "graph_key")}
    assert not origins.keys() & {("pruned_nodes", "pruned_id"), ("opcode_stats", "num_nodes"), ("nodes", "graph_id")}
    for (name, column), found in origins.items():
        assert {origin for origin, _ in found} <= {dep.asset_key.path[0] for dep in specs[name].deps}
        for table_name, its_column in {(name, column), *found}:
            assert its_column in [each.name for each in specs[table_name].metadata["dagster/column_schema"].columns]


def test_a_column_that_is_said_to_be_carried_over_has_only_values_of_its_origins(demo_lake):
    rows = functools.cache(functools.partial(table, demo_lake))
    for (name, column), found in column_origins().items():
        assert set(rows(name)[column]) <= {value for each, its in found for value in rows(each)[its]}, (name, column)


@pytest.fixture
def materialize(site):
    save(site.source / "*a* | <b>.npz", layout_graph(1))
    return site.materialize


def reported(result):
    return {(event.asset_key.path[0], event.partition) for event in result.get_asset_materialization_events()}


def test_the_job_reports_what_is_in_the_tables(materialize, tmp_path):
    (tmp_path / "source/bad.npz").write_text("bad")
    save(tmp_path / "source/valid/other.npz", layout_graph(2))
    result = materialize()
    events = {event.asset_key.path[0]: event.materialization for event in result.get_asset_materialization_events()}
    assert events.keys() == {declared.name for declared in STAGES.tables if not declared.internal}
    for name, event in events.items():
        assert event.metadata["dagster/row_count"].value == len(table(tmp_path / "lake", name))
        files = (tmp_path / "lake" / name).rglob("*.parquet")
        assert event.metadata["size_bytes"].value == sum(path.stat().st_size for path in files)
        columns = event.metadata["dagster/column_schema"].schema.columns
        assert [column.name for column in columns] == table(tmp_path / "lake", name).columns[:-2]
        assert all(column.description for column in columns)
    assert '"graphs.layout-custom"' in (tmp_path / "lake/README.md").read_text()
    assert r"| \*a\* \| \<b\> |" in events["graphs"].metadata["sample"].value
    assert events["removed_nodes"].metadata["removed_by_reason"].value.startswith("![Nodes removed")
    assert events["nodes"].metadata["largest_graphs"].value.startswith("![Nodes of")
    assert events["feature_stats"].metadata["feature_shifts"].value.startswith("![Shift between")

    [failed] = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert (failed.asset_key.path, failed.severity) == (["rejected_files"], dg.AssetCheckSeverity.WARN)
    assert failed.metadata["first_finding"].value.startswith(f"{tmp_path}/source/bad.npz: it is not a zip file")


def test_a_failed_check_names_the_graph_and_stops_the_run(materialize, monkeypatch):
    spoil(monkeypatch, "edges", lambda rows: rows.with_columns(producer=pl.lit(999)))
    result = materialize("edges", "pruned_edges", raise_on_error=False)
    [failed] = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert "*a* | <b> (train): edge 0 joins 2 and 999" in failed.metadata["first_finding"].value
    assert not result.success
    assert not result.get_asset_materialization_events()


@pytest.mark.integration
def test_one_asset_alone_needs_its_upstream(materialize):
    materialize("nodes")
    with pytest.raises(GraphlakeError, match="materialize pruned_nodes, pruned_edges, removed_nodes first"):
        materialize("feature_stats")
    materialize("pruned_nodes")
    assert {name for name, _ in reported(materialize("feature_stats"))} == {"feature_stats", "opcode_stats"}


@pytest.mark.integration
def test_whatever_changes_gets_its_event(site, materialize):
    materialize("nodes")
    save(site.source / "more.npz", layout_graph(2))
    assert {name for name, _ in reported(materialize("nodes"))} == {
        t.name for t in STAGES.named("ingest").public_tables
    }
    assert site.latest("graphs")["dagster/partition_row_count"] == 2
    assert reported(materialize("nodes")) == {("nodes", "layout-custom")}


@pytest.mark.integration
def test_folds_follow_their_related_collection(site):
    default, random = "layout-xla-default", "layout-xla-random"
    graph = defs.resolve_asset_graph()
    parents = graph.get_parent_partition_keys_for_child(default, dg.AssetKey("pruned_nodes"), dg.AssetKey("folds"))
    assert set(parents.partitions_subset.get_partition_keys()) == {default, random}

    save(site.source / "layout/xla/default/train/z.npz", layout_graph(1))
    site.materialize(partition=default)
    save(site.source / "layout/xla/random/train/a.npz", layout_graph(1))
    assert ("folds", default) in reported(site.materialize(partition=random))
    assert table(site.lake, "folds")["fold_group"].to_list() == ["a", "a"]


@pytest.mark.integration
def test_a_new_instance_learns_of_the_lake_and_a_changed_file_shows_as_stale(site, monkeypatch):
    site.drop("a.npz", layout_graph(1))
    site.drop("layout/nlp/random/train/b.npz", layout_graph(2))
    build(site.source, site.lake)
    with monkeypatch.context() as hurried:
        hurried.setattr("graphlake.pipelines.automation._REPORTING_SECONDS", -1)
        site.sense()
    assert len(site.not_fresh()) == len(TABLES) * len(COLLECTIONS)
    assert site.sense() == "Every collection is up to date."
    assert site.not_fresh() == {}

    site.drop("a.npz", layout_graph(3))
    assert site.sense() == ["layout-custom"]
    stale = site.not_fresh()
    assert stale["nodes", "layout-custom"] == "STALE"
    assert {collection for _, collection in stale} == {"layout-custom"}
    site.materialize()
    assert site.not_fresh() == {}

    site.drop("a.npz", layout_graph(4))
    build(site.source, site.lake)  # As a command does, which keeps a history of its own.
    site.sense()
    assert site.not_fresh() == {}
    assert site.latest("nodes")["dagster/partition_row_count"] == len(layout_graph(4)["node_opcode"])


def test_observing_without_a_partition(site):
    site.drop("a.npz", layout_graph(1))
    job = site.definitions.resolve_implicit_global_asset_job_def()
    for partition in (None, "layout-custom"):
        job.execute_in_process(None, site.instance, partition, asset_selection=[dg.AssetKey("tpugraphs_files")])
        assert site.latest("tpugraphs_files")["size_bytes"] == (site.source / "a.npz").stat().st_size


@pytest.mark.integration
def test_executing_checks_runs_them_and_builds_nothing(site, materialize, monkeypatch):
    materialize("edges")
    save(site.source / "later.npz", layout_graph(2))
    checks = {dg.AssetCheckKey(dg.AssetKey("edges"), name) for name in ("unique_key", "point_at_nodes")}
    job = site.definitions.resolve_job_def("build_lake").get_subset(asset_selection=set(), asset_check_selection=checks)

    def failures():
        before, result = parquet_files(site.lake), job.execute_in_process(instance=site.instance, raise_on_error=False)
        evaluations = result.get_asset_check_evaluations()
        assert parquet_files(site.lake) == before
        assert {each.partition for each in evaluations} == {None, *COLLECTIONS}
        assert result.success == all(each.passed for each in evaluations)
        return {(each.check_name, each.partition): each.description for each in evaluations if not each.passed}

    assert failures() == {}
    monkeypatch.setattr("graphlake.ir.checks.first_faults", lambda rows, _: rows.slice(0, 1).to_pylist())
    assert failures().keys() == {("point_at_nodes", None), ("point_at_nodes", "layout-custom")}
    next(site.lake.glob("edges/*/*/*.parquet")).write_text("damaged")
    assert ".parquet is damaged" in failures()["unique_key", "layout-custom"]


@pytest.mark.integration
def test_findings_can_be_copied_and_say_how_many_more(site):
    save(site.source / "train/good.npz", layout_graph(1) | {"edge_index": []})
    for number in range(57):
        (site.source / f"bad_```{number:02}.npz").write_text("bad")
    found = {each.check_name: each.description for each in site.materialize().get_asset_check_evaluations()}
    lines = found["is_empty"].splitlines()
    assert lines[:2] == ["57 findings:", ""]
    assert lines[2].startswith(f"    • {site.source}/bad_```00.npz: it is not a zip file")
    assert lines[52:] == ["    and 7 more; the table rejected_files has all"]
    assert found["sound_structure"].startswith("1 finding:\n\n    • train/good: not pruned")
    assert "`" not in found["sound_structure"]


@pytest.mark.parametrize(
    ("partition", "reason"),
    [("kaldi-nnet3", "no configs to rank"), ("tile-xla", "no train split"), ("layout-custom", "the 'torch' extra")],
)
def test_the_ranker_skips_with_the_reason(site, materialize, monkeypatch, partition, reason):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find_spec(name, *rest)
    )
    materialize("graphs")
    result = materialize(partition=partition, job="train_ranker")
    [observation] = result.asset_observations_for_node("ranker")
    assert reason in observation.metadata["skipped"].value
    assert not reported(result)
    materialize(partition=partition, job="train_ranker", tags={"dagster/backfill": "b"})
    assert reason in site.latest("ranker", partition)["skipped"]


SHARING_FORMATS = """
from dataclasses import replace

from graphlake.sources.finder import Finder
from tests.engine.toy_format import SIZES, TOY, TOY_EDGES, TOY_GRAPHS, ToyReader

OWN_GRAPHS = replace(TOY_GRAPHS, name="own_graphs")


class OwnReader(ToyReader):
    def read(self, source):
        self.task.output.write(OWN_GRAPHS, {"graph_id": [source.graph_id], "source_path": [source.path]})
        return super().read(source)


def sharing(name, **changes):
    collections, finder = {f"{name}-programs": ("programs",)}, Finder(f"{name}-programs", (f".{name}",))
    return replace(TOY, name=name, source=f"{name}_files", collections=collections, finder=finder, **changes)


ALL = sharing("all")
SOME = sharing("some", writes=(OWN_GRAPHS, TOY_GRAPHS, TOY_EDGES), reader=OwnReader)
"""


@pytest.mark.integration
def test_formats_that_share_tables_get_lineage_and_runs(tmp_path, instance):
    (tmp_path / "sharing.py").write_text(SHARING_FORMATS)
    site = Deployment(tmp_path, instance, plugins=[str(tmp_path / "sharing.py")], settle_seconds=0)
    graph = site.definitions.resolve_asset_graph()
    parents = {key.path[0]: {each.path[0] for each in graph.get(key).parent_keys} for key in graph.get_all_asset_keys()}
    assert parents["toy_edges"] == {"toy_files", "all_files", "some_files"}
    assert (parents["own_graphs"], parents["toy_sizes"]) == ({"some_files"}, {"toy_graphs", "toy_edges"})

    site.source.mkdir()
    for name in ("a.all", "b.some"):
        (site.source / name).write_text("x y\ny z\n")
    assert site.sense() == ["all-programs", "some-programs"]
    site.launch()
    assert site.sense() == "Every collection is up to date."
    sizes = Lake(site.lake).table("toy_sizes").select("collection", "edges").collect()
    assert sorted(sizes.rows()) == [("all-programs", 2), ("some-programs", 2)]
    assert site.latest("own_graphs", "some-programs")["dagster/row_count"] == 1
    assert "no_input" in site.latest("own_graphs", "all-programs")
    assert site.not_fresh() == {}
    skipped = site.materialize(partition="all-programs", job="train_ranker").asset_observations_for_node("ranker")
    assert "no configs to rank" in skipped[0].metadata["skipped"].value
