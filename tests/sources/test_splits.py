"""No held-out file lands in train."""

import shlex
import shutil

import pytest

from graphlake.hlo.folders import named_place
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import build, graphlake, only_stages, rejected, save, table
from tests.xla.modules import layout_tuning, written

INGEST = only_stages("ingest", "nnet3_ingest", "xla_ingest", "rejections")


def source_with(folder, *names):
    for seed, name in enumerate(names):
        save(folder / f"{name}.npz", tile_graph(seed, 3))
    return folder


def splits_after(source, lake, **request):
    build(source, lake, stages=INGEST, **request)
    return dict(table(lake, "graphs")["graph_id", "split"].rows())


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", ["Training", "train_set", "train data"]),
        ("valid", ["val", "dev", "validation-set"]),
        ("test", ["holdout", "held_out", "Hold-Out", "eval", "evaluation", "testing", "testset", "test.zip"]),
        (None, ["latest", "contest", "trainer", "test_run_3", "device"]),
    ],
)
def test_the_usual_names(split, names):
    assert [named_place(f"/data/{name}")[1] for name in names] == [split] * len(names)


def test_the_nearest_folder_that_names_a_split_decides(tmp_path):
    source = source_with(tmp_path / "test/data", "train/a", "holdout/b", "eval/resnet/c", "dev/x/train/d", "e")
    expected = {"a": "train", "b": "test", "c": "test", "d": "train", "e": "train"}
    assert splits_after(source, tmp_path / "lake") == expected
    assert splits_after(source / "eval/resnet", tmp_path / "lake") == expected
    assert not rejected(tmp_path / "lake")


def test_a_folder_beside_split_folders_is_refused_until_its_split_is_given(tmp_path):
    source, lake = source_with(tmp_path / "my data", "train/a", "final/b", "final/deep/c"), tmp_path / "lake"
    written(source / "final/d.pb", layout_tuning())
    assert splits_after(source, lake) == {"a": "train"}
    [cause] = set(rejected(lake).values())
    assert rejected(lake).keys() == {"b.npz", "c.npz", "d.pb"}
    _, _, folder, *flags = shlex.split(cause.partition("with: ")[2])
    assert (folder, flags) == (str(source / "final"), ["--split", "test"])
    expected = {"a": "train", "b": "test", "c": "test", "d": "test"}
    assert splits_after(folder, lake, split="test") == splits_after(source, lake) == expected
    assert not rejected(lake)


@pytest.mark.parametrize("part", ["", "more"])
def test_train_can_be_chosen_and_is_remembered(tmp_path, part):
    source, lake = source_with(tmp_path / "data", "test/a", "more/b"), tmp_path / "lake"
    splits_after(source / part, lake, split="train")
    assert splits_after(source, lake) == splits_after(None, lake) == {"a": "test", "b": "train"}
    assert not rejected(lake)


def test_a_given_split_overrides_a_guess_from_the_name_of_its_source(tmp_path):
    source, lake = source_with(tmp_path / "data", "eval/a", "eval/more/b", "test/c", "holdout/d"), tmp_path / "lake"
    splits_after([source / "eval", source / "test"], lake, split="valid")
    expected = {"a": "valid", "b": "valid", "c": "test", "d": "test"}
    assert splits_after(source, lake, split="train") == splits_after(source / "holdout", lake) == expected


def test_folders_that_are_beside_no_split_folder_with_data_stay_in_train(tmp_path):
    source = source_with(tmp_path / "data", "resnet/a", "bert/b", "official/valid/c")
    (source / "test").mkdir()
    (source / "test/test_it.py").touch()
    assert splits_after(source, tmp_path / "lake") == {"a": "train", "b": "train", "c": "valid"}


def test_inside_an_archive(tmp_path):
    archive = shutil.make_archive(tmp_path / "all", "zip", source_with(tmp_path / "data", "train/a", "final/b"))
    result = graphlake("run", archive, "--lake", tmp_path / "lake", "--workers", 1, "--dry-run")
    assert (result.exit_code, f"graphlake run {archive} --split" in result.stderr) == (1, True)
