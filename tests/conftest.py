import os

import pytest

from graphlake.storage import listers
from graphlake.storage.local import LocalStorage
from graphlake.tpugraphs.synthetic import write_sample
from graphlake.util.process import collect_garbage_rarely, keep_freed_memory
from tests.lakes import build
from tests.readers import datasets  # noqa: F401 (a fixture)
from tests.reference import DATA
from tests.servers import bucket, cluster, s3_endpoint  # noqa: F401 (fixtures)


@pytest.fixture(scope="session", autouse=True)
def _tuned_like_a_worker():
    """The tests run shards in their own process."""
    collect_garbage_rarely()
    keep_freed_memory()


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """No test cuts the power. Commands and workers in processes of their own still sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_readers():
    """Few tests list a table while it changes. Those ask for `waiting_for_readers`."""
    with pytest.MonkeyPatch.context() as patch:
        usual = listers.WATCH_SECONDS, LocalStorage.listing_seconds
        patch.setattr(listers, "WATCH_SECONDS", 0)
        patch.setattr(LocalStorage, "listing_seconds", 0)
        yield usual


@pytest.fixture
def waiting_for_readers(_no_waiting_for_readers, monkeypatch):
    watch_seconds, listing_seconds = _no_waiting_for_readers
    monkeypatch.setattr(listers, "WATCH_SECONDS", watch_seconds)
    monkeypatch.setattr(LocalStorage, "listing_seconds", listing_seconds)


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
