"""A dump gives each module as it was written and as it was compiled, whatever else the compiler wrote on the way."""

import pytest

from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.settings import Source
from graphlake.sources.scan import scan_sources
from graphlake.xla import finding
from graphlake.xla.finding import XlaFinder
from tests.lakes import build, graph_ids, only_stages
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import small_proto, written

INGEST = only_stages("ingest", "nnet3_ingest", "xla_ingest", "rejections")
HLO = b"HloModule m\n\nENTRY main {\n  ROOT x = f32[] parameter(0)\n}\n"
FIRST = "before_optimizations"
TPU_STAGES = [
    "0000.simplification-1.after_pipeline-start.before_cse",
    "0009.tpu-tiling-rewriter.before_tiling_rewriter",
    "0010.copy-insertion.after_adding_special-case_copies",
    "after_optimizations_before_buffer_assignment",
    "after_optimizations_after_buffer_assignment",
    "after_codegen",
]


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump"


def write(dump, module, *stages, content=HLO, suffix=".txt"):
    for stage in stages:
        written(dump / f"{module}.{stage}{suffix}", content)


def found_in(dump, *inner):
    sources = [Source(str(path), "train") for path in (dump, *inner)]
    scan = scan_sources(LakeFolder.at(dump.parent / "lake"), sources, [XlaFinder()], 0)
    assert scan.warnings == []
    return {file.graph_id.rpartition("/")[2] for file in scan.files[XLA_PROGRAMS]}


@pytest.mark.parametrize("module", ["module_0001.jit_f", "module_0001.SyncTensorsGraph.1234.cl_77"])
@pytest.mark.parametrize("target", ["", "cpu_", "sm_8.0_gpu_", "sm_9.0a_gpu_", "gfx942_gpu_"])
def test_a_compiled_module_has_two_graphs(dump, module, target):
    write(dump, module, FIRST, *TPU_STAGES, "after_spmd_partitioner", f"{target}after_optimizations")
    write(dump, module, "thunk_sequence", "hlo_module_config", "after_optimizations-buffer-assignment")
    assert found_in(dump) == {f"{module}.{FIRST}", f"{module}.{target}after_optimizations"}


@pytest.mark.parametrize("count", range(1, len(TPU_STAGES) + 1))
def test_a_module_that_was_not_finished_gives_its_latest_stage(dump, count):
    write(dump, "module_0001.jit_f", FIRST, *TPU_STAGES[:count])
    write(dump, "module_0002.jit_f", FIRST, "after_optimizations")
    assert {name for name in found_in(dump) if "0001" in name[:11]} == {
        f"module_0001.jit_f.{stage}" for stage in (FIRST, TPU_STAGES[count - 1])
    }


def test_an_empty_stage_does_not_hide_the_one_before(dump):
    write(dump, "module_0001.jit_f", TPU_STAGES[0])
    write(dump, "module_0001.jit_f", TPU_STAGES[1], content=b"")
    assert found_in(dump) == {f"module_0001.jit_f.{TPU_STAGES[0]}"}


def test_a_module_that_gets_a_new_number_halfway_is_one_module(dump):
    write(dump, "module_0008.jit_f", FIRST, *TPU_STAGES[:3])
    write(dump, "module_0010.jit_f", TPU_STAGES[0])
    assert found_in(dump) == {f"module_0008.jit_f.{FIRST}", f"module_0010.jit_f.{TPU_STAGES[0]}"}
    write(dump, "module_0010.jit_f", "after_optimizations")
    assert found_in(dump) == {f"module_0008.jit_f.{FIRST}", "module_0010.jit_f.after_optimizations"}


def test_a_file_that_is_itself_a_source_gives_a_graph_and_changes_no_other(dump):
    write(dump, "module_0001.jit_f", *TPU_STAGES, "after_optimizations")
    stage, final = (dump / f"module_0001.jit_f.{name}.txt" for name in (TPU_STAGES[0], "after_optimizations"))
    assert found_in(stage) == {stage.stem}
    assert found_in(dump, stage, final) == {stage.stem, final.stem}


def test_the_rows_of_stages_go_and_are_not_missed(dump, tmp_path, monkeypatch):
    write(dump, "module_0001.f", *TPU_STAGES[-2:], "after_optimizations", content=small_proto(), suffix=".hlo.pb")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(finding, "replaced_stages", lambda stems: {})
        build(dump, lake := tmp_path / "lake", stages=INGEST)
    assert len(graph_ids(lake)) == 3
    assert build(dump, lake, stages=INGEST).warnings == []
    assert graph_ids(lake) == ["dump/module_0001.f.after_optimizations"]


@needs_reference_data
def test_an_unoptimized_snapshot_is_passed_over(dump):
    [snapshot] = (DATA / "accelerators/cases/unoptimized-snapshot").iterdir()
    written(dump / snapshot.name, snapshot.read_bytes())
    written(dump / "step.pb", small_proto())
    assert found_in(dump) == {"step"}
