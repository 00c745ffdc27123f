import json
import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from graphlake import Lake, LakeChangedError, Normalizer
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.training.inputs import ModelInputs
from graphlake.training.model_folder import Experiment, ModelFolder
from tests.faults import Killed
from tests.lakes import build, graphlake, only_stages, save
from tests.reader.readings import BOTH, FOLDED, LAYOUT, RANDOM, full_ids, lake_of, path_of

pytestmark = pytest.mark.integration

KINDS = ["tile-xla", "layout-xla-default"]


def inputs_of(lake, collection, steps=200, seed=0):
    return ModelInputs.of(Lake(lake), Experiment((collection,), steps, seed))


def train(lake, collection, out, steps=200, seed=0, report=lambda progress: None, **options):
    from graphlake.training.reference import train_reference

    return train_reference(inputs_of(lake, collection, steps, seed), out, report, **options)


def weights_in(folder):
    import torch

    return {name: tensor.tolist() for name, tensor in torch.load(folder / "weights.pt").items()}


def command(*arguments):
    result = graphlake("train", "--steps", 3, *arguments)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def lake(demo_lake, tmp_path):
    return shutil.copytree(demo_lake, tmp_path / "lake")


@pytest.mark.parametrize("collection", KINDS)
def test_the_model_learns_the_demo(demo_lake, tmp_path, collection):
    assert train(demo_lake, collection, tmp_path).read_scores()["kendall_tau"] > 0.5


@pytest.mark.parametrize("collection", KINDS)
def test_it_learns_nothing_from_shuffled_labels(demo_source, tmp_path, collection):
    """The valid split keeps its labels. A model of noise can agree with them by chance, so shuffles are averaged."""
    folder, taus = "npz/" + collection.replace("-", "/"), []
    shutil.copytree(demo_source / folder, tmp_path / folder)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        for path in sorted((tmp_path / folder / "train").glob("*.npz")):
            arrays = dict(np.load(path))
            save(path, arrays | {"config_runtime": rng.permutation(arrays["config_runtime"])})
        build(tmp_path / "npz", tmp_path / "lake")
        model = train(tmp_path / "lake", collection, tmp_path / f"out{seed}", seed=seed)
        taus.append(model.read_scores()["kendall_tau"])
    assert abs(np.mean(taus)) < 0.15, taus


def test_the_seed_decides_the_model(demo_lake, tmp_path):
    models = (train(demo_lake, KINDS[1], tmp_path, 5, seed, overwrite=True) for seed in (1, 1, 2))
    first, again, other = (model.read_scores() for model in models)
    assert first == again != other


def test_the_command_saves_weights_scores_and_one_valid_submission(demo_lake, tmp_path, torch):
    from graphlake.training.ranker import Ranker
    from graphlake.training.reference import validate

    lake, out = shutil.copytree(demo_lake, tmp_path / "lake"), tmp_path / "out"
    for collection, config_features in zip(KINDS, (24, 21), strict=True):
        result = graphlake("train", "--lake", lake, "--collection", collection, "--steps", 10, "--out", out)
        assert result.exit_code == 0, result.output
        scores = json.loads((out / collection / "scores.json").read_text())
        assert f"{scores['kendall_tau']:.4f}" in result.stdout
        model = Ranker(140, config_features)
        model.load_state_dict(torch.load(out / collection / "weights.pt"))
        assert validate(model, inputs_of(lake, collection).valid, print) == pytest.approx(scores)

    checked = graphlake("score", out / "submission.csv", "--lake", lake)
    assert (checked.exit_code, checked.stderr) == (0, "")
    assert checked.stdout.splitlines() == [f"{name}: 1 valid row, 0 with runtimes to score" for name in sorted(KINDS)]


def test_the_command_refuses_what_it_cannot_do(demo_lake):
    result = graphlake("train", "--lake", demo_lake, "--collection", "layout-custom")
    assert (result.exit_code, "no train split of layout-custom" in result.stderr) == (1, True)
    for arguments, message in [
        (["--device", "gpu"], "torch cannot use the device 'gpu'"),
        (["--device", "cuda:99"], "torch cannot use the device 'cuda:99'"),
        (["--fold", 5], "A fold cannot be 5"),
    ]:
        result = graphlake("train", "--lake", demo_lake, *arguments)
        assert (result.exit_code, message in result.stderr) == (1, True)
    assert graphlake("train", "--lake", demo_lake, "--out", demo_lake / "models").exit_code == 2


