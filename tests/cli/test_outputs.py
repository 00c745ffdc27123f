"""A page or a drawing replaces only an earlier one."""

import pytest

from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import CORE, build, graphlake, save


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("outputs")
    build(save(place / "source/a.npz", layout_graph(0, 4)), place / "lake", stages=CORE)
    (place / "link.svg").symlink_to(place / "source/a.npz")
    return place


@pytest.mark.parametrize("command", [["report", "--out"], ["explain", "a", 0, "--svg"], ["explain", "a", 0, "--dot"]])
@pytest.mark.parametrize("pattern", ["source/a.npz", "link.svg", "lake/README.md", "lake/graphs/*/*/*.parquet"])
def test_a_source_or_a_file_of_the_lake_is_not_replaced(place, command, pattern):
    precious = min(place.glob(pattern))
    before = precious.read_bytes()
    result = graphlake(*command, precious, "--lake", place / "lake")
    assert (result.exit_code, "Choose another file" in result.stderr, precious.read_bytes()) == (1, True, before)


def test_no_drawing_lands_among_a_tables_files(place):
    result = graphlake("explain", "a", 0, "--svg", place / "lake/nodes/a.svg", "--lake", place / "lake")
    assert (result.exit_code, "belongs to the lake" in result.stderr) == (1, True)


@pytest.mark.parametrize("option", ["--svg", "--dot"])
def test_an_empty_file_or_an_earlier_drawing_is_replaced_whatever_its_name(place, tmp_path, option):
    (out := tmp_path / "drawing").touch()
    for node in (0, 1):
        explain = ["explain", "--lake", place / "lake", "a", node, option]
        assert graphlake(*explain, out).exit_code == 0
        assert out.read_text() == graphlake(*explain).stdout
