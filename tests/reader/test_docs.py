import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.lakes import graphlake

TEXT = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
FRAMEWORKS = ("torch", "jax", "lightgbm")


@pytest.fixture(autouse=True)
def _beside_the_demo(demo_lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lake").symlink_to(demo_lake)


def blocks_for(framework):
    """The page's code that imports a framework. With None, it is the code that imports none."""
    blocks = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
    return [each for each in blocks if next((f for f in FRAMEWORKS if f"import {f}" in each), None) == framework]


def run_blocks(framework):
    names = {}
    for block in blocks_for(framework):
        exec(block, names)
    return names


def test_the_pages_code_leads_from_a_lake_to_a_submission():
    names = run_blocks(None)

    assert np.mean(names["taus"]) > 0.4
    assert Path("submission.csv").read_text().splitlines()[1].startswith("layout:xla:default:oak_batch_16,")
    result = graphlake(*re.findall(r"`graphlake (score .*?)`", TEXT)[0].split())
    assert result.exit_code == 0, result.output


@pytest.mark.integration
def test_the_cross_validation_learns_in_every_fold(demo_lake):
    import torch

    torch.set_num_threads(1)
    Path("lake").unlink()
    shutil.copytree(demo_lake, "lake")
    assert graphlake(*re.findall(r"`graphlake (snapshot .*?)`", TEXT)[0].split()).exit_code == 0
    taus = run_blocks("torch")["fold_taus"]
    assert len(taus) == 5
    assert min(taus) > 0.4, taus


@pytest.mark.parametrize("framework", ["jax", "lightgbm"])
def test_a_whole_model_takes_under_25_lines(framework):
    [block] = blocks_for(framework)
    assert len(block.splitlines()) < 25


def run_apart(framework, last_lines):
    """JAX and LightGBM start threads, which would endanger the tests that fork."""
    [block] = blocks_for(framework)
    result = subprocess.run([sys.executable, "-c", f"{block}\n{last_lines}"], capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return [float(word) for word in result.stdout.splitlines()[-1].split()]


@pytest.mark.integration
def test_the_model_in_jax_learns_and_is_traced_once():
    last_lines = """
traces = []
counted = jax.jit(lambda batch: traces.append(1) or loss_of(weights, batch))
losses = [float(counted(batch)) for _ in range(3) for batch in batches]
print(len(traces), max(losses))
"""
    num_traces, worst_loss = run_apart("jax", last_lines)
    assert num_traces == 1
    assert worst_loss < np.log(2) / 2  # A model that knows nothing has ln 2.


@pytest.mark.integration
def test_the_gradient_boosted_model_learns():
    """The demo's made-up runtimes have only a little to do with padding."""
    assert min(run_apart("lightgbm", "print(*taus)")) > 0.25
