import json
import shutil
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from graphlake import Lake, LakeChangedError
from graphlake.assets import metadata
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.report import figures
from graphlake.report.lake_page import lake_page
from graphlake.report.page import Sheet, as_html
from graphlake.report.source_paths import SourcePaths
from graphlake.tables.quality import QUALITY
from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.util.text import byte_size
from tests.lake.test_migration import every_file, unpacked
from tests.lakes import STAGES, build, findings, only_stages, save, table
from tests.report.pages import HOSTILE, MARKUP, bars, page_of, records, titled, titles

LAYOUTS = "layout-xla-random"


@pytest.fixture(scope="module")
def page(mixed_lake):
    return page_of(mixed_lake)


def test_figures_are_those_of_the_tables(page, mixed_lake):
    def rows(name):
        return table(mixed_lake, name).filter(collection=LAYOUTS)

    section = titled(page.sections, LAYOUTS)
    for caption, name in {"Graphs": "graphs", "Nodes": "nodes", "Removed by pruning": "removed_nodes"}.items():
        assert section.facts[caption] == f"{len(rows(name)):,}"
    opcodes = bars(titled(section.charts, "Nodes of the commonest opcodes"))
    assert opcodes.items() <= set(rows("nodes")["opcode_name"].value_counts().rows())
    removed = bars(titled(section.charts, "Nodes removed, by opcode"))
    assert removed == dict(rows("removed_nodes")["opcode_name"].value_counts().rows())
    for title in ("Graphs by number of nodes", "Graphs by slowest ÷ fastest config", "Graphs by estimated peak memory"):
        assert sum(bars(titled(section.charts, title)).values()) == 4

    listed = {(row["Split"], row["Graph"]): row for row in records(titled(section.sheets, "Graphs"))}
    joined = rows("runtime_stats").join(rows("graph_memory"), on=["split", "graph_id"])
    assert len(listed) == len(joined)
    for row in joined.to_dicts():
        shown = listed[row["split"], row["graph_id"]]
        assert (shown["Fastest"], shown["Peak memory"]) == (row["min_ns"], row["peak_bytes"])
    assert Lake(mixed_lake).version in page.subtitle
    assert page.summary.facts["Graphs"] == str(
        len(table(mixed_lake, "graphs")) + len(table(mixed_lake, "nnet3_graphs"))
    )


def test_warnings_are_the_checks_own_sentences(page, mixed_lake):
    section = titled(page.sections, LAYOUTS)
    quality = table(mixed_lake, "graph_quality").filter(collection=LAYOUTS)
    counts = quality.select(pl.col(pl.Boolean).sum()).row(0)
    assert tuple(bars(titled(section.charts, "Graphs with each warning")).values()) == counts
    found = [finding for each in findings(mixed_lake, LAYOUTS, QUALITY).values() for finding in each]
    shown = [
        f"{row['Split']}/{row['Graph']}: {line[0].lower()}{line[1:-1]}"
        for row in records(titled(section.sheets, "Graphs"))
        for line in row["Warnings"].splitlines()
    ]
    assert sorted(shown) == sorted(found)
    assert len(shown) == sum(counts) > 0


def test_an_id_in_two_splits_has_two_bars(page, mixed_lake):
    sizes = table(mixed_lake, "graphs").filter(collection=LAYOUTS, graph_id="other")["split", "num_nodes"]
    largest = bars(titled(titled(page.sections, LAYOUTS).charts, "Nodes of the largest graphs"))
    assert {f"other ({split})": size for split, size in sizes.rows()}.items() < largest.items()


def test_estimates_and_scheduled_peaks_are_told_apart(page):
    kinds = {
        section.title: {row["The peak is"] for row in records(titled(section.sheets, "Graphs"))}
        for section in page.sections
    }
    assert (kinds[LAYOUTS], kinds["xla-programs"], kinds["kaldi-nnet3"]) == (
        {"an estimate"},
        {"scheduled"},
        {"scheduled", None},
    )


def test_a_cause_keeps_its_line_breaks():
    sheet = Sheet("", {"File": "text", "Cause": "lines"}, [["a\nb", "c\nd\x1b"]])
    assert sheet.content["rows"] == [["a\\nb", "c\nd\\x1b"]]


def test_paths_start_at_their_source(page, mixed_source):
    [(path, _)] = titled(titled(page.sections, "tile-xla").sheets, "Rejected files").rows
    assert path == f"{mixed_source.name}/tile/xla/train/{HOSTILE}.npz"
    assert str(mixed_source.parent) not in as_html(page)
    short = SourcePaths(["/home/me/data", "/home/me/data/inner", "s3://bucket/dumps"], ["/gone/old/a.pb"])
    text = "/home/me/data/inner/a.pb and '/gone/old/a.pb' and s3://bucket/dumps/a.pb differ from x/home/me/data"
    assert short(text) == "data/inner/a.pb and 'old/a.pb' and dumps/a.pb differ from x/home/me/data"


