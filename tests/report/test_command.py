import importlib.util
import os
import shlex

import pytest

from graphlake.lake.folder import LakeFolder
from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import build, graphlake, save
from tests.pipelines.served import browser
from tests.report.pages import HOSTILE, MARKUP
from tests.test_docs import blocks


@pytest.mark.parametrize("folder", ["nodes", "folds/collection=tile-xla", "_graphlake", "_snapshots/paper"])
def test_it_never_writes_into_the_lakes_folders(mixed_lake, tmp_path, folder):
    (tmp_path / "link").symlink_to(mixed_lake)
    for root in (mixed_lake, tmp_path / "link"):
        result = graphlake("report", "--lake", mixed_lake, "--out", root / folder / "report.html")
        assert result.exit_code == 1
        assert "which belongs to the lake" in result.output


def test_bad_options(mixed_lake, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for options, message in [
        (["--out", pipe], "is not a regular file"),
        (["--split", "train"], "they need --graph"),
        (["--out", tmp_path], "holds other files than a report"),
        (["--out", f"{pipe}/"], "is not a folder"),
        (["--out", f"{tmp_path}/new/", "--graph", "plain"], "--out must be a file"),
        (["--max-graphs", "3"], "--out must be a folder"),
        (["--out", f"{mixed_lake}/nodes/pages/"], "which belongs to the lake"),
        (["--snapshot", "paper"], "has no snapshot paper"),
        (["--lake", tmp_path / "absent"], "There is no lake"),
    ]:
        result = graphlake("report", "--lake", mixed_lake, *options)
        assert result.exit_code
        assert message in result.output


def test_without_the_extra(mixed_lake, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "plotly" else find(name, *rest)
    )
    assert "needs the 'report' extra (plotly is not installed)" in graphlake("report", "--lake", mixed_lake).output


@pytest.mark.integration
def test_a_snapshot_is_reported_while_the_lake_is_locked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "source/early.npz", layout_graph(0))
    build("source", "lake")
    assert graphlake("snapshot", "paper").exit_code == 0
    save(tmp_path / "source/latecomer.npz", layout_graph(1))
    build("source", "lake")
    with LakeFolder.at("lake").lock(on_wait=pytest.fail):
        assert graphlake("report").output == f"Wrote {tmp_path}/report.html\n"
        assert "latecomer" in (tmp_path / "report.html").read_text()
        assert graphlake("report", "--snapshot", "paper").exit_code == 0
    written = (tmp_path / "report.html").read_text()
    assert "snapshot paper" in written
    assert "latecomer" not in written

    def fail(*arguments):
        raise OSError("No space left")

    monkeypatch.setattr("os.fsync", fail)
    assert graphlake("report").exit_code == 1
    assert (tmp_path / "report.html").read_text() == written
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lake", "report.html", "source"]