def test_a_train_split_needs_one_graph_with_something_to_rank(tmp_path):
    source, lake = tmp_path / "source", tmp_path / "lake"
    save(source / "single.npz", layout_graph(0, 1))
    save(source / "blind.npz", layout_graph(1, labelled=False))
    build(source, lake)
    with pytest.raises(GraphlakeError, match="two distinct configs with runtimes"):
        train(lake, "layout-custom", tmp_path / "out")
    save(source / "good.npz", layout_graph(2))
    build(source, lake)
    trained = train(lake, "layout-custom", tmp_path / "out", 3)
    assert (trained.read_scores(), trained.submission.read_text()) == ({}, "ID,TopConfigs\n")


@pytest.mark.parametrize("collection", KINDS)
def test_adapted_graphs_keep_their_meaning_when_batched(demo_lake, collection):
    from torch_geometric.loader import DataLoader

    from graphlake.training.pyg import to_pyg

    graphs = list(Lake(demo_lake).dataset(collection, "valid"))
    batches = [graph.configs([7, 0, 3]) for graph in graphs]
    [joined] = DataLoader(list(map(to_pyg, graphs, batches)), batch_size=len(graphs))
    graph, batch, start = graphs[1], batches[1], len(graphs[0].node_ids)
    assert np.array_equal(joined.x[start:], graph.node_feat)
    assert np.array_equal(joined.edge_index[:, len(graphs[0].edge_index) :].T - start, graph.edge_index)
    assert joined.config_ids.tolist() == [[7, 0, 3]] * 2
    if batch.normalizer_ns is None:
        slots = len(graph.node_config_ids)
        assert np.array_equal(joined.config_node_index[-slots:] - start, graph.node_config_ids)
        assert np.array_equal(joined.config_x[-slots:, 2], batch.features[2])
        assert np.array_equal(joined.y[1], batch.runtime_ns)
    else:
        assert np.array_equal(joined.config_x[1], batch.features)
        assert np.array_equal(joined.y[1], batch.runtime_ns / batch.normalizer_ns)


def test_a_fold_of_two_collections(lake, tmp_path):
    import dagster as dg

    out, name = tmp_path / "out", f"{LAYOUT}+{RANDOM}-fold-2"
    command("--lake", lake, "--out", out, "--collection", LAYOUT, "--collection", "tile-xla")
    joint = (out / "submission.csv").read_bytes()
    result = command(
        "--lake", lake, "--out", out, "--collection", RANDOM, "--collection", LAYOUT, "--together", "--fold", 2
    )

    record = json.loads((out / name / "model.json").read_text())
    assert record["experiment"] == {"collections": BOTH, "steps": 3, "seed": 0, "fold": 2}
    seen = Lake(lake).dataset(BOTH, FOLDED, folds=[0, 1, 3, 4], **record["options"])
    assert record["data_version"] == seen.version
    assert Normalizer.load(out / name / "normalizer.json") == seen.fit_normalizer("log")
    held_out = ModelInputs.of(Lake(lake), Experiment(tuple(BOTH), 3, 0, 2)).valid
    assert full_ids(held_out) == full_ids(Lake(lake).dataset(BOTH, FOLDED, folds=[2]))
    assert f"{name}: step 3 of 3, loss" in result.stderr

    assert (out / "submission.csv").read_bytes() == joint
    with dg.DagsterInstance.from_config(str(lake / "_graphlake/dagster")) as instance:
        assert {run.job_name for run in instance.get_runs()} == {"train_ranker"}
        records = instance.fetch_materializations(dg.AssetKey("ranker"), limit=2).records
    assert {(r.partition_key, r.asset_materialization.metadata["data_version"].value) for r in records} == {
        (collection, seen.version) for collection in BOTH
    }


def test_together_gives_one_model_for_each_kind(lake):
    command("--lake", lake, "--together")
    layouts = f"{LAYOUT}+{RANDOM}+layout-nlp-default+layout-nlp-random"
    assert {path.parent.name for path in lake.glob("_graphlake/models/*/weights.pt")} == {"tile-xla", layouts}


def test_a_resumed_training_ends_as_an_unbroken_one(demo_lake, tmp_path):
    def dying(progress):
        if progress.startswith("step 12 "):
            raise Killed

    whole, reports = train(demo_lake, LAYOUT, tmp_path / "whole", 40, resume=True), []
    with pytest.raises(Killed):
        train(demo_lake, LAYOUT, tmp_path, 40, report=dying)
    with pytest.raises(GraphlakeError, match=r"has not ended.* --resume"):
        ModelFolder(tmp_path / LAYOUT).read_record()
    resumed = train(demo_lake, LAYOUT, tmp_path, 40, report=reports.append, resume=True)
    assert reports[0] == "resuming after step 12"
    assert (weights_in(resumed.path), resumed.read_scores()) == (weights_in(whole.path), whole.read_scores())

    longer = train(demo_lake, LAYOUT, tmp_path, 45, report=reports.append, resume=True)
    assert "resuming after step 40" in reports
    assert weights_in(longer.path) != weights_in(whole.path)


