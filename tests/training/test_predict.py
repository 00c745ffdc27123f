import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from graphlake import GraphlakeError, Lake
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.training import inputs
from graphlake.training.inputs import ModelInputs
from graphlake.training.model_folder import Experiment, InputOptions
from tests.lakes import build, graphlake, save
from tests.reader.readings import LAYOUT, TILE, lake_of, path_of
from tests.reference import DATA

pytestmark = pytest.mark.integration


def trained(lake, collection, out):
    from graphlake.training.reference import train_reference

    return train_reference(ModelInputs.of(Lake(lake), Experiment((collection,), 10, 0)), out, print).path


@pytest.fixture(scope="module")
def models(demo_lake, tmp_path_factory):
    out = tmp_path_factory.mktemp("models")
    for collection in (LAYOUT, TILE):
        trained(demo_lake, collection, out)
    return out


def predict(model, out, *sources):
    return graphlake("predict", *sources, "--model", model, "--out", out, "--workers", 1)


def rows_of(path):
    return dict(line.split(",") for line in path.read_text().splitlines()[1:])


@pytest.mark.parametrize("collection", [LAYOUT, TILE])
def test_the_same_bytes_rank_the_same_wherever_they_lie(models, demo_source, tmp_path, collection):
    original, out = path_of(demo_source, collection, "test", "oak_batch_16"), tmp_path / "ranks.csv"
    [expected] = rows_of(models / collection / "submission.csv").values()
    elsewhere = path_of(tmp_path, collection.replace("xla-default", "nlp-random"), "train", "moved")
    elsewhere.parent.mkdir(parents=True)
    for copy in (elsewhere, tmp_path / "loose.npz"):
        shutil.copy(original, copy)
    save(tmp_path / "neighbour.npz", (tile_graph if collection == TILE else layout_graph)(5, batch=4096))
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        archive.add(original, "packed.npz")

    assert predict(models / collection, out, tmp_path / "loose.npz").exit_code == 0
    assert rows_of(out) == {f"{collection.partition('-')[0]}:custom:loose": expected}
    assert predict(models / collection, out, original, tmp_path).exit_code == 0
    by_name = {row_id.rpartition(":")[2]: ranking for row_id, ranking in rows_of(out).items()}
    assert by_name.pop("neighbour")
    assert by_name == dict.fromkeys(["oak_batch_16", "moved", "loose", "packed"], expected)


