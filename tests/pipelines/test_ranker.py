"""The `ranker` asset beside models that exist already."""

import pytest

from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import build, graphlake
from tests.pipelines.deployment import overview

pytestmark = pytest.mark.integration

COLLECTION, IN_BACKFILL = "layout-xla-random", {"dagster/backfill": "b"}


@pytest.fixture
def site(site):
    site.drop("layout/xla/random/train/a.npz", layout_graph(1))
    site.drop("layout/xla/random/test/t.npz", layout_graph(2))
    build(site.source, site.lake)
    return site


def materialize(site, partition=COLLECTION, tags=None, **config):
    run_config = {"ops": {"ranker": {"config": {"steps": 2} | config}}}
    return site.materialize(partition=partition, job="train_ranker", run_config=run_config, tags=tags)


def weights(site):
    path = site.lake / "_graphlake/models" / COLLECTION / "weights.pt"
    return path.read_bytes(), path.stat().st_mtime_ns


def train_by_hand(site, *arguments):
    assert graphlake("train", "--lake", site.lake, "--steps", 2, *arguments).exit_code == 0
    return weights(site)


def test_the_overview_shows_the_model_after_a_backfills_skips(site):
    materialize(site, tags=IN_BACKFILL)
    model = overview(site.instance, "ranker")
    for partition in ("tile-xla", "kaldi-nnet3"):
        materialize(site, partition, IN_BACKFILL)
        assert "skipped" in site.latest("ranker", partition)
        assert overview(site.instance, "ranker") == model
    assert model["path"].endswith(COLLECTION)


@pytest.mark.parametrize("tags", [None, IN_BACKFILL])
def test_a_model_that_was_trained_by_hand_is_kept_and_shown(site, tags):
    if tags:  # The command then replaces a model of the asset.
        materialize(site)
    theirs = train_by_hand(site, "--overwrite")
    result = materialize(site, tags=tags)
    [event] = result.asset_observations_for_node("ranker") or result.asset_materializations_for_node("ranker")
    assert "already holds a trained model" in event.metadata["skipped"].value
    assert weights(site) == theirs
    assert site.latest("ranker", COLLECTION)["path"].endswith(COLLECTION)
    materialize(site, overwrite=True, seed=1)
    assert weights(site)[0] != theirs[0]


def test_the_asset_trains_its_own_model_again_unless_more_would_be_lost(site):
    materialize(site)
    first = weights(site)
    site.drop("layout/xla/random/train/a.npz", layout_graph(3))
    build(site.source, site.lake)
    materialize(site)
    assert (second := weights(site))[0] != first[0]
    materialize(site, steps=1)
    assert weights(site) == second
    (joint := site.lake / "_graphlake/models/submission.csv").write_text("edited")
    materialize(site)
    assert (weights(site), joint.read_text()) == (second, "edited")