def test_it_has_every_plot_of_dagster_that_compares_something(page, mixed_lake, monkeypatch):
    drawn, snapshot = {}, LakeState(LakeFolder.at(mixed_lake))
    monkeypatch.setattr(metadata, "bar_chart", drawn.__setitem__)
    for section in page.sections:
        drawn.clear()
        for stage in STAGES.stages:
            for declared in stage.public_tables:
                metadata.previews_of(snapshot, section.title, declared, stage)
        expected = {
            title: figures.bars(values)
            for title, values in drawn.items()
            if len(values) > 1 and any(values.values()) and not title.startswith(("Shift", "Graphs in each fold"))
        }
        assert {chart.title: chart.figure for chart in section.charts if not chart.is_wide} == expected != {}


def test_the_features_that_differ_most_are_compared(page, mixed_lake):
    stats = table(mixed_lake, "feature_stats").filter(collection=LAYOUTS, feature_set="pruned_nodes")
    shift = (pl.col("log_mean").max() - pl.col("log_mean").min()) / pl.col("log_std").max()
    shifts = stats.group_by("feature").agg(shift=shift).filter(pl.col("shift").is_finite())
    figure = titled(titled(page.sections, LAYOUTS).charts, "Node features, by split").figure
    for split, box, means in zip(("train", "valid", "test"), figure["data"][::2], figure["data"][1::2], strict=True):
        features = [text.partition(f" ({split})")[0] for text in means["hovertext"]]
        assert [dict(shifts.rows())[each] for each in features] == pytest.approx(
            shifts["shift"].top_k(8).sort(descending=True)
        )
        medians = dict(stats.filter(split=split)["feature", "p50"].rows())
        assert box["median"] == pytest.approx(np.log1p([medians[each] for each in features]), abs=1e-4)


def test_what_a_format_lacks_is_left_out(page):
    for name, mix in {"kaldi-nnet3": "components", "xla-programs": "opcodes"}.items():
        section = titled(page.sections, name)
        assert f"Nodes of the commonest {mix}" in titles(section.charts)
        assert not [title for title in titles(section.charts) if "split" in title or "config" in title]
        costs = ["FLOPs of a step"] if name == "xla-programs" else []
        headings = [heading for heading, _ in section.sheets[0].content["columns"]]
        assert headings == ["Graph", "Nodes", *costs, "Peak memory", "The peak is"]
    assert not any(section.warnings for section in page.sections)


def test_an_empty_lake_and_one_of_rejected_files(tmp_path):
    (source := tmp_path / "source").mkdir()
    LakeFolder.at(tmp_path / "lake").save_format_version(2)
    assert "holds no graphs yet" in as_html(page_of(tmp_path / "lake"), "")
    (source / "bad.npz").write_text("bad")
    build(source, tmp_path / "lake")
    [section] = (page := page_of(tmp_path / "lake")).sections
    assert section.facts == {"Graphs": "0", "Rejected files": "1"}
    assert section.sheets[0].rows == [["source/bad.npz", table(tmp_path / "lake", "rejected_files")["cause"].item()]]
    assert "not a zip file" in as_html(page, "")


def test_tables_that_lag_are_left_out_and_named(tmp_path):
    save(tmp_path / "source/a.npz", layout_graph(0))
    build(tmp_path / "source", lake := tmp_path / "lake")
    pinned = LakeState.of_one_moment(LakeFolder.at(lake))
    save(tmp_path / "source/a.npz", layout_graph(1))
    build(tmp_path / "source", lake, stages=only_stages("ingest", "rejections"))
    [section] = page_of(lake).sections
    assert "runtime_stats. Run: graphlake run" in section.warnings[0]
    assert records(section.sheets[0])[0]["Fastest"] is None
    with pytest.raises(LakeChangedError, match="out of date"):
        page_of(lake, "a")
    with pytest.raises(LakeChangedError, match="has changed or gone"):
        lake_page(pinned, STAGES)


def test_a_damaged_file_is_named(mixed_lake, tmp_path):
    lake = shutil.copytree(mixed_lake, tmp_path / "lake")
    (damaged := next(lake.glob(f"opcode_stats/*={LAYOUTS}/*/*"))).write_text("bad")
    with pytest.raises(LakeChangedError, match=damaged.name):
        page_of(lake)


@pytest.mark.parametrize("archive", ["format-1.zip", "format-2.zip"])
def test_lakes_of_earlier_releases(archive, tmp_path):
    files = every_file(lake := unpacked(archive, tmp_path))
    for section in (page := page_of(lake)).sections:
        assert not section.warnings
        for row in records(titled(section.sheets, "Graphs")):
            assert "Nodes" in as_html(page_of(lake, row["Graph"], section.title, row["Split"]), "")
    assert {"tile-xla", "kaldi-nnet3"} < set(titles(page.sections))
    assert every_file(lake) == files


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        is_data = self.tags[-1:] == ["script"] and text.startswith("{")
        self.texts += [cell for row in json.loads(text).get("rows", ()) for cell in row] if is_data else [text]


@pytest.mark.parametrize(("graph_id", "text"), [(None, HOSTILE), (HOSTILE, HOSTILE), ("xla/program", MARKUP)])
def test_names_stay_text(mixed_lake, graph_id, text):
    parsed = Parsed(as_html(page_of(mixed_lake, graph_id), ""))
    assert "img" not in parsed.tags
    assert text in parsed.texts


@pytest.mark.parametrize(("count", "text"), [(0, "0 B"), (999, "999 B"), (999_600, "1 MB"), (1_234_567_890, "1.23 GB")])
def test_byte_sizes(count, text):
    assert byte_size(count) == text
