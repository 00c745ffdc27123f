import json
import re
import shutil

import numpy as np
import pytest

from graphlake import GraphlakeError, Lake
from graphlake.graph.drawing import Look, as_svg
from graphlake.hlo import rows as hlo_rows
from graphlake.report import memory_section, node_drawings
from graphlake.report.page import as_html
from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.xla.drafting import ModuleDraft
from tests.lakes import STAGES, build, graphlake, save, table
from tests.reference import DATA, needs_reference_data
from tests.report.pages import MARKUP, page_of, records, titled, titles
from tests.tpugraphs.programs import Node, layout_file
from tests.xla.modules import VECTOR, written


def lake_of(tmp_path, arrays):
    save(tmp_path / "source/a.npz", arrays)
    build(tmp_path / "source", tmp_path / "lake")
    return tmp_path / "lake"


def drawings(page, section, canvas):
    return titled(titled(page.sections, section).canvases, canvas).drawings


def test_the_focus_view_is_the_readers(mixed_lake):
    graph = Lake(mixed_lake).dataset("layout-xla-random", "train", view="focus")["plain"]
    parts = drawings(page_of(mixed_lake, "plain"), "Focus view", "All configurable nodes and their neighbours")
    assert {box.id for part in parts for box in part.boxes} == set(graph.node_ids)
    edges = set(map(tuple, graph.node_ids[graph.edge_index].tolist()))
    assert {(arrow.head, arrow.tail) for part in parts for arrow in part.arrows} == edges


def test_slot_effects_agree_with_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr(hlo_rows, "CHOICES_PER_BATCH", 100)
    arrays = layout_graph(0)
    features, runtimes = arrays["node_config_feat"], arrays["config_runtime"]
    runtimes[features[:, 2, 0] == 0] *= 5
    runtimes[::7] = 0
    section = titled(page_of(lake_of(tmp_path, arrays), "a").sections, "Slots that matter")
    listed, logs = records(section.sheets[0]), np.log(runtimes[runtimes > 0])
    assert listed[0]["Slot"] == 2
    assert section.charts[0].figure["layout"]["yaxis"]["ticktext"][0].startswith("slot 2:")
    assert arrays["node_config_ids"][2] in [box.id for box in section.canvases[0].drawings[0].boxes]
    for slot in {row["Slot"] for row in listed}:
        choice = np.unique(features[runtimes > 0, slot], axis=0, return_inverse=True)[1].ravel()
        effects = np.bincount(choice, logs) / np.bincount(choice) - logs.mean()
        shown = [row for row in listed if row["Slot"] == slot]
        assert [row["Runtime"] for row in shown] == pytest.approx(np.expm1(np.sort(effects)))
        assert sorted(row["Configs"] for row in shown) == sorted(np.bincount(choice))
        residual = (logs - effects[choice]).var(ddof=len(effects))
        assert shown[0]["Variance explained"] == pytest.approx(1 - residual / logs.var(ddof=1))


def test_without_runtimes_nothing_is_ranked(tmp_path):
    arrays = layout_graph(0)
    arrays["config_runtime"][:] = 0
    page = page_of(lake_of(tmp_path, arrays), "a")
    assert "Runtimes" not in titles(page.summary.charts)
    assert "Slots that matter" not in titles(page.sections)


def test_only_the_slots_that_explain_something_matter_and_all_parts_show_the_same(tmp_path):
    arrays, rng = layout_graph(0, 400), np.random.default_rng(0)
    features = arrays["node_config_feat"]
    arrays["config_runtime"] = runtimes = rng.integers(10**6, 2 * 10**6, 400)
    section = titled(page_of(lake_of(tmp_path, arrays), "a").sections, "Slots that matter")
    assert "No slot's layout explains" in section.notes[0]
    assert section.charts == section.canvases == section.sheets == []

    features[:, 4] = features[:, 1]
    runtimes[(features[:, 1] == features[0, 1]).all(axis=1)] *= 9
    runtimes[(features[:, 3] == features[0, 3]).all(axis=1)] *= 3
    section = titled(page_of(lake_of(tmp_path, arrays), "a").sections, "Slots that matter")
    plotted = [label.partition(":")[0] for label in section.charts[0].figure["layout"]["yaxis"]["ticktext"]]
    listed = dict.fromkeys((row["Slot"], row["Changes with slots"]) for row in records(section.sheets[0]))
    assert plotted == titles(section.canvases[0].drawings) == ["slot 1", "slot 3"]
    assert list(listed) == [(1, "4"), (3, "")]


