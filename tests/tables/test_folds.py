import pytest

from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, save, table


def folds_of(lake):
    rows = table(lake, "folds").select("collection", "graph_id", "fold").rows()
    return {(collection.removeprefix("layout-xla-"), graph_id): fold for collection, graph_id, fold in rows}


def test_the_demo_has_five_folds_of_its_labelled_graphs(demo_lake):
    folds = table(demo_lake, "folds")
    labelled = table(demo_lake, "graphs").filter(table(demo_lake, "graphs")["split"] != "test")
    assert folds.select("collection", "graph_id").equals(labelled.select("collection", "graph_id"))
    for collection in folds.partition_by("collection"):
        assert sorted(collection["fold"]) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
        assert collection.filter(family="alder")["fold"].n_unique() == 1


@pytest.mark.integration
def test_folds_follow_the_related_collection_and_the_option(tmp_path):
    source, lake = tmp_path / "npz/layout/xla", tmp_path / "lake"
    for seed, name in enumerate(["train/a_batch_8", "valid/b", "train/c"]):
        save(source / f"default/{name}.npz", layout_graph(seed, 4))
    build(source, lake)
    assert folds_of(lake) == {("default", "a_batch_8"): 0, ("default", "b"): 1, ("default", "c"): 2}

    # It has the family of one graph and the structure of another.
    save(source / "random/train/a_batch_64.npz", layout_graph(2, 4, batch=64))
    build(source, lake)
    joined = {("default", "a_batch_8"): 0, ("default", "c"): 0, ("random", "a_batch_64"): 0, ("default", "b"): 1}
    assert folds_of(lake) == joined

    save(source / "random/train/z.npz", layout_graph(3, 4))
    assert ("layout-xla-default", "folds") not in build(source, lake, options={"folds": 5}).executed
    save(source / "default/train/z.npz", layout_graph(3, 4))
    build(source, lake, options={"folds": 2})
    assert set(folds_of(lake).values()) == {0, 1}


def test_each_models_kernels_share_a_fold_though_all_models_share_a_kernel(tmp_path):
    models = ["alexnet_train_batch_32", "resnet50.2x2.fp16", "resnet50.8x8.fp32", "xception_imagenet"]
    for number, model in enumerate(models):
        for seed in (0, number + 1):
            save(tmp_path / f"npz/tile/xla/train/{model}_-{number}{seed}2c949e14733d96.npz", tile_graph(seed, 4))
    build(tmp_path / "npz", tmp_path / "lake")
    assert table(tmp_path / "lake", "folds").group_by("family", "fold").len().sort("fold").rows() == [
        ("resnet50", 0, 4),
        ("alexnet_train", 1, 2),
        ("xception_imagenet", 2, 2),
    ]


def test_the_real_files_are_folded_by_model(real_lake):
    folds = table(real_lake, "folds")
    families = {"unet3d", "testdata", "retinanet", "inception_v3_train"}
    assert sorted(folds.select("family", "fold").unique()["family"]) == sorted(families)
