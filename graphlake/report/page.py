"""What a page is made of, and its HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import jinja2

from graphlake.graph.drawing import Drawing, Look, as_svg
from graphlake.util.text import printable, printable_lines

Unit = Literal["text", "lines", "id", "count", "bytes", "flops", "ns", "ratio", "share", "change"]
"""How the browser shows a column. `lines` is text with line breaks. A `share` and a `change` are fractions."""
Cell = str | float | None

_MEANINGS = {Look.FOCUS: "configurable", Look.REMOVED: "removed by pruning"}


@dataclass(frozen=True)
class Chart:
    title: str
    figure: dict[str, Any]
    """Plotly's `data` and `layout`."""
    note: str = ""
    is_wide: bool = False


@dataclass(frozen=True)
class Canvas:
    """Drawings that are zoomed together."""

    title: str
    drawings: list[Drawing]
    note: str = ""

    @property
    def legend(self) -> dict[Look, str]:
        looks = {box.look for drawing in self.drawings for box in drawing.boxes}
        return {look: meaning for look, meaning in _MEANINGS.items() if look in looks}


@dataclass(frozen=True)
class Sheet:
    """A table that can be searched and sorted."""

    title: str
    units: Mapping[str, Unit]
    """By heading."""
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    graphs: Sequence[tuple[str, str | None]] = ()
    """If its rows are graphs, each one's key, and the link to its page if that is written."""

    @property
    def content(self) -> dict[str, Any]:
        """What the page's script is given. Columns in which no row has a value are left out."""
        columns = list(self.units.items())
        filled = [at for at in range(len(columns)) if any(row[at] not in (None, "") for row in self.rows)]
        return {
            "columns": [columns[at] for at in filled],
            "rows": [[_shown(row[at], columns[at][1]) for at in filled] for row in self.rows],
            "graphs": [(printable(key), link) for key, link in self.graphs],
        }


@dataclass
class Section:
    title: str
    facts: dict[str, str] = field(default_factory=dict)
    """Figures, by their captions."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences that introduce it."""
    charts: list[Chart] = field(default_factory=list)
    canvases: list[Canvas] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    subtitle: str
    summary: Section
    """Its title is the page's."""
    sections: list[Section]
    graph_command: str | None = None
    """On the page of a lake, the command that writes a graph's page, but for the graph's key at its end."""
    lake_link: str | None = None
    """On the page of a graph, the link to its lake's page."""


def as_html(page: Page, plotly_script: str = "", plotly_link: str = "") -> str:
    """Render a page that either holds Plotly's script or links to it."""
    return _template().render(page=page, plotly_script=plotly_script, plotly_link=plotly_link)


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("graphlake.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "printable_lines": printable_lines, "svg": as_svg}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates.get_template("page.html")


def _shown(cell: Cell, unit: Unit) -> Cell:
    if not isinstance(cell, str):
        return cell
    return printable_lines(cell) if unit == "lines" else printable(cell)
