"""A report as a folder: the lake's page, a page for each of its largest graphs, and one copy of Plotly for all."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from graphlake.engine.registry import Registry
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import IGNORED_NAMES
from graphlake.lake.state import LakeState
from graphlake.reader.found import GraphKey
from graphlake.reader.lookup import GraphIndex
from graphlake.report.collection import Collection, collections_of
from graphlake.report.graph_page import graph_page, page_question
from graphlake.report.lake_page import lake_page
from graphlake.report.page import as_html
from graphlake.storage import storage_for
from graphlake.util.digest import digest_of

INDEX = "index.html"
_PLOTLY, _GRAPHS = "plotly.min.js", "graphs"
_MARKER = ".graphlake-report"
_MARKER_TEXT = b"graphlake report may replace the pages in this folder.\n"
_GRAPH_PAGE = re.compile(r"[\w.-]*-[0-9a-f]{12}\.html", re.ASCII)
_LONGEST_STEM = 60


def require_report_folder(folder: str) -> None:
    """Raise GraphlakeError unless a folder is absent, is empty or holds an earlier report."""
    try:
        names = set(storage_for(folder).children(folder))
    except NotADirectoryError:
        raise GraphlakeError(f"{folder} is not a folder. Choose another --out.") from None
    if _MARKER not in names and not names <= IGNORED_NAMES:
        raise GraphlakeError(f"{folder} holds other files than a report, so it was left as it is. Choose a new folder.")


def write_linked_pages(
    state: LakeState,
    registry: Registry,
    folder: str,
    graph_command: str,
    max_graphs: int,
    track: Callable[[Sequence[GraphKey]], Iterable[GraphKey]] = iter,
) -> tuple[int, int]:
    """Write the pages, and return how many graphs have one and how many the lake has. It needs the `report` extra.

    Args:
        state: The lake.
        registry: Its formats and stages.
        folder: Where the pages go. The graphs' pages of an earlier report there are deleted.
        graph_command: As for `lake_page`.
        max_graphs: At most this many graphs get a page.
        track: Is given the graphs, and yields each when its page is to be written.
    """
    from plotly.offline import get_plotlyjs

    storage, collections = storage_for(folder), collections_of(state, registry)
    index = GraphIndex.of(state, page_question(registry))
    links = {key: f"{_GRAPHS}/{_file_name(key)}" for key in _largest(collections)[:max_graphs]}
    lake_html = as_html(lake_page(state, registry, graph_command, links, collections), plotly_link=_PLOTLY)
    storage.write(f"{folder}/{_MARKER}", _MARKER_TEXT)
    storage.write(f"{folder}/{_PLOTLY}", get_plotlyjs().encode())
    for key in track(list(links)):
        page = replace(graph_page(index.at(key)), lake_link=f"../{INDEX}#{key.collection}")
        storage.write(f"{folder}/{links[key]}", as_html(page, plotly_link=f"../{_PLOTLY}").encode())
    storage.write(f"{folder}/{INDEX}", lake_html.encode())
    present = {f"{_GRAPHS}/{name}" for name in storage.children(f"{folder}/{_GRAPHS}") if _GRAPH_PAGE.fullmatch(name)}
    storage.remove_files([f"{folder}/{link}" for link in sorted(present - set(links.values()))])
    return len(links), sum(len(each.graphs) for each in collections)


def _largest(collections: list[Collection]) -> list[GraphKey]:
    """Order the graphs: the largest of each collection, then the second largest of each, and so on.

    The graphs of a collection with a table that is out of date are left out, since their pages would be wrong.
    """
    by_size = (
        sorted(each.graphs, key=lambda key: -(each.graphs[key].get("num_nodes") or 0))
        for each in collections
        if not each.lagging
    )
    return list(filter(None, chain.from_iterable(zip_longest(*by_size))))


def _file_name(key: GraphKey) -> str:
    """Name a graph's page. The digest tells apart the ids that differ only in case or in other characters."""
    stem = re.sub(r"[^\w.-]+", "_", key.graph_id, flags=re.ASCII)[-_LONGEST_STEM:].lstrip(".-")
    return f"{stem}-{digest_of(str(key))[:12]}.html"
