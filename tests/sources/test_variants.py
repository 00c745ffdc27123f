"""Sources as people have them give the same tables as the clean tree."""

import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import CORE, assert_same_tables, build, graph_ids, graphlake, rejected, save, table

FILES = {
    "npz/layout/xla/default/train/a.npz": layout_graph(1),
    "npz/layout/xla/default/valid/b.npz": layout_graph(2),
    "npz/tile/xla/valid/c.npz": tile_graph(3),
}


def tree(folder, rename=str, change=lambda name, array: array, **options):
    for name, arrays in FILES.items():
        save(folder / rename(name), {key: change(key, array) for key, array in arrays.items()}, **options)
    return folder


def tar(folder, only="npz", name="npz_all.tar", inside=None):
    (folder / "archives").mkdir(exist_ok=True)
    with tarfile.open(folder / "archives" / name, "w") as archive:
        archive.add(tree(folder / "tree") / only, inside or f"./{only}")
    return folder / "archives" / name


def split_tars(folder):
    tar(folder, "npz/layout/xla/default/train", "npz_layout_xla_default_train.tar")
    tar(folder, "npz/layout/xla/default/valid", "renamed.TAR")
    return tar(folder, "npz/tile/xla/valid", "npz_tile_xla_valid.tar", inside=".").parent


