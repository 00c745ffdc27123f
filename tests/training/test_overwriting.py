"""No training replaces an earlier result unasked."""

import pytest

from graphlake import Lake
from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.training.defaults import ResultExistsError
from graphlake.training.inputs import ModelInputs
from graphlake.training.model_folder import Experiment
from tests.faults import Killed
from tests.lakes import graphlake
from tests.reader.readings import LAYOUT, RANDOM, lake_of

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overwriting")
    names = [("train", "a"), ("train", "b"), ("test", "two\nlines ")]
    graphs = {(c, *name): layout_graph(seed) for c in (LAYOUT, RANDOM) for seed, name in enumerate(names)}
    lake_of(folder, graphs)
    return folder / "lake"


@pytest.fixture
def command(lake, tmp_path, monkeypatch):
    monkeypatch.setattr("graphlake.pipelines.local.record_model", lambda *arguments: None)  # Dagster takes a second.
    return lambda *flags: graphlake("train", "--lake", lake, "--out", tmp_path, "--steps", 2, *flags)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def rows_of(folder):
    return (folder / "submission.csv").read_text().removeprefix("ID,TopConfigs\n")


def assert_refused(command, folder, flags, message):
    before = files_in(folder)
    result = command(*flags)
    assert (result.exit_code, message in result.stderr, "--overwrite" in result.stderr) == (1, True, True)
    assert files_in(folder) == before


def test_finished_weights_are_replaced_only_when_asked(command, tmp_path):
    assert command("--collection", RANDOM).exit_code == 0
    weights = (tmp_path / RANDOM / "weights.pt").read_bytes()
    # The model that comes first has nothing in its way, and is not trained either.
    assert_refused(command, tmp_path, ["--seed", 1], "already holds a trained model")
    (tmp_path / RANDOM / "checkpoint.pt").unlink()
    assert_refused(command, tmp_path, ["--seed", 1, "--resume"], "already holds a trained model")

    assert command("--seed", 1, "--overwrite").exit_code == 0
    assert (tmp_path / RANDOM / "weights.pt").read_bytes() != weights
    assert rows_of(tmp_path) == rows_of(tmp_path / LAYOUT) + rows_of(tmp_path / RANDOM)


def test_a_checkpoint_is_not_dropped_for_want_of_resume(lake, tmp_path):
    from graphlake.training.reference import train_reference

    def dying(progress):
        raise Killed

    inputs = ModelInputs.of(Lake(lake), Experiment((LAYOUT,), 2, 0))
    with pytest.raises(Killed):
        train_reference(inputs, tmp_path, dying)
    with pytest.raises(ResultExistsError, match="Finish it with --resume"):
        train_reference(inputs, tmp_path, print)
    assert train_reference(inputs, tmp_path, print, overwrite=True).read_record() == inputs.record


def test_another_models_rows_are_replaced_only_when_asked(command, tmp_path):
    assert command("--collection", LAYOUT).exit_code == 0
    assert_refused(command, tmp_path, ["--together"], f"another model's rows for {LAYOUT}")
    assert command("--together", "--overwrite").exit_code == 0
    assert rows_of(tmp_path) == rows_of(tmp_path / f"{LAYOUT}+{RANDOM}")


@pytest.mark.parametrize("mine", ["my notes", "ID,TopConfigs,note\ntile:xla:a,0,good\n"])
def test_a_file_of_the_users_is_replaced_only_when_asked(command, tmp_path, mine):
    (tmp_path / "submission.csv").write_text(mine)
    assert_refused(command, tmp_path, ["--collection", LAYOUT], "was not written by graphlake")
    assert command("--collection", LAYOUT, "--overwrite").exit_code == 0
    assert rows_of(tmp_path) == rows_of(tmp_path / LAYOUT)


def test_rows_whose_model_is_elsewhere_stay(command, tmp_path):
    (tmp_path / "submission.csv").write_text("ID,TopConfigs\ntile:xla:a,1;0\n")
    assert command("--collection", LAYOUT).exit_code == 0
    assert rows_of(tmp_path) == "tile:xla:a,1;0\n" + rows_of(tmp_path / LAYOUT)


def test_a_fold_never_reaches_the_joint_submission(command, tmp_path):
    result = command("--collection", LAYOUT, "--fold", 0, "--overwrite")
    assert (result.exit_code, (tmp_path / "submission.csv").exists()) == (0, False)
    assert "graphlake score" not in result.stdout
    assert rows_of(tmp_path / f"{LAYOUT}-fold-0")

    assert command("--collection", RANDOM).exit_code == 0
    assert rows_of(tmp_path) == rows_of(tmp_path / RANDOM)


def test_a_deleted_joint_submission_gets_every_models_rows_again(command, tmp_path):
    assert command("--collection", LAYOUT).exit_code == 0
    (tmp_path / "submission.csv").unlink()
    assert command("--collection", RANDOM).exit_code == 0
    assert rows_of(tmp_path) == rows_of(tmp_path / LAYOUT) + rows_of(tmp_path / RANDOM)
