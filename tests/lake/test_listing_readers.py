"""A reader that is listing a folder when it changes gets all of one version, or an error."""

import os
import time

import pytest

from graphlake.lake.replacing import remove_folder, remove_leftovers, replace_folder
from graphlake.storage import local
from graphlake.storage.local import LocalStorage

pytestmark = pytest.mark.usefixtures("waiting_for_readers")

STORAGE = LocalStorage()
OLD = ["split=train/a1.parquet", "split=train/b.parquet", "split=valid/c1.parquet"]
REPLACED = ["split=train/a2.parquet", "split=train/b.parquet", "split=valid/c2.parquet"]
GROWN = [*OLD, "split=train/d.parquet", "split=valid/e.parquet"]


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))


def begin_listing(folder):
    """Read the first split's names now. The function returned looks them up, as DuckDB does, and lists the rest."""
    names = [f"split=train/{name}" for name in os.listdir(folder / "split=train")]

    def finish():
        found = [name for name in names if (folder / name).exists()]
        found += [name for name in files_in(folder) if name.startswith("split=valid")]
        return "an error" if any("unfinished" in name for name in found) else sorted(found)

    return finish


def change_to(names, tmp_path):
    write(tmp_path / "staged", set(names) - set(OLD))
    paths = [str(tmp_path / name) for name in ("live", "staged", "scratch")]
    return replace_folder(STORAGE, paths[0], names, *paths[1:])


@pytest.fixture
def live(tmp_path):
    write(tmp_path / "live", OLD)
    return tmp_path / "live"


@pytest.mark.parametrize("new", [REPLACED, GROWN], ids=["files are replaced", "files are added"])
def test_a_listing_that_begins_just_before_the_change(live, tmp_path, monkeypatch, new):
    if os.statvfs(live).f_flag & (getattr(os, "ST_NOATIME", 0) | getattr(os, "ST_NODIRATIME", 0)):
        pytest.skip("this disk does not record when a folder is listed")
    listings, sleep = [], time.sleep

    def list_while_the_run_watches(seconds):
        sleep(0.02)  # Access times come from a clock that ticks every few milliseconds.
        listings.append(begin_listing(live))

    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", list_while_the_run_watches)
        leftovers = change_to(new, tmp_path)
    assert [finish() for finish in listings] == ["an error"]
    remove_leftovers(STORAGE, leftovers)
    assert files_in(live) == sorted(new)


def test_a_folder_that_was_listed_earlier_is_swapped_in_one_step(live, tmp_path):
    assert begin_listing(live)() == OLD
    assert change_to(REPLACED, tmp_path) == []
    assert files_in(live) == REPLACED


def test_the_files_of_a_removed_folder_outlive_a_listing(live, tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append((seconds > 0, set(OLD) < set(files_in(live)))))
    remove_folder(STORAGE, str(live), str(tmp_path / "scratch"))
    assert waits == [(True, True)]
    assert not live.exists()


def test_a_file_that_is_overwritten_is_never_silently_missing(live, tmp_path, monkeypatch):
    seen, link = [], local._link
    monkeypatch.setattr(local, "exchange", lambda first, second: False)
    monkeypatch.setattr(local, "_link", lambda *paths: (seen.append(begin_listing(live)()), link(*paths)))
    write(tmp_path / "staged", OLD[:1])
    remove_leftovers(STORAGE, change_to(OLD, tmp_path))
    assert "an error" in seen
    assert all(found in (OLD, "an error") for found in seen)
    assert files_in(live) == OLD
