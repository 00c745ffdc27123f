"""The reference files from GPUs, TPUs and Neuron, for what is inside a file. Each is run on a new lake."""

import pytest

from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.xla.contents import graphs_in
from tests.lakes import build, graph_ids, only_stages, rejected, table
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import module_in, source_file

pytestmark = needs_reference_data

CASES, REAL = DATA / "accelerators/cases", DATA / "accelerators/real"


@pytest.fixture
def lake_of(tmp_path):
    def run(source):
        build(source, tmp_path / "lake", stages=only_stages("xla_ingest", "rejections"))
        return tmp_path / "lake"

    return run


def test_profiler_trace(lake_of):
    assert graph_ids(lake_of(CASES / "profiler-trace")) == ["run/host.xplane/jit__lambda(0)"]


def test_a_module_of_a_real_trace_is_the_one_that_was_cut_from_it():
    graphs, warnings = graphs_in(source_file(REAL / "934987a2fc2f.xplane.pb", "a"), XLA_PROGRAMS)
    assert (len(graphs), warnings) == (9, [])
    [traced] = (graph.module for graph in graphs if graph.graph_id == "a/jit_loss_fn(17)")
    assert traced.proto == module_in(REAL / "jit_loss_fn(17).hlo_proto.pb").proto
    assert sum(each.size for each in traced.buffer_assignment.allocations if not each.is_thread_local) == 520_619_876


def test_unoptimized_snapshot(lake_of):
    lake = lake_of([CASES / "unoptimized-snapshot", CASES / "profiler-trace"])
    assert (len(graph_ids(lake)), rejected(lake)) == (1, {})


@pytest.mark.integration
@pytest.mark.parametrize(
    ("case", "nodes"), [("torch-xla-graph-log", [2, 2]), ("text-without-header", [2]), ("neuron-api-version", [2])]
)
def test_texts_as_people_have_them(lake_of, case, nodes):
    lake = lake_of(CASES / case)
    assert (table(lake, "graphs")["num_nodes"].to_list(), rejected(lake)) == (nodes, {})


@pytest.mark.integration
def test_no_source_lines(lake_of):
    rows = table(lake_of(CASES / "no-source-lines"), "instructions")
    assert rows.select("source_file", "source_line").rows() == [(None, None)] * 4


@pytest.mark.integration
def test_symbolic_export(lake_of):
    [cause] = rejected(lake_of(CASES / "symbolic-export")).values()
    assert cause.startswith("its shapes are symbolic")
    assert "Export it with fixed shapes" in cause


@pytest.mark.integration
def test_every_real_file_is_published(lake_of):
    lake = lake_of(REAL)
    published = {path.rpartition("/")[2] for path in table(lake, "graphs")["source_path"]}
    assert (published, rejected(lake)) == ({path.name for path in REAL.iterdir()}, {})