@pytest.mark.integration
def test_a_tile_graph_among_the_others_of_its_shard(mixed_lake, mixed_source):
    for name in (f"kernel{seed}" for seed in range(14)):
        source, page = np.load(mixed_source / f"tile/xla/train/{name}.npz"), page_of(mixed_lake, name)
        costs = np.sort(source["config_runtime"] / source["config_runtime_normalizers"])
        assert titled(page.summary.charts, "Runtimes").figure["data"][0]["y"] == pytest.approx(costs)
        assert page.summary.facts["Nodes"] == str(len(source["node_opcode"]))
        removed = ["Removed by pruning"] if page.summary.facts["Removed by pruning"] != "0" else []
        assert titles(page.sections) == [*removed, "Computations", "Memory"]


def test_a_program_has_names_and_source_lines(mixed_lake):
    page = page_of(mixed_lake, "xla/program")
    [calls] = drawings(page, "Computations", "Calls")
    assert [box.lines for box in calls.boxes] == [("main", "5 nodes"), ("called", "called by call", "2 nodes")]
    assert [(arrow.tail, arrow.head) for arrow in calls.arrows] == [(0, 1)]
    totals = titled(titled(page.sections, "Memory").sheets, "The peak, by source line")
    assert [f"{MARKUP.rpartition('/')[2]}:7", 1, 400] in [row[:3] for row in totals.rows]


@needs_reference_data
def test_a_programs_costs_and_its_memory_by_module_and_role_are_those_of_the_commands(tmp_path):
    build(path := DATA / "flax/flax_step/optimized.pb", lake := tmp_path / "lake")
    page = page_of(lake, "flax_step/optimized")
    for command, section, title, figure, column in [
        ("cost", "Costs", "A step, by module", "flops", "FLOPs"),
        ("memory", "Memory", "The peak, by module", "bytes", "Size"),
        ("memory", "Memory", "The peak, by role", "bytes", "Size"),
    ]:
        totals = json.loads(graphlake(command, path, "--by", title.split()[-1], "--json").stdout)["totals"]
        sheet = titled(titled(page.sections, section).sheets, title)
        shown = [(row[0], record[column]) for row, record in zip(sheet.rows, records(sheet), strict=True)]
        assert shown == [(total["label"], total[figure]) for total in totals]
    assert {"FLOPs of a step", "Peak memory, as scheduled"} < page.summary.facts.keys()
    folders = {file.rpartition("/")[0] for file in table(lake, "instructions")["source_file"].drop_nulls()}
    assert not [folder for folder in folders if folder.startswith("/") and folder in as_html(page)]


def test_every_removed_instruction_is_named_and_drawn(tmp_path):
    draft = ModuleDraft("test")
    called = []
    for name in ("live", "dead"):
        called.append(draft.begin(name))
        draft.add("negate", VECTOR, draft.parameter(VECTOR))
    draft.begin("main")
    last = first = draft.parameter(VECTOR)
    draft.add("call", VECTOR, first, calls=called[1:], name="unused")
    for _ in range(100):
        last = draft.add("abs", VECTOR, last)
    draft.add("call", VECTOR, last, calls=called[:1])
    build(written(tmp_path / "dump/m.pb", draft.serialized()), lake := tmp_path / "lake")
    page, removed = page_of(lake, "dump/m"), set(table(lake, "removed_nodes")["node_id"])
    section = titled(page.sections, "Removed by pruning")
    assert {row["Node"] for row in records(section.sheets[0])} == removed
    assert ("unused", "main", "unreachable") in [
        (r["Name"], r["Computation"], r["Reason"]) for r in records(section.sheets[0])
    ]
    assert {
        box.id for part in section.canvases[0].drawings for box in part.boxes if box.look is Look.REMOVED
    } == removed
    looks = {
        part.title: {box.look for box in part.boxes}
        for part in drawings(page, "Computations", "Nodes of each computation")
    }
    assert (looks["live"], looks["dead"]) == ({Look.PLAIN}, {Look.REMOVED})


def test_a_drawing_fits_a_screen_however_many_operands_a_node_has(tmp_path):
    nodes = [*(Node("parameter", ()) for _ in range(59)), Node("tuple", tuple(range(59)), is_root=True)]
    [part] = drawings(page_of(lake_of(tmp_path, layout_file(nodes)), "a"), "Computations", "Nodes of each computation")
    assert len(part.boxes) == 60
    assert int(re.search(r'width="(\d+)"', as_svg(part))[1]) < 1800


def test_a_graphs_page_has_its_warnings(mixed_lake):
    assert "The same structure is in test." in page_of(mixed_lake, "plain").summary.warnings