def test_what_cannot_be_resumed(tmp_path):
    lake, out = tmp_path / "lake", tmp_path / "out"
    lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0)})
    checkpoint = train(lake, LAYOUT, out, 4).checkpoint
    lake_of(tmp_path, {(LAYOUT, "train", "b"): layout_graph(1)})
    for steps, seed, cause in [(4, 1, "the seed 0"), (3, 0, "done 4 steps"), (4, 0, "data has changed")]:
        with pytest.raises(GraphlakeError, match=f"Cannot resume from .*{cause}"):
            train(lake, LAYOUT, out, steps, seed, resume=True)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-99])
    with pytest.raises(GraphlakeError, match=r"checkpoint\.pt is damaged"):
        train(lake, LAYOUT, out, 4, resume=True)


def test_a_run_goes_ahead_while_the_command_trains(tmp_path, monkeypatch):
    def run_once(model, progress):
        if progress.startswith("step 1 "):
            with LakeFolder.at(tmp_path / "lake").lock(lambda: pytest.fail("the lake is locked")):
                pass
            lake_of(tmp_path, {(LAYOUT, "train", "b"): layout_graph(1)})

    lake = lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0)})
    before = inputs_of(tmp_path / "lake", LAYOUT).record.data_version
    monkeypatch.setattr("graphlake.cli.train._report", run_once)
    command("--lake", tmp_path / "lake", "--out", tmp_path / "out")
    assert lake.dataset(LAYOUT, "train").graph_ids == ("a", "b")
    assert ModelFolder(tmp_path / "out" / LAYOUT).read_record().data_version == before


def test_the_command_waits_for_a_run_that_is_changing_its_tables(tmp_path, monkeypatch):
    def finish_the_run(terminal, warning):
        assert "Waiting for another run" in warning
        run.close()
        build(tmp_path / "source", tmp_path / "lake")

    lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0)})
    save(path_of(tmp_path / "source", LAYOUT, "train", "b"), layout_graph(1))
    build(tmp_path / "source", tmp_path / "lake", stages=only_stages("ingest"))
    monkeypatch.setattr("graphlake.cli.terminal.Terminal.warn", finish_the_run)
    with ExitStack() as run:
        run.enter_context(LakeFolder.at(tmp_path / "lake").lock(pytest.fail))
        assert "training on 2 graphs" in command("--lake", tmp_path / "lake").stderr


def test_a_run_that_replaces_what_is_still_needed_keeps_the_model(tmp_path):
    def replace_valid(progress):
        if progress.startswith("step 1 "):
            lake_of(tmp_path, {(LAYOUT, "valid", "b"): layout_graph(2)})

    lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0), (LAYOUT, "valid", "b"): layout_graph(1)})
    with pytest.raises(LakeChangedError, match="a run has replaced graphs"):
        train(tmp_path / "lake", LAYOUT, tmp_path / "out", 2, report=replace_valid)
    assert "kendall_tau" in train(tmp_path / "lake", LAYOUT, tmp_path / "out", 2, resume=True).read_scores()


def test_the_asset_takes_no_lock_and_shows_that_it_lives(lake, monkeypatch):
    import dagster as dg

    from graphlake.pipelines.definitions import LakeResource, definitions_for

    monkeypatch.setattr("graphlake.assets.model._HEARTBEAT_SECONDS", 0.01)
    job = definitions_for(LakeResource(path=str(lake))).resolve_job_def("train_ranker")
    config = {"steps": 3, "together_with": [LAYOUT], "fold": 0}
    with LakeFolder.at(lake).lock(pytest.fail), dg.instance_for_test() as instance:
        result = job.execute_in_process({"ops": {"ranker": {"config": config}}}, instance, RANDOM)
        assert "Still training." in [event.user_message for event in instance.all_logs(result.run_id)]
        assert instance.get_run_by_id(result.run_id).tags["graphlake/lake"] == str(lake)
    [made] = result.asset_materializations_for_node("ranker")
    assert made.metadata["path"].value.endswith(f"{LAYOUT}+{RANDOM}-fold-0")
    assert made.metadata["test_graphs"].value == 2


def test_it_trains_from_a_snapshot(tmp_path):
    lake = lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0)})
    before = inputs_of(tmp_path / "lake", LAYOUT).record.data_version
    graphlake("snapshot", "paper", "--lake", tmp_path / "lake")
    lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(1), (LAYOUT, "train", "b"): layout_graph(2)})
    assert len(lake.dataset(LAYOUT, "train")) == 2
    assert "training on 1 graph" in command("--lake", tmp_path / "lake", "--snapshot", "paper").stderr
    assert ModelFolder(tmp_path / "lake/_graphlake/models" / LAYOUT).read_record().data_version == before
