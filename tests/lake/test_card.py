import pytest
import yaml

from graphlake.engine.registry import Registry
from graphlake.errors import GraphlakeError
from graphlake.tpugraphs.synthetic import tile_graph
from tests.engine.toy_format import SIZES, TOY, TOY_SIZES
from tests.lakes import build, graphlake, only_stages, save, spoil

INGEST = only_stages("ingest")


@pytest.fixture
def lake(tmp_path):
    for seed, split in enumerate(["train", "valid"]):
        save(tmp_path / f"source/tile/xla/{split}/a.npz", tile_graph(seed, 5))
    build(tmp_path / "source", tmp_path / "lake", stages=INGEST)
    return tmp_path / "lake"


def configs(lake):
    front_matter = (lake / "README.md").read_text().split("---\n")[1]
    return {config.pop("config_name"): config for config in yaml.safe_load(front_matter)["configs"]}


def change(lake, stages=INGEST):
    save(lake.with_name("source") / "tile/xla/train/a.npz", tile_graph(7, 5))
    build(None, lake, stages=stages)


def test_it_has_a_config_for_whatever_has_rows(lake):
    assert configs(lake).keys() == {f"{name}.tile-xla" for name in ("graphs", "nodes", "edges", "tile_configs")}
    assert configs(lake)["nodes.tile-xla"]["data_files"] == [
        {"split": split, "path": f"nodes/collection=tile-xla/split={split}/*.parquet"} for split in ("train", "valid")
    ]
    assert (
        "| `graphs` | 2 | tile-xla | One row for each `.npz` file and each program. |"
        in (lake / "README.md").read_text()
    )


def test_it_is_written_only_when_the_lake_changes(lake):
    before, inode = configs(lake), (lake / "README.md").stat().st_ino
    build(None, lake, stages=INGEST)
    assert (lake / "README.md").stat().st_ino == inode
    change(lake)
    assert configs(lake)["graphs.tile-xla"] != before["graphs.tile-xla"]


@pytest.mark.parametrize(
    "edit",
    [lambda _: b"", lambda _: b"\xff Mine", lambda card: card + b"More", lambda card: card.replace(b"ML", b"My")],
)
def test_a_persons_page_stays_until_it_is_deleted(lake, edit):
    page = lake / "README.md"
    page.write_bytes(content := edit(page.read_bytes()))
    change(lake)
    assert page.read_bytes() == content
    page.unlink()
    build(None, lake, stages=INGEST)
    assert "graphs.tile-xla" in configs(lake)


def test_the_configs_are_renewed_beside_an_edited_page(lake, tmp_path):
    (lake / "README.md").write_text("Mine")
    change(lake)
    build(tmp_path / "source", tmp_path / "other", stages=INGEST)
    renewed = yaml.safe_load((lake / ".huggingface.yaml").read_text())["configs"]
    assert {config.pop("config_name"): config for config in renewed} == configs(tmp_path / "other")


def test_a_persons_configs_are_kept_among_the_strays(lake):
    (lake / ".huggingface.yaml").write_text("license: mit")
    change(lake)
    assert "graphs.tile-xla" in (lake / ".huggingface.yaml").read_text()
    assert [path.read_text() for path in lake.glob("_graphlake/strays/*/*")] == ["license: mit"]


def test_a_failed_run_renews_it_too(lake, monkeypatch):
    before = configs(lake)
    spoil(monkeypatch, "pruned_nodes", lambda rows: rows.vstack(rows))
    with pytest.raises(GraphlakeError, match="unique_key"):
        change(lake, only_stages("ingest", "prune"))
    assert configs(lake)["graphs.tile-xla"] != before["graphs.tile-xla"]


def test_a_snapshot_has_its_own(lake):
    card = (lake / "README.md").read_text()
    (lake / "README.md").write_text("Mine")
    graphlake("snapshot", "paper", "--lake", lake)
    change(lake)
    assert (lake / "_snapshots/paper/README.md").read_text() == card


def test_forgotten_rows_and_tables_leave_it(lake, tmp_path):
    (tmp_path / "a.toy").write_text("x y\n")
    build(tmp_path / "a.toy", lake, stages=Registry([*INGEST.stages, TOY, SIZES]))
    assert configs(lake)[f"{TOY_SIZES.name}.toys"]["data_files"][0]["split"] == "none"
    assert graphlake("forget", "--table", TOY_SIZES.name, "--lake", lake).exit_code == 0
    assert TOY_SIZES.name not in (lake / "README.md").read_text()
    build(None, lake, stages=INGEST, with_remembered=False, forgotten=str(tmp_path / "source"), drop_rows=True)
    assert "graphs.tile-xla" not in configs(lake)