@pytest.mark.integration
def test_in_a_browser(mixed_lake, tmp_path, monkeypatch):
    from playwright.sync_api import expect

    for name, options in {"lake": [], "layout": ["--graph", HOSTILE], "program": ["--graph", "xla/program"]}.items():
        assert graphlake("report", "--lake", mixed_lake, "--out", tmp_path / f"{name}.html", *options).exit_code == 0

    with browser(tmp_path.as_uri()) as page:
        requests, faults = [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda fault: faults.append(fault))

        def visit(name, width):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(url := (tmp_path / f"{name}.html").as_uri())
            for plot in page.locator(".plot").all():
                plot.scroll_into_view_if_needed()
                expect(plot.locator(".trace").first).to_be_attached()
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert not page.locator("img").count()
            assert (requests, faults) == ([url], [])
            requests.clear()

        visit("lake", 360)
        expect(page.locator("#layout-xla-random .ytick", has_text="<img src=x")).to_have_count(1)
        expect(page.get_by_role("cell", name=HOSTILE)).to_have_count(2)
        graphs = page.locator("#tile-xla .sheet").first
        names = graphs.locator("td[data-heading=Graph]")
        expect(names).to_have_count(12)
        graphs.get_by_role("button", name="Show more").click()
        expect(names).to_have_count(14)
        graphs.get_by_role("button", name="Nodes").click()
        sizes = list(map(int, graphs.locator("[data-heading=Nodes]").all_text_contents()))
        assert sizes == sorted(sizes, reverse=True)
        search, matches = page.get_by_role("searchbox"), page.locator("section td:first-child:visible")
        search.fill("train KERNEL13")
        expect(matches).to_have_text(["kernel13"])
        search.fill("onerror")
        expect(matches).to_have_count(2)
        expect(page.locator("h2:visible")).to_have_text(["tile-xla", "layout-xla-random"])
        page.get_by_role("button", name="Copy command").click()
        command = shlex.split(page.locator("code").inner_text())
        assert command[-2:] == ["--graph", f"layout-xla-random/train/{HOSTILE}"]
        monkeypatch.chdir(mixed_lake.parent)
        assert graphlake(*command[1:], "--out", tmp_path / "copied.html").exit_code == 0
        assert (tmp_path / "copied.html").read_text() == (tmp_path / "layout.html").read_text()

        visit("program", 360)
        expect(page.get_by_role("cell", name=MARKUP).first).to_be_visible()

        visit("layout", 1366)
        expect(page.locator("h1")).to_have_text(HOSTILE)
        canvas = page.locator(".canvas").last

        def width():
            return canvas.locator("svg").first.bounding_box()["width"]

        before = width()
        canvas.get_by_role("button", name="Zoom in").click()
        assert width() == pytest.approx(1.5 * before, rel=0.01)
        (frame := canvas.locator(".window")).hover()
        page.keyboard.down("Control")
        page.mouse.wheel(0, -200)
        page.keyboard.up("Control")
        page.wait_for_function("box => box.scrollWidth > 1.8 * box.clientWidth", arg=frame.element_handle())
        left, corner = frame.evaluate("box => box.scrollLeft"), frame.bounding_box()
        page.mouse.down()
        page.mouse.move(corner["x"] + 50, corner["y"] + 50, steps=3)
        page.mouse.up()
        assert frame.evaluate("box => box.scrollLeft") > left
        canvas.get_by_role("button", name="Fit").click()
        assert frame.evaluate("box => box.scrollWidth <= box.clientWidth")


@pytest.mark.integration
def test_linked_pages(mixed_lake, tmp_path):
    from playwright.sync_api import expect

    def pages():
        return {path.name for path in (folder / "graphs").iterdir()}

    folder = tmp_path / "report"
    assert "pages for 21 of 21 graphs" in graphlake("report", "--lake", mixed_lake, "--out", f"{folder}/").output
    assert sum(path.stat().st_size > 1e6 for path in folder.rglob("*")) == 1
    assert not [path for path in folder.rglob("*.html") if str(mixed_lake.parent) in path.read_text()]
    with browser(tmp_path.as_uri()) as page:
        faults = []
        for event in ("pageerror", "console"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto((folder / "index.html").as_uri())
        page.get_by_role("link", name=HOSTILE).click()
        expect(page.locator("h1")).to_have_text(HOSTILE)
        expect(page.locator(".plot .trace").first).to_be_attached()
        page.get_by_role("link", name="Back to the lake").click()
        expect(page.locator("h1")).to_have_text(mixed_lake.name)
        assert not faults

    (folder / "graphs/notes.txt").write_text("mine")
    result = graphlake("report", "--lake", mixed_lake, "--out", folder, "--max-graphs", 4)
    assert "pages for 4 of 21 graphs" in result.output
    assert "4 of the 21 graphs have a page" in (folder / "index.html").read_text()
    assert len(pages()) == 5
    assert "notes.txt" in pages()
    assert any(name.startswith("xla_program-") for name in pages()), "each collection has its turn"


@pytest.mark.integration
def test_the_manuals_commands(tmp_path, demo_lake, monkeypatch):
    (tmp_path / "demo-lake").symlink_to(demo_lake)
    monkeypatch.chdir(tmp_path)
    for line in blocks("docs/report.md", "sh")[0].splitlines()[1:]:
        assert graphlake(*shlex.split(line, comments=True)[1:]).exit_code == 0
    assert "Node features, by split" in (tmp_path / "report.html").read_text()
    assert "Slots that matter" in (tmp_path / "alder.html").read_text()
    assert (tmp_path / "report/index.html").exists()