def test_a_model_without_layout_features_still_predicts_but_is_not_resumed(
    demo_lake, demo_source, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(inputs, "InputOptions", lambda view, dedup, **_: InputOptions(view, dedup, True))
        model = trained(demo_lake, LAYOUT, tmp_path)
    record = json.loads((model / "model.json").read_text())
    del record["options"]["layout_features"]
    (model / "model.json").write_text(json.dumps(record))
    assert predict(model, tmp_path / "new.csv", path_of(demo_source, LAYOUT, "test", "oak_batch_16")).exit_code == 0
    assert rows_of(tmp_path / "new.csv") == rows_of(model / "submission.csv")
    result = graphlake("train", "--lake", demo_lake, "--collection", LAYOUT, "--out", tmp_path, "--resume")
    assert (result.exit_code, "an earlier release made it" in result.output) == (1, True)


def test_a_real_file_ranks_as_in_the_lake(real_lake, tmp_path):
    model = trained(real_lake, LAYOUT, tmp_path)
    [original] = DATA.glob("tpugraphs/npz/layout/xla/default/test/*.npz")
    assert predict(model, tmp_path / "ranks.csv", shutil.copy(original, tmp_path / "new.npz")).exit_code == 0
    assert [*rows_of(tmp_path / "ranks.csv").values()] == [*rows_of(model / "submission.csv").values()]


def test_files_are_pruned_as_the_models_lake_was(tmp_path):
    from graphlake.engine.observer import Observer
    from graphlake.engine.workers import Workers
    from graphlake.training.new_files import new_graphs

    source = save(tmp_path / "a.npz", tile_graph(0))
    build(source, tmp_path / "lake", options={"keep_unused_inputs": True})
    inputs = ModelInputs.of(Lake(tmp_path / "lake"), Experiment(("tile-custom",), 1, 0))
    with new_graphs([str(source)], inputs.record, inputs.normalizer, Workers(1), Observer()) as found:
        assert found.data[0].node_feat.tolist() == inputs.train[0].node_feat.tolist()


def test_the_rest_is_ranked_beside_what_cannot_be(models, tmp_path):
    source, out = tmp_path / "source", tmp_path / "ranks.csv"
    save(source / "train/good.npz", tile_graph(0))
    save(source / "test/good.npz", tile_graph(1))
    save(source / "other.npz", layout_graph(0))
    (source / "bad.npz").write_text("bad")
    result = predict(models / TILE, out, source)
    assert (result.exit_code, list(rows_of(out))) == (1, ["tile:custom:good"])
    for message in ("bad.npz: ", "Skipped the files of layout-custom", "Skipped tile-custom/train/good"):
        assert message in result.stderr


def test_nothing_to_rank_or_nowhere_to_write(models, tmp_path):
    tile, out = save(tmp_path / "tile.npz", tile_graph(0)), tmp_path / "ranks.csv"
    for arguments, message in [
        ((models / LAYOUT, out, tile), "There is no layout graph to rank"),
        ((models / LAYOUT, out, tmp_path / "absent.npz"), "absent.npz does not exist"),
        ((models, out, tile), f"Choose from: {models / LAYOUT}, {models / TILE}"),
        ((models / TILE, tmp_path / "absent/ranks.csv", tile), "there is no folder"),
        ((models / TILE, tile, tmp_path), "must not replace a source"),
    ]:
        result = predict(*arguments)
        assert (result.exit_code > 0, message in result.stderr, out.exists()) == (True, True, False), result.stderr


def as_the_first_release_saved_it(model):
    for name in ("model.json", "normalizer.json", "checkpoint.pt"):
        (model / name).unlink()


def from_a_later_release(model):
    record = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(record | {"format": "graphlake-model-2"}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (as_the_first_release_saved_it, "That file says how the features were scaled"),
        (from_a_later_release, "model.json is damaged, or was not written by this release"),
        (lambda model: (model / "weights.pt").write_text("bad"), "weights.pt is damaged"),
        (lambda model: shutil.copy(model.with_name(TILE) / "weights.pt", model), "does not hold the weights of this"),
        (lambda model: (model / "normalizer.json").write_text("{}"), "normalizer.json is damaged"),
    ],
)
def test_a_model_that_cannot_be_used(models, tmp_path, spoil, message):
    spoil(model := shutil.copytree(models, tmp_path / "models") / LAYOUT)
    result = predict(model, tmp_path / "ranks.csv", save(tmp_path / "a.npz", layout_graph(0)))
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_a_model_of_a_lake_in_format_1_ranks_new_files(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "lake/format-1.zip") as archive:
        archive.extractall(tmp_path)
    model, new = trained(tmp_path / "lake", TILE, tmp_path / "models"), save(tmp_path / "new.npz", tile_graph(0))
    record = json.loads((model / "model.json").read_text())
    assert record["pruning"] == {"keep_unused_inputs": False}
    assert predict(model, tmp_path / "ranks.csv", new).exit_code == 0

    # The second release noted every option of such a lake.
    (model / "model.json").write_text(json.dumps(record | {"pruning": {"keep_unused_inputs": False, "folds": 5}}))
    assert predict(model, tmp_path / "again.csv", new).exit_code == 0
    assert rows_of(tmp_path / "again.csv") == rows_of(tmp_path / "ranks.csv") != {}


@pytest.mark.parametrize("version", ["2.4.0", "2.9.1+cpu", "2.10.0.dev20250901"])
def test_an_old_torch_is_given_no_file_to_unpickle(models, demo_lake, tmp_path, monkeypatch, torch, version):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch, "load", lambda *arguments, **options: pytest.fail("the file was loaded"))
    out = shutil.copytree(models, tmp_path / "models")
    for result in (
        predict(models / TILE, tmp_path / "ranks.csv", save(tmp_path / "a.npz", tile_graph(0))),
        graphlake("train", "--lake", demo_lake, "--collection", TILE, "--out", out, "--resume"),
    ):
        assert (result.exit_code, "pip install 'torch>=2.10'" in result.stderr) == (1, True)


def test_collections_that_were_pruned_differently_share_no_model(tmp_path, monkeypatch):
    # Earlier releases let an option reach only some collections, and such lakes are still read.
    monkeypatch.setattr("graphlake.engine.publishing.supersede_old_recipes", lambda *_: None)
    lake = lake_of(tmp_path, {(name, "train", "a"): layout_graph(0) for name in (LAYOUT, "layout-nlp-default")})
    build(tmp_path / "source", tmp_path / "lake", options={"keep_unused_inputs": True}, only=[LAYOUT])
    with pytest.raises(GraphlakeError, match="pruned with different options"):
        ModelInputs.of(lake, Experiment((LAYOUT, "layout-nlp-default"), 1, 0))


def test_the_result_replaces_only_an_earlier_one(models, tmp_path):
    out, source = shutil.copytree(models, tmp_path / "models"), tmp_path / "source"
    with tarfile.open(save(source / "a.npz", tile_graph(0)).with_name("more.tar"), "w") as archive:
        archive.add(source / "a.npz", "b.npz")
    for precious in (
        source / "more.tar",
        out / TILE / "weights.pt",
        out / LAYOUT / "submission.csv",
        out / "submission.csv",
    ):
        before = precious.read_bytes()
        result = predict(out / TILE, precious, source)
        assert (result.exit_code > 0, "another file" in result.stderr, precious.read_bytes()) == (True, True, before)
    for _ in range(2):
        assert predict(out / TILE, tmp_path / "ranks", source).exit_code == 0
