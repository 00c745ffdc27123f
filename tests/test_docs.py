import json
import re
import runpy
import shlex
from pathlib import Path

import duckdb
import numpy as np
import pytest

from graphlake.hlo.names import LAYOUT_FEATURES
from tests.lakes import graphlake

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [
    *(CHECKOUT / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG")),
    *sorted(CHECKOUT.glob("docs/*.md")),
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


@pytest.fixture
def _beside_the_demo(demo_lake, tmp_path, monkeypatch):
    (tmp_path / "demo-lake").symlink_to(demo_lake)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("_beside_the_demo")
def test_the_duckdb_query_gives_the_source_back(demo_source):
    *_, query = blocks("docs/querying.md", "sql")
    rows = duckdb.sql(query).fetchnumpy()
    source = np.load(demo_source / "npz/layout/xla/default/train/alder_batch_8.npz")
    assert np.array_equal(
        np.stack([rows[name] for name in LAYOUT_FEATURES], 1), source["node_config_feat"].reshape(-1, 18)
    )
    assert np.array_equal(rows["node_id"], np.tile(source["node_config_ids"], len(source["config_runtime"])))


@pytest.mark.usefixtures("_beside_the_demo")
def test_the_first_query_gives_a_config_back(demo_source):
    [command] = (block for block in blocks("README.md", "sh") if block.startswith("graphlake sql"))
    rows = json.loads(graphlake(*shlex.split(command)[1:], "--json").output)
    source = np.load(demo_source / "npz/layout/xla/default/train/alder_batch_8.npz")
    assert [[row[name] for name in LAYOUT_FEATURES] for row in rows] == source["node_config_feat"][0].tolist()


@pytest.mark.usefixtures("_beside_the_demo")
def test_the_commands_of_the_page_on_querying():
    tables, counts = (graphlake(*shlex.split(line)[1:]) for line in blocks("docs/querying.md", "sh")[0].splitlines())
    assert {"graphs", "layouts", "layout_effects"} <= set(tables.output.split())
    assert {"collection": "tile-xla", "n": 11} in json.loads(counts.output)


@pytest.mark.usefixtures("_beside_the_demo")
def test_the_python_examples(demo_source):
    names = {}
    for code in blocks("README.md", "python"):
        exec(code, names)
    source = np.load(demo_source / "npz/tile/xla/train/alder_batch_8.npz")
    best = (source["config_runtime"] / source["config_runtime_normalizers"]).min()
    assert names["fastest"].filter(graph_key="tile-xla/train/alder_batch_8")["best"].item() == pytest.approx(best)
    assert names["batch"].features.shape[::2] == (32, 18)


@pytest.mark.parametrize("name", ["tables", "python"])
def test_a_generated_page_is_current(name, capsys):
    runpy.run_path(str(CHECKOUT / f"docs/{name}_page.py"), run_name="__main__")
    assert capsys.readouterr().out == (CHECKOUT / f"docs/{name}.md").read_text(), "run: make docs"


def test_the_readme_lists_every_page():
    assert [page.name for page in CHECKOUT.glob("docs/*.md") if f"docs/{page.name}" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