def kaggle_zip(folder, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(folder / "predict-ai-model-runtime.zip", "w", method) as archive:
        for name in FILES:
            archive.write(tree(folder / "tree") / name, f"npz_all/{name}")
            archive.writestr(f"__MACOSX/npz_all/{name}", "junk")
        archive.writestr("sample_submission.csv", "ID,TopConfigs")
    return archive.filename


def linked(folder):
    tree(folder / "tree")
    (folder / "tree/npz/layout/xla").rename(folder / "other disk")
    (folder / "tree/npz/layout/xla").symlink_to(folder / "other disk")
    (folder / "tree/npz/tile/loop").symlink_to(folder / "tree")
    (folder / "tree/npz/tile/xla/val").symlink_to("valid")
    return folder / "tree"


def littered(folder):
    for name in ["npz/tile/xla/valid/._c.npz", "__MACOSX/npz/x.npz", "npz/.DS_Store", "npz/tile/xla/valid/c.npz.part"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("junk")
    return tree(folder)


def narrowest(name, array):
    return array.astype({"node_config_feat": np.int8, "config_runtime": np.uint32}.get(name, np.int32))


VARIANTS = {
    "above the tree": lambda folder: tree(folder / "data [1]*/npz_all").parent,
    "npz": lambda folder: tree(folder) / "npz",
    "tar": tar,
    "tar beside its tree": lambda folder: tar(folder).parents[1],
    "tars of splits": split_tars,
    "kaggle": kaggle_zip,
    "stored zip": lambda folder: kaggle_zip(folder, zipfile.ZIP_STORED),
    "links": linked,
    "litter": littered,
    "case": lambda folder: tree(folder, lambda name: name.replace(".npz", ".NPZ").replace("train", "Train")),
    "val": lambda folder: tree(folder, lambda name: name.replace("valid", "val" if "tile" in name else "validation")),
    "uncompressed": lambda folder: tree(folder, compressed=False),
    "narrow integers": lambda folder: tree(folder, change=narrowest),
    "doubles": lambda folder: tree(folder, change=lambda _, array: array.astype(float)),
    "big-endian": lambda folder: tree(folder, change=lambda _, array: array.astype(array.dtype.newbyteorder(">"))),
    "fortran": lambda folder: tree(folder, change=lambda _, array: np.asfortranarray(array)),
    "flat splits": lambda folder: tree(folder, change=lambda name, a: a.ravel() if name == "node_splits" else a),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    build(tree(folder / "source"), folder / "lake", stages=CORE)
    return folder


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.integration
def test_same_tables(clean, tmp_path, variant):
    (tmp_path / "in").mkdir()
    build(VARIANTS[variant](tmp_path / "in"), tmp_path / "lake", stages=CORE)
    assert_same_tables(tmp_path / "lake", clean / "lake", ignoring=["source_path", "fingerprint"], stages=CORE)


def test_a_collection_a_split_and_a_file_add_up_to_the_tree(clean, tmp_path):
    for part in ["tile/xla", "layout/xla/default/train", "layout/xla/default/valid/b.npz"]:
        build(clean / "source/npz" / part, tmp_path, stages=CORE)
    assert_same_tables(tmp_path, clean / "lake", stages=CORE)


def test_odd_stems_stay_as_they_are(tmp_path):
    stems = sorted(["007", "1e5", "a b.c", "größe_模型", "[a]*?", "it's", "_x", "k=v", "-1", "[bold]\x1b[31m"])
    for stem in stems:
        save(tmp_path / "source" / f"{stem}.npz", tile_graph(1))
    build(tmp_path / "source", tmp_path / "lake")
    assert graph_ids(tmp_path / "lake") == graph_ids(tmp_path / "lake", "tile_configs") == stems


def test_names_stay_text_on_the_terminal(tmp_path):
    save(tmp_path / "source/good.npz", tile_graph(1))
    (tmp_path / "source/[red]\x1b[2J\n.npz").write_text("bad")
    (tmp_path / "source" / os.fsdecode(b"latin\xe9.npz")).write_text("bad")
    build(tmp_path / "source", tmp_path / "it's")
    output = graphlake("status", "--lake", tmp_path / "it's").output
    assert r"[red]\x1b[2J\n.npz: it is not a zip file" in output
    assert r"latin\udce9.npz: its name is not valid UTF-8" in output


def test_optional_extra_and_unnamed_parts(tmp_path):
    arrays = layout_graph(1) | {"notes": np.array([{}])}
    arrays["node_opcode"] = np.append(arrays["node_opcode"][:-2], [121, 1000])
    del arrays["node_splits"]
    record = build(save(tmp_path / "g.npz", arrays), tmp_path / "lake")
    assert record.warnings == [f"{tmp_path}/g.npz: ignored the extra arrays notes"]
    assert table(tmp_path / "lake", "graphs")["node_splits"].to_list() == [None]
    assert table(tmp_path / "lake", "nodes")["opcode", "opcode_name"].rows()[-2:] == [
        (121, "unknown"),
        (1000, "unknown"),
    ]


def test_loose_files(tmp_path):
    save(tmp_path / "in/a.npz", tile_graph(1))
    save(tmp_path / "in/Validation/b.npz", layout_graph(1))
    (tmp_path / "in/c.npz").write_text("bad")
    build(tmp_path / "in", tmp_path / "lake", split="test", stages=CORE)
    assert not build(None, tmp_path / "lake", stages=CORE).executed
    keys = table(tmp_path / "lake", "graphs")["collection", "split", "graph_id"].rows()
    assert keys == [("layout-custom", "valid", "b"), ("tile-custom", "test", "a")]
    assert table(tmp_path / "lake", "rejected_files")["collection"].to_list() == ["layout-custom"]
    build(tmp_path / "in", tmp_path / "lake", split="train", stages=CORE)
    assert table(tmp_path / "lake", "graphs")["split"].to_list() == ["valid", "train"]


def test_two_files_with_one_key(tmp_path):
    first = save(tmp_path / "in/tile/xla/valid/g.npz", tile_graph(1))
    build(tmp_path / "in", tmp_path / "earlier", stages=CORE)
    second = save(tmp_path / "in/tile/xla/val/g.npz", tile_graph(2))
    for lake, holders in {"earlier": [str(first)], "fresh": []}.items():
        build(tmp_path / "in", tmp_path / lake, stages=CORE)
        cause = rejected(tmp_path / lake)["g.npz"]
        assert str(first) in cause
        assert str(second) in cause
        assert table(tmp_path / lake, "graphs")["source_path"].to_list() == holders
    first.unlink()
    build(tmp_path / "in", tmp_path / "earlier", stages=CORE)
    assert not rejected(tmp_path / "earlier")
    assert table(tmp_path / "earlier", "graphs")["source_path"].to_list() == [str(second)]


def test_a_second_source_may_repeat_a_graph_but_not_contradict_it(tmp_path):
    lake, first = tmp_path / "lake", save(tmp_path / "a/g.npz", tile_graph(1))
    build(tmp_path / "a", lake)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert not build(tmp_path / "b", lake).executed
    second = save(tmp_path / "b/g.npz", tile_graph(2))
    build(tmp_path / "b", lake)
    assert str(first) in rejected(lake)["g.npz"]
    assert graphlake("forget", tmp_path / "a", "--lake", lake).exit_code == 0
    build(None, lake)
    assert table(lake, "graphs")["source_path"].to_list() == [str(second)]
    assert not rejected(lake)


@pytest.mark.parametrize("into_member", [0, 100, 700])
def test_a_truncated_archive_costs_no_rows(tmp_path, into_member):
    archive = tar(tmp_path)
    build(archive, tmp_path / "lake", stages=CORE)
    with tarfile.open(archive) as members:
        last = members.getmembers()[-1]
    os.truncate(archive, last.offset + into_member)
    build(archive, tmp_path / "lake", stages=CORE, allow_delete=True)
    assert graph_ids(tmp_path / "lake") == ["a", "b", "c"]
    assert "truncated" in rejected(tmp_path / "lake")["npz_all.tar"]


def test_a_folder_is_listed_once_however_many_links_lead_to_it(tmp_path):
    for number in range(10):
        save(tmp_path / f"in/{number}/g{number}.npz", tile_graph(number, 3))
        for other in range(10):
            (tmp_path / f"in/{number}/to{other}").symlink_to(tmp_path / f"in/{other}")
    build(tmp_path / "in", tmp_path / "lake", stages=CORE)
    paths = table(tmp_path / "lake", "graphs")["source_path"].to_list()
    assert paths == [f"{tmp_path}/in/{number}/g{number}.npz" for number in range(10)]


def test_a_link_can_put_a_folder_in_a_second_split(tmp_path):
    save(tmp_path / "in/train/g.npz", tile_graph(1))
    (tmp_path / "in/valid").symlink_to("train")
    build(tmp_path / "in", tmp_path / "lake", stages=CORE)
    assert table(tmp_path / "lake", "graphs")["split"].to_list() == ["train", "valid"]


def test_the_tree_outlives_its_archive_and_the_archive_its_tree(clean, tmp_path):
    archive = tar(tmp_path)
    record = build(tmp_path, lake := tmp_path / "lake", stages=CORE)
    assert record.executed["layout-xla-default", "ingest"] == 2
    assert all("/tree/" in path for path in table(lake, "graphs")["source_path"])
    shutil.rmtree(tmp_path / "tree")
    assert not build(tmp_path, lake, stages=CORE).warnings
    assert all(path.startswith(str(archive)) for path in table(lake, "graphs")["source_path"])
    assert_same_tables(lake, clean / "lake", ignoring=["source_path", "fingerprint"], stages=CORE)
