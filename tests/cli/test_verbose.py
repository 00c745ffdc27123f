import pytest

from graphlake.engine import overview
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import graphlake, save


@pytest.mark.parametrize("command", [["--verbose", "run"], ["run", "--verbose"], ["-v", "run", "-v"]])
def test_each_step_is_logged_once_and_only_on_request(tmp_path, command):
    arguments = [save(tmp_path / "in\x1b/g.npz", tile_graph(1, 3)).parent, "--lake", tmp_path / "lake", "--dry-run"]
    [line] = graphlake(*command, *arguments, "--workers", 1).stderr.splitlines()
    assert f"graphlake.sources.scan: Scanned {tmp_path}/in\\x1b: " in line
    assert graphlake("run", *arguments, "--workers", 1).stderr == ""


def test_an_error_gets_its_traceback(tmp_path):
    quiet, verbose = (graphlake("status", "--lake", tmp_path / "none", *flags).stderr for flags in ([], ["-v"]))
    assert ("Traceback" in quiet, "Traceback" in verbose, verbose.endswith(quiet)) == (False, True, True)


def test_a_file_that_ends_early_is_not_taken_for_an_abort(demo_lake, monkeypatch):
    def cut_short(*_):
        raise EOFError("Ran out of input")

    monkeypatch.setattr(overview, "overview_of", cut_short)
    assert "A file ended too early (Ran out of input)" in graphlake("status", "--lake", demo_lake).stderr