@needs_reference_data
def test_the_shares_of_kaldi_buffers_that_exceed_the_peak_are_explained(tmp_path):
    (source := tmp_path / "rnn").mkdir()
    for name in ("model.raw", "looped.bin"):
        shutil.copy(DATA / "nnet3/rnn" / name, source)
    build(source, tmp_path / "lake", stages=STAGES)
    section = titled(page_of(tmp_path / "lake", "rnn/looped.bin").sections, "Memory")
    assert "some are compressed, or freed and allocated again" in section.notes[-1]
    for sheet in section.sheets:
        assert sum(row["Share of their sum"] for row in records(sheet)) == pytest.approx(1)


def test_kaldi_graphs(mixed_lake):
    computations = set(table(mixed_lake, "graph_memory")["graph_id"])
    for graph in table(mixed_lake, "nnet3_graphs").to_dicts():
        page = page_of(mixed_lake, graph["graph_id"])
        assert titles(page.sections) == ["Network", *["Memory"] * (graph["graph_id"] in computations)]
        assert sum(row["Cindexes"] for row in records(page.sections[0].sheets[0])) == graph["num_nodes"]


def test_thinning_the_live_bytes_keeps_the_peak(mixed_lake, monkeypatch):
    def curve():
        [trace] = titled(page_of(mixed_lake, "plain").sections, "Memory").charts[0].figure["data"]
        return dict(zip(trace["x"], trace["y"], strict=True))

    live = dict(table(mixed_lake, "commands").filter(graph_id="plain")["command_id", "live_bytes"].rows())
    assert curve() == live
    monkeypatch.setattr(memory_section, "_MOST_POINTS", 3)
    assert len(thinned := curve()) == 3
    assert thinned.items() < live.items()
    assert max(thinned.values()) == max(live.values())


def test_a_large_graph_is_drawn_in_part(tmp_path):
    nodes = [node for k in range(500) for node in (Node("parameter", ()), Node("negate", (2 * k,), is_root=True))]
    nodes += [Node("parameter", ())]
    nodes += [Node("reduce", (1000 + k, 2 * k + 1), is_root=k == 499) for k in range(500)]
    page = page_of(lake_of(tmp_path, layout_file(nodes)), "a")
    [calls] = drawings(page, "Computations", "Calls")
    assert calls.boxes[1].lines[:3] == ("500 computations", "called by reduce", "1,000 nodes")
    parts = drawings(page, "Computations", "Nodes of each computation")
    assert titles(parts) == ["root 1500 (reduce) (60 of 501 nodes)", "root 1 (negate) and 499 alike"]
    assert [box.id for box in parts[0].boxes] == list(range(1441, 1501))
    assert len(titled(page.sections, "Computations").sheets[0].rows) == 501


def test_dead_code_is_grey(mixed_lake):
    parts = drawings(page_of(mixed_lake, "plain"), "Computations", "Nodes of each computation")
    grey = {box.id for part in parts for box in part.boxes if box.look is Look.REMOVED}
    assert grey == set(table(mixed_lake, "removed_nodes").filter(graph_id="plain")["node_id"]) != set()


def test_an_unsound_graph_is_one_computation(tmp_path):
    arrays = layout_graph(0)
    arrays["node_feat"][:, 0] = 0
    page = page_of(lake_of(tmp_path, arrays), "a")
    assert as_html(page).count("no node is a root") == 1
    assert page.summary.facts["Peak memory"] == "unknown"
    [row] = records(titled(page_of(tmp_path / "lake").sections[0].sheets, "Graphs"))
    assert (row["Peak memory"], row["The peak is"]) == (None, "unknown")
    assert "The peak is unknown" in graphlake("memory", "a", "--lake", tmp_path / "lake").output
    assert titles(page.sections[0].canvases) == ["Nodes of each computation"]


def test_an_ambiguous_id_gets_candidates(mixed_lake):
    with pytest.raises(GraphlakeError, match="2 graphs have the id other"):
        page_of(mixed_lake, "other")
    assert "valid" in page_of(mixed_lake, "other", split="valid").subtitle


@pytest.mark.integration
@needs_reference_data
def test_real_graphs(real_lake):
    for graph in table(real_lake, "graphs").to_dicts():
        page = page_of(real_lake, graph["graph_id"], graph["collection"], graph["split"])
        for canvas in (canvas for section in page.sections for canvas in section.canvases):
            assert 0 < sum(len(part.boxes) for part in canvas.drawings) <= node_drawings.MOST_DRAWN
        assert len(as_html(page, "")) < 1e6
        assert max(map(int, re.findall(r'<svg[^>]* width="(\d+)"', as_html(page)))) < 2000
