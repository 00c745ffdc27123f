import random
from collections import Counter

import pytest

from graphlake.tables.folds import Member, assign_folds, family_of, with_one_spelling

BERT = "small_bert_bert_en_uncased_L-6_H-768_A-12"
FAMILIES = {
    "inception_v3_train": ["inception_v3_batch_128_train", "inception_v3_batch_8_train"],
    "inference_mlperf_ssd_1200": ["inference_mlperf_ssd_1200_batch_1", "inference_mlperf_ssd_1200_batch_128"],
    "mask_rcnn": ["mask_rcnn_batch_16_bf16_img1024", "mask_rcnn_batch_4_bf16_img1408"],
    "mlperf_bert": ["mlperf_bert_batch_24_2x2"],
    "mlperf_nmt": ["mlperf_nmt_1_shard_batch_8", "mlperf_nmt_batch_64"],
    "resnet50": ["resnet50.8x16.fp16", "resnet50.4x4.bf16.performance"],
    "resnet_v1_50_official": ["resnet_v1_50_official_batch_128_f32", "resnet_v1_50_official_batch_32_bf16"],
    "resnet_v2_152": ["resnet_v2_152_batch_128", "resnet_v2_152_batch_64"],
    f"{BERT}_test": [f"{BERT}_batch_size_32_test", f"{BERT}_batch_size_64_test"],
    "tf2_bert_pretrain_dynamic_batch_size": ["tf2_bert_pretrain_dynamic_batch_size"],
    "mine": ["mine", "mine-bs32", "mine_Batch8"],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_the_name_without_how_the_model_was_run(family):
    assert {family_of(stem) for stem in FAMILIES[family]} == {family}


@pytest.mark.parametrize(
    ("collection", "graph_id", "family", "structure"),
    [
        ("tile-xla", "retinanet.2x2.fp32_-342c949e14733d96", "retinanet", None),
        ("tile-xla", "inception_v3_batch_128_train_426e203f19335d17", "inception_v3_train", None),
        ("tile-custom", "resnet_v2_50_batch_16_e203f19335d17", "resnet_v2_50", None),
        ("tile-custom", "resnet_v2_50", "resnet_v2_50", "s"),
        ("tile-xla", "d6f5f54247bd1e58a10b9e7062c636ab", "d6f5f54247bd1e58a10b9e7062c636ab", "s"),
        ("layout-custom", "run_20240131", "run_20240131", "s"),
    ],
)
def test_a_kernel_whose_name_gives_its_model_goes_by_that_alone(collection, graph_id, family, structure):
    assert Member.of(collection, graph_id, "s", is_kernel=collection.startswith("tile")) == Member(
        collection, family, structure
    )


def test_case_and_separators_make_no_other_family():
    names = ["unet_3d.4x4.bf16", "unet3d", "resnet-50", "ResNet50", "net_1_12", "net_11_2"]
    members = with_one_spelling([Member.of("layout-custom", name, name, is_kernel=False) for name in names])
    assert [member.family for member in members] == ["unet3d", "unet3d", "ResNet50", "ResNet50", "net_1_12", "net_11_2"]


def test_a_chain_through_another_collection_joins_graphs():
    members = [
        Member("default", "c", "s1"),
        Member("random", "c", "s2"),
        Member("random", "b", "s2"),
        Member("default", "b", "s3"),
        Member("default", "a", "s3"),
        Member("default", "z", "s4"),
    ]
    placements = assign_folds(members, 5)
    assert [(placed.group, placed.fold) for placed in placements] == [("a", 0)] * 5 + [("z", 1)]


@pytest.fixture
def members():
    rng = random.Random(0)
    models = [(f"model{rng.randrange(150)}", f"structure{rng.randrange(300)}") for _ in range(120)]
    return [Member(collection, *model) for collection in ("default", "random") for model in rng.sample(models, 100)]


def test_no_family_or_structure_is_in_two_folds(members):
    folds = [placed.fold for placed in assign_folds(members, 5)]
    for keys in ([member.family for member in members], [member.structure for member in members]):
        assert len(set(zip(keys, folds, strict=True))) == len(set(keys))


def test_each_collection_is_spread_evenly(members):
    placed = zip(members, assign_folds(members, 5), strict=True)
    sizes = Counter((member.collection, placement.fold) for member, placement in placed)
    assert len(sizes) == 2 * 5
    assert max(sizes.values()) - min(sizes.values()) <= 2


def test_the_order_of_the_graphs_does_not_matter(members):
    assert assign_folds(members[::-1], 5) == assign_folds(members, 5)[::-1]
