import subprocess
import sys

from tests.lakes import graphlake


def test_without_torch_the_command_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = graphlake("train", "--lake", tmp_path)
    assert result.exit_code == 1
    assert "pip install '.[torch]'" in result.stderr


def test_the_model_has_its_own_job_and_loading_it_needs_no_torch():
    code = """
import sys
sys.modules["torch"] = None
from graphlake.pipelines.definitions import defs
for job in ("build_lake", "train_ranker"):
    print("ranker" in {key.to_user_string() for key in defs.resolve_job_def(job).asset_layer.executable_asset_keys})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
