import time

import pytest

from graphlake.engine.observer import Observer
from graphlake.engine.workers import Workers
from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.util.progress import report_share
from tests.lakes import build, only_stages, save


def test_the_bar_moves_inside_one_file(tmp_path, monkeypatch):
    steps, path = [], save(tmp_path / "g.npz", layout_graph(1, 50))
    monkeypatch.setattr("graphlake.hlo.rows.CHOICES_PER_BATCH", 1)
    monkeypatch.setattr("graphlake.hlo.graph_arrays._CHUNK_BYTES", 1)
    monkeypatch.setattr(Observer, "begin", lambda _, label, total: steps.append)
    build(path, tmp_path / "lake", stages=only_stages("ingest"))
    assert (len(steps), sum(steps)) == (50, path.stat().st_size)


@pytest.mark.parametrize("count", [1, 2])
def test_progress_arrives_while_the_work_lasts(tmp_path, count):
    steps, seen = [], tmp_path / "seen"

    class Watcher(Observer):
        def begin(self, label, total_bytes):
            return lambda done: (steps.append(done), seen.touch())

    def work():
        report_share(0.25)
        deadline = time.monotonic() + 60
        while not seen.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return seen.exists()

    with Workers(count, Watcher()) as workers:
        assert workers.map("work", work, [((), 100)]) == [True]
    assert steps == [25, 75]
