"""As in a container: neither the installed package nor the home can be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graphlake.errors import is_importable
from tests.servers import copy_tree, require_program, small_source

pytestmark = pytest.mark.integration

CHECKOUT = Path(__file__).resolve().parents[1]
TAU = "import graphlake; print(graphlake.metrics.kendall_tau([1, 2, 3, 4, 5], [1, 2, 3, 5, 4]))"
READER = """
import sys
import numpy as np
import polars as pl
import graphlake

lake, source = graphlake.Lake(sys.argv[1]), np.load(sys.argv[2])
collection, name = "layout-xla-random", sys.argv[2].rpartition("/")[2].removesuffix(".npz")
nodes = lake.table("nodes").filter(pl.col("collection") == collection, graph_id=name).collect()
assert np.array_equal(nodes["opcode"], source["node_opcode"])
graph = lake.dataset(collection, "train")[name]
assert np.array_equal(graph.runtime_ns, source["config_runtime"])
assert np.array_equal(graph.configs(graph.config_ids).features, source["node_config_feat"])
"""


def make_read_only(folder):
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    shutil.copytree(CHECKOUT / "graphlake", folder / "graphlake", ignore=shutil.ignore_patterns("__pycache__"))
    make_read_only(folder)
    return folder


@pytest.fixture
def python(image, tmp_path):
    """Runs Python with `image` for its package, its home and its working folder. Any warning is a failure."""
    command = [sys.executable]
    if os.geteuid() == 0:  # Without its capabilities, root too is bound by the modes of files.
        require_program("setpriv")
        command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *command]
    (tmp_path / "tmp").mkdir()

    def run(*arguments, **settings):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_"))}
        places = {"HOME": str(image), "PYTHONPATH": str(image), "TMPDIR": str(tmp_path / "tmp")}
        options = {"cwd": image, "env": inherited | places | settings, "capture_output": True, "text": True}
        result = subprocess.run([*command, *map(str, arguments)], **options)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return result.stdout

    return run


def machine_code(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.nbc")}


def test_the_demo_verify_and_the_reader(python, tmp_path):
    lake = tmp_path / "lake[1]"  # For such a name, Dagster needs a link in the user's cache.
    files = 59 if is_importable("onnx") else 58
    assert f"holds {files} files" in python("-m", "graphlake", "demo", "--lake", lake, "--workers", 2)
    assert f"compared {files} graphs" in python("-m", "graphlake", "verify", "--lake", lake, "--workers", 1)
    make_read_only(lake)
    python("-c", READER, lake, lake / "_graphlake/demo-source/npz/layout/xla/random/train/alder_batch_8.npz")
    assert list(tmp_path.glob("tmp/graphlake-*/reader/*/*.arrow"))


@pytest.mark.parametrize("s3_endpoint", ["minio"], indirect=True)
def test_a_lake_on_s3(python, bucket, tmp_path):
    local, lake = small_source(tmp_path / "npz", files=1), f"{bucket}/lake"
    source = copy_tree(local, f"{bucket}/npz")
    assert "holds 1 file" in python("-m", "graphlake", "run", source, "--lake", lake, "--workers", 1)
    python("-c", READER, lake, local / "layout/xla/random/train/model_0.npz")
    assert list(tmp_path.glob("tmp/graphlake-*/lakes/*/_graphlake/dagster"))


def test_a_kernel_is_compiled_once(python, tmp_path):
    assert python("-c", TAU) == "0.8\n"
    first = machine_code(tmp_path / "tmp")
    assert python("-c", TAU) == "0.8\n"
    assert machine_code(tmp_path) == first != {}


def test_numba_s_own_setting_is_followed_and_left_as_it_was(python, tmp_path):
    chosen = tmp_path / "chosen"
    printed = python("-c", f"{TAU}; import numba; print(numba.config.CACHE_DIR)", NUMBA_CACHE_DIR=str(chosen))
    assert printed == f"0.8\n{chosen}\n"
    assert machine_code(tmp_path) == machine_code(chosen) != {}


@pytest.mark.parametrize(
    "hardship",
    [
        "import os, tempfile; tempfile.tempdir = os.environ['HOME']",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
    ],
    ids=["nowhere to write", "no room"],
)
def test_a_kernel_that_cannot_be_kept_still_runs(python, tmp_path, hardship):
    assert python("-c", f"{hardship}; {TAU}") == "0.8\n"
    assert machine_code(tmp_path) == {}
