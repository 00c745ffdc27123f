"""Installed outside the checkout, as users get it."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

CHECKOUT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_works(tmp_path, origin):
    if not (CHECKOUT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    requirement = f"git+{CHECKOUT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", CHECKOUT, tmp_path / "clone")
        run(sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone")
        requirement = next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    assert sorted(path.name.partition("-")[0] for path in packages.iterdir()) == ["graphlake", "graphlake"]

    # The dependencies are borrowed from this environment, but not its editable graphlake.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    elsewhere = {"cwd": tmp_path, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    assert str(packages) in run(python, "-c", "import graphlake.assets as a; print(a.__file__)", **elsewhere)
    assert "holds 59 files" in run(tmp_path / "venv/bin/graphlake", "demo", **elsewhere)
