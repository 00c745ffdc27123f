import os

import pytest

from graphlake.tpugraphs.synthetic import write_sample
from tests.lakes import build
from tests.readers import datasets  # noqa: F401 (a fixture)
from tests.reference import DATA
from tests.servers import bucket, cluster, s3_endpoint  # noqa: F401 (fixtures)


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """No test cuts the power. Commands and workers in processes of their own still sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def _no_lake_in_the_environment(monkeypatch):
    monkeypatch.delenv("GRAPHLAKE_LAKE", raising=False)
    monkeypatch.delenv("GRAPHLAKE_SOURCE", raising=False)
    monkeypatch.delenv("GRAPHLAKE_PLUGINS", raising=False)
    monkeypatch.delenv("GRAPHLAKE_SCHEDULER", raising=False)


@pytest.fixture(scope="session")
def demo_source(tmp_path_factory):
    """The demo's files. Do not change them."""
    folder = tmp_path_factory.mktemp("demo-source")
    write_sample(folder)
    return folder


@pytest.fixture(scope="session")
def demo_lake(demo_source, tmp_path_factory):
    """A lake of the demo's files. Do not change it."""
    lake = tmp_path_factory.mktemp("demo-lake")
    build(demo_source, lake)
    return lake


@pytest.fixture(scope="session")
def real_lake(tmp_path_factory):
    """A lake of the real TpuGraphs files. Do not change it."""
    if not DATA.is_dir():
        pytest.skip("the reference data (../shared/data) is absent")
    lake = tmp_path_factory.mktemp("real-lake")
    build(DATA / "tpugraphs/npz", lake)
    return lake
